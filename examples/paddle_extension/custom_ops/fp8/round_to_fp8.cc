#include "helper.h"
#include "launch.h"

std::vector<paddle::Tensor> RoundToFp8(const paddle::Tensor& x, bool wide_range) {
  const auto stream = x.stream();
  paddle::Tensor out = paddle::empty_like(x);
  const auto launch = wide_range ? LaunchRoundToE5M2 : LaunchRoundToE4M3;
  launch(x.data<float>(), out.data<float>(), x.numel(), stream);
  return {out};
}

PD_BUILD_STATIC_OP(round_to_fp8)
    .Inputs({"X"})
    .Outputs({"Out"})
    .Attrs({"wide_range: bool"})
    .SetKernelFn(PD_KERNEL(RoundToFp8));
