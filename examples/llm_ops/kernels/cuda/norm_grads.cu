// The gradients of rms_norm and layer_norm. The first is the second without the mean.
#include <opwright/kernel.h>

#include "cuda/block.cuh"

// Each block sums its own rows. No atomics are used, so every run gives the same bits.
constexpr int64_t kGroups = 256;

template <bool kCentred, class T, class F>
__global__ void NormGradRows(int64_t rows, int64_t d, const T* x, const T* weight,
                             const T* out_grad, F eps, T* x_grad, F* sums) {
  F *const weight_sum = sums + blockIdx.x * 2 * d, *const bias_sum = weight_sum + d;
  for (int64_t i = threadIdx.x; i < d; i += kThreads) weight_sum[i] = bias_sum[i] = 0;
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const T *const from = x + row * d, *const flowing = out_grad + row * d;
    const F origin = kCentred ? F(from[0]) : F(0);
    F sum = 0, squares = 0, along = 0, total = 0;
    for (int64_t i = threadIdx.x; kCentred && i < d; i += kThreads) sum += F(from[i]) - origin;
    const F mean = BlockSum(sum) / F(d);
    const auto centred = [=](int64_t i) { return (F(from[i]) - origin) - mean; };
    const auto scaled = [=](int64_t i) { return F(flowing[i]) * (weight ? F(weight[i]) : F(1)); };
    for (int64_t i = threadIdx.x; i < d; i += kThreads) {
      squares += centred(i) * centred(i);
      along += scaled(i) * centred(i);
      total += scaled(i);
    }
    const F scale = rsqrt(BlockSum(squares) / F(d) + eps);
    along = BlockSum(along) * scale / F(d);
    total = kCentred ? BlockSum(total) / F(d) : 0;
    for (int64_t i = threadIdx.x; i < d; i += kThreads) {
      const F normal = centred(i) * scale;
      x_grad[row * d + i] = T((scaled(i) - total - normal * along) * scale);
      weight_sum[i] += F(flowing[i]) * normal;
      bias_sum[i] += F(flowing[i]);
    }
  }
}

template <class T, class F>
__global__ void SumGroups(int64_t groups, int64_t d, const F* sums, T* weight_grad, T* bias_grad) {
  const int64_t step = int64_t(gridDim.x) * kThreads;
  for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < d; i += step) {
    F weight_sum = 0, bias_sum = 0;
    for (int64_t group = 0; group < groups; ++group) {
      weight_sum += sums[group * 2 * d + i];
      bias_sum += sums[group * 2 * d + d + i];
    }
    if (weight_grad) weight_grad[i] = T(weight_sum);
    if (bias_grad) bias_grad[i] = T(bias_sum);
  }
}

// `weight`, `weight_grad` and `bias_grad` may be null.
template <bool kCentred, class T>
void NormGrad(ow::Context& ctx, ow::In<T> x, const T* weight, const T* out_grad, double eps,
              T* x_grad, T* weight_grad, T* bias_grad) {
  using F = ow::Compute<T>;
  const int64_t d = x.shape(-1);
  if (d == 0) return;
  const int64_t rows = x.size() / d, groups = rows < kGroups ? rows : kGroups;
  F* const sums = ctx.scratch<F>(groups * 2 * d);
  if (groups) {
    NormGradRows<kCentred><<<Blocks(groups), kThreads, 0, ctx.stream()>>>(
        rows, d, x.data(), weight, out_grad, F(eps), x_grad, sums);
  }
  SumGroups<<<Blocks((d + kThreads - 1) / kThreads), kThreads, 0, ctx.stream()>>>(
      groups, d, sums, weight_grad, bias_grad);
}

#include "norm_grads.h"

OW_KERNEL(rms_norm_grad, RmsNormGrad);
OW_KERNEL(layer_norm_grad, LayerNormGrad);
