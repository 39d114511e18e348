#include <paddle/extension.h>

std::vector<paddle::Tensor> Scale(const paddle::Tensor& x, float alpha) {
  paddle::Tensor out = paddle::empty_like(x);
  const float* from = x.data<float>();
  float* to = out.data<float>();
  for (int64_t i = 0; i < x.numel(); ++i) to[i] = alpha * from[i];
  return {out};
}

PD_BUILD_OP(scale_paddle)
    .Inputs({"X"})
    .Outputs({"Out"})
    .Attrs({"alpha: float"})
    .SetKernelFn(PD_KERNEL(Scale));
