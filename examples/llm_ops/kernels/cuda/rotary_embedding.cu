// One launch, where the portable kernel makes three. On NVIDIA GPUs this kernel takes its place.
#include <opwright/kernel.h>

#include <optional>

#include "cuda/block.cuh"

template <class T>
__device__ void Rotate(T& a, T& b, const T& cos, const T& sin) {
  using F = ow::Compute<T>;
  const F x = a, y = b, c = cos, s = sin;
  a = T(x * c - y * s);
  b = T(y * c + x * s);
}

template <class T>
__device__ void RotateHeads(const ow::Mut<T>& x, int64_t token, const T* cos, int64_t pairs,
                            bool is_neox) {
  for (int64_t at = threadIdx.x; at < x.shape(1) * pairs; at += kThreads) {
    T* const head = x.data() + token * x.stride(0) + at / pairs * x.stride(1);
    const int64_t i = at % pairs;
    Rotate(head[is_neox ? i : 2 * i], head[is_neox ? pairs + i : 2 * i + 1], cos[i],
           cos[pairs + i]);
  }
}

template <class T>
__global__ void RotateTokens(ow::In<int64_t> positions, ow::Mut<T> query, ow::Mut<T> key,
                             bool has_key, ow::In<T> cache, bool is_neox) {
  const int64_t pairs = cache.shape(1) / 2;
  for (int64_t t = blockIdx.x; t < positions.size(); t += gridDim.x) {
    // Raising an error would mean waiting for the GPU on every call, so a bad position is skipped.
    if (positions[t] < 0 || positions[t] >= cache.shape(0)) continue;
    const T* const cos = cache.data() + positions[t] * 2 * pairs;
    RotateHeads(query, t, cos, pairs, is_neox);
    if (has_key) RotateHeads(key, t, cos, pairs, is_neox);
  }
}

template <class T>
void RotaryEmbedding(ow::Context& ctx, ow::In<int64_t> positions, ow::Mut<T> query,
                     std::optional<ow::Mut<T>> key, ow::In<T> cache, bool is_neox) {
  if (positions.size() == 0) return;
  RotateTokens<T><<<Blocks(positions.size()), kThreads, 0, ctx.stream()>>>(
      positions, query, key.value_or(query), key.has_value(), cache, is_neox);
}

OW_KERNEL(rotary_embedding, RotaryEmbedding);
