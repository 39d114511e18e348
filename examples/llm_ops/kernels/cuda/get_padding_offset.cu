#include <opwright/kernel.h>

#include <vector>

#include "cuda/block.cuh"
#include "padding.h"

template <class I>
__global__ void PackSequences(int64_t batch, int64_t max_len, const int64_t* input_ids,
                              const I* starts, int64_t* ids, I* offsets) {
  for (int64_t b = blockIdx.x; b < batch; b += gridDim.x) {
    const int64_t start = starts[b], end = starts[b + 1], offset = b * max_len - start;
    for (int64_t i = start + threadIdx.x; i < end; i += kThreads) {
      ids[i] = input_ids[i + offset];
      offsets[i] = I(offset);
    }
  }
}

// Copies between the host and the device in the stream's order, and waits until that is done.
template <class I>
void Copy(ow::Context& ctx, I* to, const I* from, int64_t n) {
  if (n == 0) return;
  cudaError_t error = cudaMemcpyAsync(to, from, n * sizeof(I), cudaMemcpyDefault, ctx.stream());
  if (error == cudaSuccess) error = cudaStreamSynchronize(ctx.stream());
  OW_CHECK(error == cudaSuccess, "copying the lengths failed: ", cudaGetErrorString(error));
}

template <class I>
void GetPaddingOffset(ow::Context& ctx, ow::In<int64_t> input_ids, ow::In<I> seq_lens,
                      ow::Dynamic<int64_t> ids, ow::Dynamic<I> padding_offset,
                      ow::Out<I> cu_seqlens) {
  const int64_t batch = input_ids.shape(0), max_len = input_ids.shape(1);
  // The host allocates the results, so it has to see the lengths.
  std::vector<I> lengths(batch), starts(batch + 1);
  Copy(ctx, lengths.data(), seq_lens.data(), batch);
  const int64_t n = AccumulateLengths(lengths.data(), batch, max_len, starts.data());
  Copy(ctx, cu_seqlens.data(), starts.data(), batch + 1);
  int64_t* const packed = ids.allocate({n}).data();
  I* const offsets = padding_offset.allocate({n}).data();
  if (n == 0) return;
  PackSequences<I><<<Blocks(batch), kThreads, 0, ctx.stream()>>>(
      batch, max_len, input_ids.data(), cu_seqlens.data(), packed, offsets);
}

OW_KERNEL(get_padding_offset, GetPaddingOffset);
