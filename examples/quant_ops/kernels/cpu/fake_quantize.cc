#include <opwright/kernel.h>

#include <algorithm>
#include <cmath>

template <class T>
float AbsMax(const T* values, int64_t count) {
  float most = 0;
  for (int64_t i = 0; i < count; ++i) most = std::max(most, std::abs(float(values[i])));
  return most;
}

// As in Paddle, a falling scale looks only at the entries that earlier steps wrote.
template <class T>
float NextScale(float scale, float current, int64_t step, ow::Mut<T> window) {
  const float removed = float(window[step % window.size()]);
  window[step % window.size()] = T(current);
  if (scale < current) return current;
  if (std::abs(removed - scale) < 1e-6f)
    return AbsMax(window.data(), std::min(step, window.size()));
  return scale;
}

template <class T>
void FakeQuantize(ow::Context& ctx, ow::In<T> x, ow::In<T> in_scale,
                  std::optional<ow::In<int64_t>> iter, int64_t, int64_t bit_length, bool is_test,
                  int64_t round_type, std::optional<ow::Mut<T>> out_scales, ow::Out<T> out,
                  ow::Out<T> out_scale) {
  float scale = float(in_scale[0]);
  if (!is_test) {
    OW_CHECK((*iter)[0] >= 0, "iter must not be negative, got ", (*iter)[0]);
    scale = NextScale(scale, AbsMax(x.data(), x.size()), (*iter)[0], *out_scales);
  }
  out_scale[0] = T(scale);
  const float most = float((1 << (bit_length - 1)) - 1);
  const float factor = most * (1 / (scale <= 1e-30f ? scale + 1e-6f : scale));
  ctx.parallel_for(x.size(), /*grain=*/32768, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float value = float(x[i]);
      out[i] = T(round_type == 0 ? std::min(std::max(std::rint(factor * value), -most - 1), most)
                                 : std::round(factor * std::min(std::max(value, -scale), scale)));
    }
  });
}

OW_KERNEL(fake_quantize_range_abs_max, FakeQuantize);
