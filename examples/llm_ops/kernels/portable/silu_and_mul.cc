#include <opwright/portable.h>

struct Gated {
  template <class X>
  OW_FN auto operator()(X gate, X up) const {
    return gate * ow::sigmoid(gate) * up;
  }
};

template <class T>
void SiluAndMul(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
  const int64_t d = out.shape(-1);
  ow::map(ctx, Gated{}, out, ow::narrow(x, -1, 0, d), ow::narrow(x, -1, d, d));
}

OW_KERNEL(silu_and_mul, SiluAndMul);
