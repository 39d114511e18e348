// rms_norm with a block for each row.
#pragma once

#include <opwright/kernel.h>

#include "cuda/block.cuh"

// Thread t touches elements t, t + kThreads and so on, and no others.
template <class T>
__device__ void NormaliseRow(int64_t d, const T* x, const T* weight, ow::Compute<T> eps, T* out) {
  using F = ow::Compute<T>;
  F sum = 0;
  for (int64_t i = threadIdx.x; i < d; i += kThreads) sum += F(x[i]) * F(x[i]);
  const F scale = rsqrt(BlockSum(sum) / F(d) + eps);
  for (int64_t i = threadIdx.x; i < d; i += kThreads) out[i] = T(F(x[i]) * scale * F(weight[i]));
}

template <class T>
static __global__ void RmsNormRows(int64_t rows, int64_t d, const T* x, const T* weight,
                                   ow::Compute<T> eps, T* out) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    NormaliseRow(d, x + row * d, weight, eps, out + row * d);
  }
}
