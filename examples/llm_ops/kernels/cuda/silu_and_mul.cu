#include <opwright/kernel.h>

#include "cuda/block.cuh"

template <class T>
__global__ void SiluAndMulElements(int64_t n, int64_t d, const T* x, T* out) {
  using F = ow::Compute<T>;
  const int64_t step = int64_t(gridDim.x) * kThreads;
  for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < n; i += step) {
    const int64_t at = i / d * 2 * d + i % d;
    const F gate = x[at], up = x[at + d];
    out[i] = T(gate / (1 + exp(-gate)) * up);
  }
}

template <class T>
void SiluAndMul(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
  const int64_t n = out.size();
  if (n == 0) return;
  SiluAndMulElements<T><<<Blocks((n + kThreads - 1) / kThreads), kThreads, 0, ctx.stream()>>>(
      n, out.shape(-1), x.data(), out.data());
}

template <class T>
__global__ void SiluAndMulGradElements(int64_t n, int64_t d, const T* x, const T* out_grad,
                                       T* x_grad) {
  using F = ow::Compute<T>;
  const int64_t step = int64_t(gridDim.x) * kThreads;
  for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < n; i += step) {
    const int64_t at = i / d * 2 * d + i % d;
    const F gate = x[at], up = x[at + d], flowing = out_grad[i], sigmoid = 1 / (1 + exp(-gate));
    x_grad[at] = T(flowing * up * sigmoid * (1 + gate * (1 - sigmoid)));
    x_grad[at + d] = T(flowing * gate * sigmoid);
  }
}

template <class T>
void SiluAndMulGrad(ow::Context& ctx, ow::In<T> x, ow::In<T> out_grad, ow::Out<T> x_grad) {
  const int64_t n = out_grad.size();
  if (n == 0) return;
  SiluAndMulGradElements<T><<<Blocks((n + kThreads - 1) / kThreads), kThreads, 0, ctx.stream()>>>(
      n, out_grad.shape(-1), x.data(), out_grad.data(), x_grad.data());
}

OW_KERNEL(silu_and_mul, SiluAndMul);
OW_KERNEL(silu_and_mul_grad, SiluAndMulGrad);
