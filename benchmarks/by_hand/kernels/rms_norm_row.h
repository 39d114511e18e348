// The arithmetic of rms_norm, which the portable kernel and the one for sm_90a share.
#pragma once

#include <opwright/portable.h>

struct RmsNormRow {
  template <class X, class W, class S>
  OW_FN auto operator()(X x, W weight, S eps) const {
    return x * ow::rsqrt(ow::mean(x * x) + eps) * weight;
  }
};
