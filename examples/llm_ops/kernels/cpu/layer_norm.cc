#include <opwright/kernel.h>

#include <cmath>
#include <optional>

#include "cpu/loops.h"

template <class T>
void LayerNorm(ow::Context& ctx, ow::In<T> x, std::optional<ow::In<T>> weight,
               std::optional<ow::In<T>> bias, double eps, ow::Out<T> out) {
  using F = ow::Compute<T>;
  if (x.size() == 0) return;
  const int64_t d = x.shape(-1);
  ForEachRow(ctx, x.size() / d, d, [&](int64_t row) {
    const T* const from = &x[row * d];
    T* const to = &out[row * d];
    // Values are measured from the row's first, so a large mean costs no precision.
    const F origin = from[0];
    const F mean = Mean(d, [=](F v) { return v - origin; }, from);
    const auto centred = [=](F v) { return (v - origin) - mean; };
    const F variance = Mean(d, [=](F v) { return centred(v) * centred(v); }, from);
    const F scale = 1 / std::sqrt(variance + F(eps));
    const auto normal = [=](F v) { return centred(v) * scale; };
    if (weight && bias) {
      Map(
          d, to, [=](F v, F w, F b) { return normal(v) * w + b; }, from, weight->data(),
          bias->data());
    } else if (weight) {
      Map(d, to, [=](F v, F w) { return normal(v) * w; }, from, weight->data());
    } else if (bias) {
      Map(d, to, [=](F v, F b) { return normal(v) + b; }, from, bias->data());
    } else {
      Map(d, to, normal, from);
    }
  });
}

OW_KERNEL(layer_norm, LayerNorm);
