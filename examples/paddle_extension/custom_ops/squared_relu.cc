#include "helper.h"
#include "launch.h"

std::vector<paddle::Tensor> SquaredRelu(const paddle::Tensor& given) {
  CheckPlace(given);
  const paddle::Tensor x = given.contiguous();
  paddle::Tensor out = paddle::empty_like(x);
  const float* from = x.data<float>();
  float* to = out.data<float>();
#ifdef PADDLE_WITH_CUDA
  if (x.is_gpu()) {
    LaunchSquaredRelu(from, to, x.numel(), x.stream());
    return {out};
  }
#endif
  for (int64_t i = 0; i < x.numel(); ++i) to[i] = from[i] < 0 ? 0 : from[i] * from[i];
  return {out};
}

std::vector<paddle::Tensor> SquaredReluGrad(const paddle::Tensor& x,
                                            const paddle::Tensor& out_grad) {
  paddle::Tensor x_grad = paddle::empty_like(x);
  const float *from = x.data<float>(), *incoming = out_grad.data<float>();
  float* to = x_grad.data<float>();
#ifdef PADDLE_WITH_CUDA
  if (x.is_gpu()) {
    LaunchSquaredReluGrad(from, incoming, to, x.numel(), x.stream());
    return {x_grad};
  }
#endif
  for (int64_t i = 0; i < x.numel(); ++i) to[i] = from[i] < 0 ? 0 : 2 * from[i] * incoming[i];
  return {x_grad};
}

PD_BUILD_STATIC_OP(squared_relu).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(SquaredRelu));

PD_BUILD_STATIC_GRAD_OP(squared_relu)
    .Inputs({"X", paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .SetKernelFn(PD_KERNEL(SquaredReluGrad));
