#include "helper.h"
#include "launch.h"

void AddScalar(paddle::Tensor& x, float value) {
  CheckPlace(x);
  float* data = x.data<float>();
#ifdef PADDLE_WITH_CUDA
  if (x.is_gpu()) return LaunchAddScalar(data, value, x.numel(), x.stream());
#endif
  for (int64_t i = 0; i < x.numel(); ++i) data[i] += value;
}

PD_BUILD_OP(add_scalar_)
    .Inputs({"X"})
    .Outputs({"Out"})
    .Attrs({"value: float"})
    .SetInplaceMap({{"X", "Out"}})
    .SetKernelFn(PD_KERNEL(AddScalar));
