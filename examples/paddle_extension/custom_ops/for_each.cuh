#pragma once

#include <algorithm>

#include "launch.h"

template <class Fn>
__global__ void ForEachKernel(int64_t n, Fn fn) {
  const int64_t step = int64_t(gridDim.x) * blockDim.x;
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < n; i += step) fn(i);
}

template <class Fn>
void ForEach(int64_t n, cudaStream_t stream, Fn fn) {
  const unsigned blocks = unsigned(std::min<int64_t>((n + 255) / 256, 4096));
  if (n > 0) ForEachKernel<<<blocks, 256, 0, stream>>>(n, fn);
}
