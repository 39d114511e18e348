#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

static at::Tensor SquaredRelu(const at::Tensor& given) {
  const at::Tensor x = given.contiguous();
  at::Tensor out = at::empty_like(x);
  const float* from = x.const_data_ptr<float>();
  float* to = out.mutable_data_ptr<float>();
  for (int64_t i = 0; i < x.numel(); ++i) to[i] = from[i] < 0 ? 0 : from[i] * from[i];
  return out;
}

TORCH_LIBRARY(fast_act, m) { m.def("squared_relu(Tensor x) -> Tensor"); }

TORCH_LIBRARY_IMPL(fast_act, CPU, m) { m.impl("squared_relu", &SquaredRelu); }
