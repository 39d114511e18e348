#include <opwright/portable.h>

// The first or the second half of each row.
template <class Tensor>
Tensor Half(const Tensor& x, int which) {
  return ow::narrow(x, -1, which * x.shape(-1) / 2, x.shape(-1) / 2);
}

struct Gated {
  template <class X>
  OW_FN auto operator()(X gate, X up) const {
    return gate * ow::sigmoid(gate) * up;
  }
};

template <class T>
void SiluAndMul(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
  ow::map(ctx, Gated{}, out, Half(x, 0), Half(x, 1));
}

struct GatedGradient {
  template <class X>
  OW_FN auto operator()(X gate, X up, X out_grad) const {
    const auto open = ow::sigmoid(gate);
    return ow::results(out_grad * up * open * (1 + gate * (1 - open)), out_grad * gate * open);
  }
};

template <class T>
void SiluAndMulGrad(ow::Context& ctx, ow::In<T> x, ow::In<T> out_grad, ow::Out<T> x_grad) {
  ow::map(ctx, GatedGradient{}, ow::outs(Half(x_grad, 0), Half(x_grad, 1)), Half(x, 0), Half(x, 1),
          out_grad);
}

OW_KERNEL(silu_and_mul, SiluAndMul);
OW_KERNEL(silu_and_mul_grad, SiluAndMulGrad);
