#include <opwright/portable.h>

#include "rms_norm_row.h"

template <class T>
void RmsNorm(ow::Context& ctx, ow::In<T> x, ow::In<T> weight, double eps, ow::Out<T> out) {
  ow::rows(ctx, RmsNormRow{}, out, x, weight, eps);
}

OW_KERNEL(rms_norm, RmsNorm);
