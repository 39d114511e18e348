#include <opwright/portable.h>

constexpr double kRootOfHalf = 0.7071067811865476;
constexpr double kRootOfTwoOverPi = 0.7978845608028654;
constexpr double kCubic = 0.044715;

struct Exact {
  template <class X>
  OW_FN auto operator()(X x) const {
    return x * (0.5 + 0.5 * ow::erf(x * kRootOfHalf));
  }
};

struct Approximate {
  template <class X>
  OW_FN auto operator()(X x) const {
    return x * (0.5 + 0.5 * ow::tanh(x * (kRootOfTwoOverPi + kRootOfTwoOverPi * kCubic * x * x)));
  }
};

template <class T>
void Gelu(ow::Context& ctx, ow::In<T> x, bool approximate, ow::Out<T> out) {
  approximate ? ow::map(ctx, Approximate{}, out, x) : ow::map(ctx, Exact{}, out, x);
}

OW_KERNEL(gelu, Gelu);
