#include <algorithm>
#include <cstdint>

__global__ void SquaredReluKernel(const float* x, float* out, int64_t n) {
  const int64_t step = int64_t(gridDim.x) * blockDim.x;
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < n; i += step) {
    out[i] = x[i] < 0 ? 0 : x[i] * x[i];
  }
}

cudaError_t LaunchSquaredRelu(const float* x, float* out, int64_t n, cudaStream_t stream) {
  const unsigned blocks = unsigned(std::min<int64_t>((n + 255) / 256, 4096));
  if (n > 0) SquaredReluKernel<<<blocks, 256, 0, stream>>>(x, out, n);
  return cudaGetLastError();
}
