#include <paddle/extension.h>

using paddle::Tensor;

Tensor Multiply(const Tensor& x, const Tensor& y, float scale = 1) {
  Tensor out = paddle::empty_like(x);
  const float *a = x.data<float>(), *b = y.data<float>();
  float* to = out.data<float>();
  for (int64_t i = 0; i < x.numel(); ++i) to[i] = scale * a[i] * b[i];
  return out;
}

std::vector<Tensor> Square(const Tensor& x) { return {Multiply(x, x)}; }
std::vector<Tensor> SquareGrad(const Tensor& x, const Tensor& g) { return {Multiply(x, g, 2)}; }
std::vector<Tensor> Product(const Tensor& x, const Tensor& y) { return {Multiply(x, y)}; }
std::vector<Tensor> ProductGrad(const Tensor& x, const Tensor& y, const Tensor& g) {
  return {Multiply(y, g), Multiply(x, g)};
}

using Shape = std::vector<int64_t>;
std::vector<Shape> FirstShape(const Shape& x, const Shape&) { return {x}; }
std::vector<paddle::DataType> FirstType(paddle::DataType x, paddle::DataType) { return {x}; }

PD_BUILD_OP(square_paddle).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Square));
PD_BUILD_GRAD_OP(square_paddle)
    .Inputs({"X", paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .SetKernelFn(PD_KERNEL(SquareGrad));

PD_BUILD_OP(product_paddle)
    .Inputs({"X", "Y"})
    .Outputs({"Out"})
    .SetKernelFn(PD_KERNEL(Product))
    .SetInferShapeFn(PD_INFER_SHAPE(FirstShape))
    .SetInferDtypeFn(PD_INFER_DTYPE(FirstType));
PD_BUILD_GRAD_OP(product_paddle)
    .Inputs({"X", "Y", paddle::Grad("Out")})
    .Outputs({paddle::Grad("X"), paddle::Grad("Y")})
    .SetKernelFn(PD_KERNEL(ProductGrad));
