#include <opwright/kernel.h>

#include <optional>

#include "cpu/loops.h"
#include "rotate.h"

template <class T>
void RotateHeads(const ow::Mut<T>& x, int64_t token, const T* cos, int64_t pairs, bool is_neox) {
  const T* const sin = cos + pairs;
  for (int64_t h = 0; h < x.shape(1); ++h) {
    T* const head = x.data() + token * x.stride(0) + h * x.stride(1);
    if (is_neox) {
#pragma omp simd
      for (int64_t i = 0; i < pairs; ++i) Rotate(head[i], head[pairs + i], cos[i], sin[i]);
    } else {
#pragma omp simd
      for (int64_t i = 0; i < pairs; ++i) Rotate(head[2 * i], head[2 * i + 1], cos[i], sin[i]);
    }
  }
}

template <class T>
void RotaryEmbedding(ow::Context& ctx, ow::In<int64_t> positions, ow::Mut<T> query,
                     std::optional<ow::Mut<T>> key, ow::In<T> cache, bool is_neox) {
  const int64_t tokens = positions.size(), limit = cache.shape(0), pairs = cache.shape(1) / 2;
  // All are checked first, so that a failed call changes nothing.
  for (int64_t t = 0; t < tokens; ++t) {
    OW_CHECK(0 <= positions[t] && positions[t] < limit, "positions[", t, "] must be one of the ",
             limit, " rows of cos_sin_cache, got ", positions[t]);
  }
  const int64_t heads = query.shape(1) + (key ? key->shape(1) : 0);
  ForEachRow(ctx, tokens, heads * 2 * pairs, [&](int64_t t) {
    const T* const cos = cache.data() + positions[t] * 2 * pairs;
    RotateHeads(query, t, cos, pairs, is_neox);
    if (key) RotateHeads(*key, t, cos, pairs, is_neox);
  });
}

OW_KERNEL(rotary_embedding, RotaryEmbedding);
