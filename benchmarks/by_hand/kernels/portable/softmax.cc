#include <opwright/portable.h>

struct SoftmaxRow {
  template <class X>
  OW_FN auto operator()(X x) const {
    const auto raised = ow::exp(x - ow::amax(x));
    return raised * (1 / ow::sum(raised));
  }
};

template <class T>
void Softmax(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
  ow::rows(ctx, SoftmaxRow{}, out, x);
}

struct RowGradient {
  template <class X, class G>
  OW_FN auto operator()(X out, G out_grad) const {
    return out * (out_grad - ow::sum(out * out_grad));
  }
};

template <class T>
void SoftmaxGrad(ow::Context& ctx, ow::In<T> out, ow::In<T> out_grad, ow::Out<T> x_grad) {
  ow::rows(ctx, RowGradient{}, x_grad, out, out_grad);
}

OW_KERNEL(softmax, Softmax);
OW_KERNEL(softmax_grad, SoftmaxGrad);
