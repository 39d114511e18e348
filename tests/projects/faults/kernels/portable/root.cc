#include <opwright/portable.h>

struct Formulas {
  template <class X>
  OW_FN auto operator()(X x) const {
    return ow::sqrt(x);
  }
  template <class X>
  OW_FN auto operator()(X out, X out_grad) const {
    return out_grad / (2 * out);
  }
};

template <class T>
void Root(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
  ow::map(ctx, Formulas{}, out, x);
}

template <class T>
void RootGrad(ow::Context& ctx, ow::In<T> out, ow::In<T> out_grad, ow::Out<T> x_grad) {
  ow::map(ctx, Formulas{}, x_grad, out, out_grad);
}

OW_KERNEL(root, Root);
OW_KERNEL(root_grad, RootGrad);
