#include <opwright/portable.h>

struct ByErf {
  template <class X>
  OW_FN auto operator()(X gate, X up) const {
    return gate * (0.5 + 0.5 * ow::erf(gate * 0.7071067811865476)) * up;
  }
};

struct ByTanh {
  template <class X>
  OW_FN auto operator()(X gate, X up) const {
    return gate * (0.5 + 0.5 * ow::tanh(gate * (0.7978845608 + 0.0356774081 * gate * gate))) * up;
  }
};

template <class F, class T>
void Gated(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
  const int64_t d = out.shape(-1);
  ow::map(ctx, F{}, out, ow::narrow(x, -1, 0, d), ow::narrow(x, -1, d, d));
}

OW_KERNEL(gelu_and_mul, Gated<ByErf>);
OW_KERNEL(gelu_tanh_and_mul, Gated<ByTanh>);
