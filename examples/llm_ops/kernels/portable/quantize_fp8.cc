#include <opwright/portable.h>

constexpr float kLargest = 448;                      // of float8_e4m3fn
constexpr float kLeastScale = 1 / (kLargest * 512);  // so that a row of zeros has one

struct Quantized {
  template <class X>
  OW_FN auto operator()(X x) const {
    const auto scale = ow::maximum(ow::amax(ow::abs(x)) / kLargest, kLeastScale);
    return ow::results(x / scale, scale);
  }
};

template <class T>
void QuantizeFp8(ow::Context& ctx, ow::In<T> x, ow::Out<ow::float8_e4m3fn> out,
                 ow::Out<float> scale) {
  ow::rows(ctx, Quantized{}, ow::outs(out, scale), x);
}

OW_KERNEL(quantize_fp8, QuantizeFp8);
