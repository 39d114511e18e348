#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

at::Tensor Scale(const at::Tensor& x, double alpha) {
  TORCH_CHECK(x.is_contiguous());
  at::Tensor out = at::empty_like(x);
  const float* from = x.const_data_ptr<float>();
  float* to = out.mutable_data_ptr<float>();
  for (int64_t i = 0; i < x.numel(); ++i) to[i] = float(alpha) * from[i];
  return out;
}

TORCH_LIBRARY(scale_torch, library) { library.def("scale(Tensor x, float alpha) -> Tensor"); }
TORCH_LIBRARY_IMPL(scale_torch, CPU, library) { library.impl("scale", &Scale); }
