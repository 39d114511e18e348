#include <opwright/kernel.h>

using In = ow::In<float>;
using Out = ow::Out<float>;

void Product(ow::Context&, In x, In y, Out out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = x[i] * y[i];
}

void ProductGrad(ow::Context& ctx, In x, In y, In out_grad, Out x_grad, Out y_grad) {
  Product(ctx, y, out_grad, x_grad);
  Product(ctx, x, out_grad, y_grad);
}

void Square(ow::Context& ctx, In x, Out out) { Product(ctx, x, x, out); }

void SquareGrad(ow::Context&, In x, In out_grad, Out x_grad) {
  for (int64_t i = 0; i < x.size(); ++i) x_grad[i] = 2 * x[i] * out_grad[i];
}

OW_KERNEL(product, Product);
OW_KERNEL(product_grad, ProductGrad);
OW_KERNEL(square, Square);
OW_KERNEL(square_grad, SquareGrad);
