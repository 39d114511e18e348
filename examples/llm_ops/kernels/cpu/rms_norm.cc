#include <opwright/kernel.h>

#include <cmath>

#include "cpu/loops.h"

template <class T>
void NormaliseRow(int64_t d, const T* x, const T* weight, double eps, T* out) {
  using F = ow::Compute<T>;  // float for the narrow floating types, otherwise T
  const F mean_square = Mean(d, [](F v) { return v * v; }, x);
  const F scale = 1 / std::sqrt(mean_square + F(eps));
  Map(d, out, [=](F v, F w) { return v * scale * w; }, x, weight);
}

template <class T>
void RmsNorm(ow::Context& ctx, ow::In<T> x, ow::In<T> weight, double eps, ow::Out<T> out) {
  if (x.size() == 0) return;
  const int64_t d = x.shape(-1);
  ForEachRow(ctx, x.size() / d, d,
             [&](int64_t row) { NormaliseRow(d, &x[row * d], weight.data(), eps, &out[row * d]); });
}

template <class T>
void FusedAddRmsNorm(ow::Context& ctx, ow::Mut<T> x, ow::Mut<T> residual, ow::In<T> weight,
                     double eps) {
  using F = ow::Compute<T>;
  if (x.size() == 0) return;
  const int64_t d = x.shape(-1);
  ForEachRow(ctx, x.size() / d, d, [&](int64_t row) {
    T* const sum = &residual[row * d];
    Map(d, sum, [](F a, F b) { return a + b; }, sum, &x[row * d]);
    NormaliseRow(d, sum, weight.data(), eps, &x[row * d]);
  });
}

OW_KERNEL(rms_norm, RmsNorm);
OW_KERNEL(fused_add_rms_norm, FusedAddRmsNorm);
