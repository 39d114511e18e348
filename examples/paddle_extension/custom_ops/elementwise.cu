#include "for_each.cuh"

void LaunchSquaredRelu(const float* x, float* out, int64_t n, cudaStream_t stream) {
  ForEach(n, stream, [=] __device__(int64_t i) { out[i] = x[i] < 0 ? 0 : x[i] * x[i]; });
}

void LaunchSquaredReluGrad(const float* x, const float* out_grad, float* x_grad, int64_t n,
                           cudaStream_t stream) {
  ForEach(n, stream,
          [=] __device__(int64_t i) { x_grad[i] = x[i] < 0 ? 0 : 2 * x[i] * out_grad[i]; });
}

void LaunchAddScalar(float* x, float value, int64_t n, cudaStream_t stream) {
  ForEach(n, stream, [=] __device__(int64_t i) { x[i] += value; });
}
