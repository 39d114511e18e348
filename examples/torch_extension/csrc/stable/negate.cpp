#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

using torch::stable::Tensor;

static Tensor Negate(const Tensor& given) {
  const Tensor x = torch::stable::contiguous(given);
  Tensor out = torch::stable::empty_like(x);
  const float* from = x.const_data_ptr<float>();
  float* to = out.mutable_data_ptr<float>();
  for (int64_t i = 0; i < x.numel(); ++i) to[i] = -from[i];
  return out;
}

STABLE_TORCH_LIBRARY(fast_act_stable, m) { m.def("negate(Tensor x) -> Tensor"); }

STABLE_TORCH_LIBRARY_IMPL(fast_act_stable, CPU, m) { m.impl("negate", TORCH_BOX(&Negate)); }
