// The gradients of rms_norm and layer_norm. The first is the second without the mean.
#include <opwright/kernel.h>

#include <algorithm>
#include <cmath>

#include "cpu/loops.h"

// Rows are summed in this many fixed groups, so the result does not depend on the thread count.
constexpr int64_t kGroups = 32;

// `weight`, `weight_grad` and `bias_grad` may be null.
template <bool kCentred, class T>
void NormGrad(ow::Context& ctx, ow::In<T> x, const T* weight, const T* out_grad, double eps,
              T* x_grad, T* weight_grad, T* bias_grad) {
  using F = ow::Compute<T>;
  const int64_t d = x.shape(-1);
  if (d == 0) return;
  const int64_t rows = x.size() / d, groups = std::min(rows, kGroups);
  F* const work = ctx.scratch<F>(groups * 4 * d);
  ForEachRow(ctx, groups, x.size() / kGroups, [&](int64_t group) {
    F* __restrict const weight_sum = work + group * 4 * d;
    F* __restrict const bias_sum = weight_sum + d;
    F* __restrict const normal = bias_sum + d;
    F* __restrict const scaled = normal + d;
    std::fill_n(weight_sum, 2 * d, F(0));
    for (int64_t row = rows * group / groups; row < rows * (group + 1) / groups; ++row) {
      const T *const from = &x[row * d], *const flowing = out_grad + row * d;
      // Values are measured from the row's first, so a large mean costs no precision.
      const F origin = kCentred ? F(from[0]) : F(0);
      const F mean = kCentred ? Mean(d, [=](F v) { return v - origin; }, from) : F(0);
      const auto centred = [=](F v) { return (v - origin) - mean; };
      const F variance = Mean(d, [=](F v) { return centred(v) * centred(v); }, from);
      const F scale = 1 / std::sqrt(variance + F(eps));
      F along = 0, total = 0;
#pragma omp simd reduction(+ : along, total)
      for (int64_t i = 0; i < d; ++i) {
        const F gradient = flowing[i];
        normal[i] = centred(from[i]) * scale;
        scaled[i] = weight ? gradient * F(weight[i]) : gradient;
        weight_sum[i] += gradient * normal[i];
        bias_sum[i] += gradient;
        along += scaled[i] * normal[i];
        total += scaled[i];
      }
      along /= F(d);
      total = kCentred ? total / F(d) : 0;
#pragma omp simd
      for (int64_t i = 0; i < d; ++i)
        Store(x_grad[row * d + i], (scaled[i] - total - normal[i] * along) * scale);
    }
  });
  for (int64_t i = 0; i < d; ++i) {
    double weight_sum = 0, bias_sum = 0;
    for (int64_t group = 0; group < groups; ++group) {
      weight_sum += work[group * 4 * d + i];
      bias_sum += work[group * 4 * d + d + i];
    }
    if (weight_grad) weight_grad[i] = T(F(weight_sum));
    if (bias_grad) bias_grad[i] = T(F(bias_sum));
  }
}

#include "norm_grads.h"

OW_KERNEL(rms_norm_grad, RmsNormGrad);
OW_KERNEL(layer_norm_grad, LayerNormGrad);
