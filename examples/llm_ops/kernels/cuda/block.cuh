// Launch sizes, and a sum across a block. Every kernel here runs blocks of kThreads threads.
#pragma once

#include <opwright/kernel.h>

constexpr int kThreads = 256;

// A block for each piece of work, up to a limit. Kernels stride over the grid to reach the rest.
inline unsigned Blocks(int64_t pieces) { return unsigned(pieces < 65536 ? pieces : 65536); }

// Every thread of the block must call this, and each gets the sum.
template <class F>
__device__ F BlockSum(F value) {
  __shared__ F warp_sums[kThreads / 32];
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(0xffffffff, value, lanes);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
  F sum = 0;
  for (int warp = 0; warp < kThreads / 32; ++warp) sum += warp_sums[warp];
  __syncthreads();  // the next call overwrites warp_sums
  return sum;
}
