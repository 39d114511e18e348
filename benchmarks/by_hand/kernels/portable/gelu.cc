#include <opwright/portable.h>

constexpr double kRootOfHalf = 0.7071067811865476, kRootOfTwoOverPi = 0.7978845608028654;
constexpr double kCubic = 0.044715;

// Given a gradient too, each of these gives the input's.
struct Exact {
  template <class X>
  static OW_FN auto Share(X x) {
    return 0.5 + 0.5 * ow::erf(x * kRootOfHalf);
  }
  template <class X>
  OW_FN auto operator()(X x) const {
    return x * Share(x);
  }
  template <class X>
  OW_FN auto operator()(X x, X out_grad) const {
    return out_grad * (Share(x) + x * ow::exp(-0.5 * x * x) * (kRootOfTwoOverPi / 2));
  }
};

struct Approximate {
  template <class X>
  static OW_FN auto Share(X x) {
    return 0.5 + 0.5 * ow::tanh(x * (kRootOfTwoOverPi + kRootOfTwoOverPi * kCubic * x * x));
  }
  template <class X>
  OW_FN auto operator()(X x) const {
    return x * Share(x);
  }
  template <class X>
  OW_FN auto operator()(X x, X out_grad) const {
    const auto share = Share(x), slope = 2 * kRootOfTwoOverPi * (1 + 3 * kCubic * x * x);
    return out_grad * share * (1 + x * (1 - share) * slope);
  }
};

template <class T>
void Gelu(ow::Context& ctx, ow::In<T> x, bool approximate, ow::Out<T> out) {
  approximate ? ow::map(ctx, Approximate{}, out, x) : ow::map(ctx, Exact{}, out, x);
}

template <class T>
void GeluGrad(ow::Context& ctx, ow::In<T> x, ow::In<T> out_grad, bool approximate,
              ow::Out<T> x_grad) {
  approximate ? ow::map(ctx, Approximate{}, x_grad, x, out_grad)
              : ow::map(ctx, Exact{}, x_grad, x, out_grad);
}

OW_KERNEL(gelu, Gelu);
OW_KERNEL(gelu_grad, GeluGrad);
