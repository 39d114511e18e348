#include <opwright/portable.h>

struct GemmaRow {
  template <class X>
  OW_FN auto operator()(X x, X weight) const {
    return x * ow::rsqrt(ow::mean(x * x) + 1e-6) * (1 + weight);
  }
};

template <class T>
void GemmaRmsNorm(ow::Context& ctx, ow::In<T> x, ow::In<T> weight, ow::Out<T> out) {
  ow::rows(ctx, GemmaRow{}, out, x, weight);
}

OW_KERNEL(gemma_rms_norm, GemmaRmsNorm);
