// The part of get_padding_offset that runs on the host for every device.
#pragma once

#include <opwright/kernel.h>

#include <limits>

// Checks the lengths, writes their batch + 1 running totals to `starts`, and returns the last.
template <class I>
int64_t AccumulateLengths(const I* lengths, int64_t batch, int64_t max_len, I* starts) {
  OW_CHECK(batch * max_len <= std::numeric_limits<I>::max(), "offsets into ", batch * max_len,
           " tokens do not fit the dtype of seq_lens. Pass it as int64.");
  starts[0] = 0;
  for (int64_t b = 0; b < batch; ++b) {
    OW_CHECK(0 <= lengths[b] && lengths[b] <= max_len, "seq_lens[", b, "] must be from 0 to ",
             max_len, ", got ", lengths[b]);
    starts[b + 1] = starts[b] + lengths[b];
  }
  return starts[batch];
}
