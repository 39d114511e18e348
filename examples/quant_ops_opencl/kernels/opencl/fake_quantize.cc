#include <opwright/portable.h>
#include <opwright_opencl.h>

OW_OPENCL_CODE(quantize);

struct Magnitude {
  template <class X>
  OW_FN auto operator()(X x) const {
    return ow::where(ow::isnan(x), 0, ow::abs(x));
  }
};

// Hand-written kernels and portable steps share one stream, so they can take turns.
template <class T>
void FakeQuantize(ow::Context& ctx, ow::In<T> x, ow::In<T> in_scale,
                  std::optional<ow::In<int64_t>> iter, int64_t window_size, int64_t bit_length,
                  bool is_test, int64_t round_type, std::optional<ow::Mut<T>> out_scales,
                  ow::Out<T> out, ow::Out<T> out_scale) {
  constexpr bool kHalf = sizeof(T) == 2;
  if (is_test) {
    ow::copy(ctx, out_scale, in_scale);
  } else {
    const int64_t step = (*iter)[0];
    OW_CHECK(step >= 0, "iter must not be negative, got ", step);
    const auto current = ow::temporary<float>(ctx, {});
    x.size() ? ow::max_to(ctx, Magnitude{}, current, x) : ow::copy(ctx, current, 0);
    ow::opencl::launch(ctx, ow_cl_quantize, kHalf ? "next_scale_half" : "next_scale_float", 1, 1,
                       current, in_scale, *out_scales, window_size, step, out_scale);
  }
  ow::opencl::launch(ctx, ow_cl_quantize, kHalf ? "quantize_half" : "quantize_float", x.size(), 0,
                     x, out_scale, float((1 << (bit_length - 1)) - 1), int32_t(round_type), out);
}

OW_KERNEL(fake_quantize_range_abs_max, FakeQuantize);
