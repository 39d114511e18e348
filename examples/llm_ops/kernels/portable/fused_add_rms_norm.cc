#include <opwright/portable.h>

#include "rms_norm_row.h"

struct AddThenNormalise {
  template <class X, class R, class W, class S>
  OW_FN auto operator()(X x, R residual, W weight, S eps) const {
    const auto sum = x + residual;
    return ow::results(RmsNormRow{}(sum, weight, eps), sum);
  }
};

template <class T>
void FusedAddRmsNorm(ow::Context& ctx, ow::Mut<T> x, ow::Mut<T> residual, ow::In<T> weight,
                     double eps) {
  ow::rows(ctx, AddThenNormalise{}, ow::outs(x, residual), x, residual, weight, eps);
}

OW_KERNEL(fused_add_rms_norm, FusedAddRmsNorm);
