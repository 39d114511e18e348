#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

cudaError_t LaunchSquaredRelu(const float* x, float* out, int64_t n, cudaStream_t stream);

static at::Tensor SquaredRelu(const at::Tensor& given) {
  const c10::cuda::CUDAGuard guard(given.device());
  const at::Tensor x = given.contiguous();
  at::Tensor out = at::empty_like(x);
  C10_CUDA_CHECK(LaunchSquaredRelu(x.const_data_ptr<float>(), out.mutable_data_ptr<float>(), x.numel(), c10::cuda::getCurrentCUDAStream()));
  return out;
}

TORCH_LIBRARY_IMPL(fast_act, CUDA, m) { m.impl("squared_relu", &SquaredRelu); }
