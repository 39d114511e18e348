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

OW_KERNEL(silu_and_mul, SiluAndMul);
