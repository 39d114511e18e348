#include <opwright/portable.h>

#include <optional>

struct Rotate {
  template <class X>
  OW_FN auto operator()(X a, X b, X cos, X sin) const {
    return ow::results(a * cos - b * sin, b * cos + a * sin);
  }
};

template <class T>
void RotaryEmbedding(ow::Context& ctx, ow::In<int64_t> positions, ow::Mut<T> query,
                     std::optional<ow::Mut<T>> key, ow::In<T> cache, bool is_neox) {
  const int64_t tokens = positions.size(), pairs = cache.shape(1) / 2;
  const auto angles = ow::temporary<T>(ctx, {tokens, 2 * pairs});
  ow::gather(ctx, angles, cache, 0, ow::unsqueeze(positions, 1));
  const auto each_head = ow::unsqueeze(angles, 1);
  const auto cos = ow::narrow(each_head, -1, 0, pairs),
             sin = ow::narrow(each_head, -1, pairs, pairs);
  for (const auto& x : {std::optional(query), key}) {
    if (!x) continue;
    const auto a = ow::narrow(*x, -1, 0, pairs, is_neox ? 1 : 2);
    const auto b = ow::narrow(*x, -1, is_neox ? pairs : 1, pairs, is_neox ? 1 : 2);
    ow::map(ctx, Rotate{}, ow::outs(a, b), a, b, cos, sin);
  }
}

OW_KERNEL(rotary_embedding, RotaryEmbedding);
