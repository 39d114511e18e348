#include <opwright/portable.h>

template <class T>
void WriteKvCache(ow::Context& ctx, ow::In<T> key, ow::In<T> value, ow::Mut<T> key_cache,
                  ow::Mut<T> value_cache, ow::In<int64_t> slots) {
  const auto by_slot = [](const ow::Mut<T>& cache) {
    return ow::reshape(cache, {cache.shape(0) * cache.shape(1), cache.shape(2), cache.shape(3)});
  };
  const auto places = ow::skip_negative(ow::reshape(slots, {slots.size(), 1, 1}));
  ow::scatter(ctx, by_slot(key_cache), key, 0, places);
  ow::scatter(ctx, by_slot(value_cache), value, 0, places);
}

OW_KERNEL(write_kv_cache, WriteKvCache);
