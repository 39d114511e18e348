#include <opwright/kernel.h>

#include <algorithm>

#include "padding.h"

template <class I>
void GetPaddingOffset(ow::Context& ctx, ow::In<int64_t> input_ids, ow::In<I> seq_lens,
                      ow::Dynamic<int64_t> ids, ow::Dynamic<I> padding_offset,
                      ow::Out<I> cu_seqlens) {
  const int64_t batch = input_ids.shape(0), max_len = input_ids.shape(1);
  const int64_t n = AccumulateLengths(seq_lens.data(), batch, max_len, cu_seqlens.data());
  int64_t* const packed = ids.allocate({n}).data();
  I* const offsets = padding_offset.allocate({n}).data();
  ctx.parallel_for(batch, /*grain=*/16384 / (max_len + 1) + 1, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      const int64_t start = cu_seqlens[b];
      std::copy_n(input_ids.data() + b * max_len, seq_lens[b], packed + start);
      std::fill_n(offsets + start, seq_lens[b], I(b * max_len - start));
    }
  });
}

OW_KERNEL(get_padding_offset, GetPaddingOffset);
