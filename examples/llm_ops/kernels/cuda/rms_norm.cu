#include <opwright/kernel.h>

#include "cuda/rms_norm.cuh"

template <class T>
void RmsNorm(ow::Context& ctx, ow::In<T> x, ow::In<T> weight, double eps, ow::Out<T> out) {
  if (x.size() == 0) return;
  const int64_t d = x.shape(-1), rows = x.size() / d;
  RmsNormRows<T><<<Blocks(rows), kThreads, 0, ctx.stream()>>>(rows, d, x.data(), weight.data(), eps,
                                                              out.data());
}

template <class T>
__global__ void AddRmsNormRows(int64_t rows, int64_t d, T* x, T* residual, const T* weight,
                               ow::Compute<T> eps) {
  using F = ow::Compute<T>;
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    T* const sum = residual + row * d;
    for (int64_t i = threadIdx.x; i < d; i += kThreads) sum[i] = T(F(sum[i]) + F(x[row * d + i]));
    // No barrier is needed: each thread reads back only what it wrote.
    NormaliseRow(d, sum, weight, eps, x + row * d);
  }
}

template <class T>
void FusedAddRmsNorm(ow::Context& ctx, ow::Mut<T> x, ow::Mut<T> residual, ow::In<T> weight,
                     double eps) {
  if (x.size() == 0) return;
  const int64_t d = x.shape(-1), rows = x.size() / d;
  AddRmsNormRows<T><<<Blocks(rows), kThreads, 0, ctx.stream()>>>(rows, d, x.data(), residual.data(),
                                                                 weight.data(), eps);
}

OW_KERNEL(rms_norm, RmsNorm);
OW_KERNEL(fused_add_rms_norm, FusedAddRmsNorm);
