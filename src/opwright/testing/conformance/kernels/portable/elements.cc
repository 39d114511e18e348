#include <opwright/portable.h>

using ow::Context, ow::In, ow::Out;

struct Mixed {
  template <class A, class B, class S>
  OW_FN auto operator()(A a, B b, S scale) const {
    return ow::results(ow::where(a > 0 && !(b == 3), a * scale + b, ow::maximum(a, b) - offset),
                       a < b);
  }
  double offset;
};

template <class T, class U>
void MixedKernel(Context& ctx, In<T> a, In<U> b, double scale, Out<T> out, Out<bool> less) {
  ow::map(ctx, Mixed{0.25}, ow::outs(out, less), a, b, scale);
}
OW_KERNEL(mixed, MixedKernel);

template <class T, class U>
void Convert(Context& ctx, In<T> x, Out<U> out) {
  ow::copy(ctx, out, x);
}
OW_KERNEL(convert, Convert);

template <class Tensor, size_t... kRow>
auto RowsOf(const Tensor& out, int64_t first, std::index_sequence<kRow...>) {
  return ow::outs(ow::narrow(out, 0, first + int64_t(kRow), 1)...);
}

struct Rounded {
  template <class X>
  OW_FN auto operator()(X x) const {
    return ow::results(ow::cast<ow::float16>(x), ow::cast<ow::bfloat16>(x),
                       ow::cast<ow::float8_e4m3fn>(x), ow::cast<ow::float8_e5m2>(x),
                       ow::maximum(ow::pow(base, 3), ow::sqrt(4)));
  }
  float base;
};

struct Wrapped {
  template <class I>
  OW_FN auto operator()(I i) const {
    return ow::results(ow::cast<int8_t>(i), ow::cast<uint16_t>(i), ow::cast<uint32_t>(i),
                       ow::cast<int32_t>(i), ow::floor(i));
  }
};

void Narrowed(Context& ctx, In<float> x, In<int64_t> i, Out<float> reals, Out<int64_t> integers) {
  ow::map(ctx, Rounded{1.5}, RowsOf(reals, 0, std::make_index_sequence<5>()), x);
  ow::map(ctx, Wrapped{}, RowsOf(integers, 0, std::make_index_sequence<5>()), i);
  ow::copy(ctx, ow::narrow(integers, 0, 5, 1), 1e10 + 1);
}

OW_KERNEL(narrowed, Narrowed);

struct Transcendental {
  template <class X>
  OW_FN auto operator()(X x) const {
    return ow::results(ow::exp(x), ow::log(x), ow::tanh(x), ow::erf(x), ow::sigmoid(x), ow::sin(x),
                       ow::cos(x), ow::expm1(x), ow::log1p(x), ow::pow(x, 1.5), ow::exp2(x),
                       ow::log2(x));
  }
};

struct Algebraic {
  template <class X>
  OW_FN auto operator()(X x) const {
    return ow::results(ow::sqrt(x), ow::rsqrt(x), ow::floor(x), ow::ceil(x), ow::round(x),
                       -ow::abs(x), ow::clamp(x, -1, 2) + ow::isinf(x));
  }
};

template <class T>
void Maths(Context& ctx, In<T> x, Out<T> out) {
  ow::map(ctx, Transcendental{}, RowsOf(out, 0, std::make_index_sequence<12>()), x);
  ow::map(ctx, Algebraic{}, RowsOf(out, 12, std::make_index_sequence<7>()), x);
}
OW_KERNEL(maths, Maths);

struct Integral {
  template <class A>
  OW_FN auto operator()(A a, A b) const {
    return ow::results(a + b, a - b, a * b, ow::floor_divide(a, b), a % b, (a & b) ^ (~a | 5),
                       a << b, a >> b, ow::abs(a), ow::minimum(a, -b), (a >= b) + (a != b),
                       (a & 7) / 2 * 2.0);
  }
};

template <class T>
void Integers(Context& ctx, In<T> a, In<T> b, Out<T> out) {
  ow::map(ctx, Integral{}, RowsOf(out, 0, std::make_index_sequence<12>()), a, b);
}
OW_KERNEL(integers, Integers);

struct Random {
  template <class I, class S>
  OW_FN auto operator()(I along, I flat, S seed) const {
    return ow::results(along, ow::random_bits(seed, flat), ow::normal(seed, flat));
  }
};

void Places(Context& ctx, ow::List<int64_t>, int64_t axis, In<int64_t> seed, Out<int64_t> along,
            Out<int32_t> bits, Out<float> normal) {
  ow::map(ctx, Random{}, ow::outs(along, bits, normal), ow::index(axis), ow::flat_index(), seed);
}
OW_KERNEL(places, Places);

void Mistake(Context& ctx, In<float> x, std::string_view which, Out<float> out) {
  if (which == "broadcast") ow::copy(ctx, out, ow::transpose(x, 0, 1));
  if (which == "output") ow::copy(ctx, ow::narrow(out, 0, 0, 1), x);
  if (which == "narrow") ow::narrow(x, 1, 1, 2, 2);
  if (which == "reshape") ow::reshape(ow::transpose(x, 0, 1), {6});
  if (which == "order") ow::copy(ctx, out, ow::narrow(out, 0, 0, 1));
  if (which == "in place") ow::top_k(ctx, out, ow::temporary_like<int64_t>(ctx, x), out);
  if (which == "axis") ow::unsqueeze(x, 3);
  ow::copy(ctx, ow::reshape(out, {3, 2}), ow::narrow(ow::reshape(x, {3, 2}), 0, 2, 3, -1));
}
OW_KERNEL(mistake, Mistake);
