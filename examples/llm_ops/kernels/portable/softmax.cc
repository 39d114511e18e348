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

OW_KERNEL(softmax, Softmax);
