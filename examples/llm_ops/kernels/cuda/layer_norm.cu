#include <opwright/kernel.h>

#include <optional>

#include "cuda/block.cuh"

// `weight` and `bias` may be null.
template <class T>
__global__ void LayerNormRows(int64_t rows, int64_t d, const T* x, const T* weight, const T* bias,
                              ow::Compute<T> eps, T* out) {
  using F = ow::Compute<T>;
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const T* const from = x + row * d;
    // Values are measured from the row's first, so a large mean costs no precision.
    const F origin = from[0];
    F sum = 0, squares = 0;
    for (int64_t i = threadIdx.x; i < d; i += kThreads) sum += F(from[i]) - origin;
    const F mean = BlockSum(sum) / F(d);
    const auto centred = [=](int64_t i) { return (F(from[i]) - origin) - mean; };
    for (int64_t i = threadIdx.x; i < d; i += kThreads) squares += centred(i) * centred(i);
    const F scale = rsqrt(BlockSum(squares) / F(d) + eps);
    for (int64_t i = threadIdx.x; i < d; i += kThreads) {
      F value = centred(i) * scale;
      if (weight) value *= F(weight[i]);
      if (bias) value += F(bias[i]);
      out[row * d + i] = T(value);
    }
  }
}

template <class T>
void LayerNorm(ow::Context& ctx, ow::In<T> x, std::optional<ow::In<T>> weight,
               std::optional<ow::In<T>> bias, double eps, ow::Out<T> out) {
  if (x.size() == 0) return;
  const int64_t d = x.shape(-1), rows = x.size() / d;
  LayerNormRows<T><<<Blocks(rows), kThreads, 0, ctx.stream()>>>(
      rows, d, x.data(), weight ? weight->data() : nullptr, bias ? bias->data() : nullptr, eps,
      out.data());
}

OW_KERNEL(layer_norm, LayerNorm);
