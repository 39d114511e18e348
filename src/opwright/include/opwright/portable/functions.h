// The operators and functions that a functor may use.
#ifndef OPWRIGHT_PORTABLE_FUNCTIONS_H_
#define OPWRIGHT_PORTABLE_FUNCTIONS_H_

#include <opwright/portable/value.h>

namespace ow {
namespace detail {

template <int kCode, int kLeast, class... A>
OW_FN auto OnIntegers(const A&... operands) {
  static_assert(kCommonType<kLeast, A...> < OW_FLOAT32,
                "opwright: %, floor_divide and the bit operators take integers, not floats");
  if constexpr (kCommonType<kLeast, A...> < OW_FLOAT32) {
    return Apply<kCode, kLeast>(operands...);
  } else {
    return As<int32_t, BackendOf<A...>>(0);
  }
}

template <int kCode, class A>
OW_FN auto Reduce(const A& operand) {
  static_assert(kIsRow<A>,
                "opwright: sum, mean, amax and amin reduce a row. Use ow::rows, not ow::map, and "
                "reduce each row once");
  if constexpr (kIsRow<A>) {
    constexpr int kType = kTypeOf<typename A::Element>;
    using T = typename TypeFor<(kCode == OW_ROW_SUM && kType < OW_INT64) ? OW_INT64
                               : kType == OW_BOOL                        ? OW_INT32
                                                                         : kType>::type;
    return operand.row->template Reduce<kCode>(As<T, BackendOf<A>>(operand));
  } else {
    return operand;
  }
}

// clang-format off
#define OW_DETAIL_BINARY(name, ...) \
  template <class A, class B, detail::IfValues<A, B> = 0> OW_FN auto name(const A& a, const B& b) { return __VA_ARGS__; }
#define OW_DETAIL_UNARY(name, ...) \
  template <class A, detail::IfValues<A> = 0> OW_FN auto name(const A& a) { return __VA_ARGS__; }

OW_DETAIL_BINARY(operator+, Apply<OW_ADD, OW_INT32>(a, b))
OW_DETAIL_BINARY(operator-, Apply<OW_SUBTRACT, OW_INT32>(a, b))
OW_DETAIL_BINARY(operator*, Apply<OW_MULTIPLY, OW_INT32>(a, b))
OW_DETAIL_BINARY(operator/, Apply<OW_DIVIDE, OW_FLOAT32>(a, b))
OW_DETAIL_BINARY(operator%, OnIntegers<OW_MODULO, OW_INT32>(a, b))
OW_DETAIL_BINARY(operator&, OnIntegers<OW_AND, OW_BOOL>(a, b))
OW_DETAIL_BINARY(operator|, OnIntegers<OW_OR, OW_BOOL>(a, b))
OW_DETAIL_BINARY(operator^, OnIntegers<OW_XOR, OW_BOOL>(a, b))
OW_DETAIL_BINARY(operator<<, OnIntegers<OW_SHIFT_LEFT, OW_INT32>(a, b))
OW_DETAIL_BINARY(operator>>, OnIntegers<OW_SHIFT_RIGHT, OW_INT32>(a, b))
OW_DETAIL_BINARY(operator==, Apply<OW_EQUAL, OW_INT32>(a, b))
OW_DETAIL_BINARY(operator!=, Apply<OW_NOT, OW_BOOL>(a == b))
OW_DETAIL_BINARY(operator<, Apply<OW_LESS, OW_INT32>(a, b))
OW_DETAIL_BINARY(operator<=, Apply<OW_LESS_EQUAL, OW_INT32>(a, b))
OW_DETAIL_BINARY(operator>, b < a)
OW_DETAIL_BINARY(operator>=, b <= a)
OW_DETAIL_BINARY(operator&&, As<bool, BackendOf<A, B>>(a) & As<bool, BackendOf<A, B>>(b))
OW_DETAIL_BINARY(operator||, As<bool, BackendOf<A, B>>(a) | As<bool, BackendOf<A, B>>(b))
OW_DETAIL_UNARY(operator!, Apply<OW_NOT, OW_BOOL>(As<bool, BackendOf<A>>(a)))
OW_DETAIL_UNARY(operator~, OnIntegers<OW_NOT, OW_BOOL>(a))
OW_DETAIL_UNARY(operator-, Apply<OW_NEGATE, OW_INT32>(a))
OW_DETAIL_UNARY(operator+, a)

}  // namespace detail

OW_DETAIL_BINARY(minimum, detail::Apply<OW_MINIMUM, OW_INT32>(a, b))
OW_DETAIL_BINARY(maximum, detail::Apply<OW_MAXIMUM, OW_INT32>(a, b))
OW_DETAIL_BINARY(pow, detail::Apply<OW_POW, OW_FLOAT32>(a, b))
OW_DETAIL_BINARY(floor_divide, detail::OnIntegers<OW_FLOOR_DIVIDE, OW_INT32>(a, b))
OW_DETAIL_UNARY(abs, detail::Apply<OW_ABS, OW_INT32>(a))
OW_DETAIL_UNARY(floor, detail::Apply<OW_FLOOR, OW_FLOAT32>(a))
OW_DETAIL_UNARY(ceil, detail::Apply<OW_CEIL, OW_FLOAT32>(a))
OW_DETAIL_UNARY(round, detail::Apply<OW_ROUND, OW_FLOAT32>(a))  // halves go to the even number
OW_DETAIL_UNARY(sqrt, detail::Apply<OW_SQRT, OW_FLOAT32>(a))
OW_DETAIL_UNARY(rsqrt, detail::Apply<OW_RSQRT, OW_FLOAT32>(a))
OW_DETAIL_UNARY(exp, detail::Apply<OW_EXP, OW_FLOAT32>(a))
OW_DETAIL_UNARY(expm1, detail::Apply<OW_EXPM1, OW_FLOAT32>(a))
OW_DETAIL_UNARY(log, detail::Apply<OW_LOG_E, OW_FLOAT32>(a))
OW_DETAIL_UNARY(log1p, detail::Apply<OW_LOG1P, OW_FLOAT32>(a))
OW_DETAIL_UNARY(tanh, detail::Apply<OW_TANH, OW_FLOAT32>(a))
OW_DETAIL_UNARY(erf, detail::Apply<OW_ERF, OW_FLOAT32>(a))
OW_DETAIL_UNARY(sin, detail::Apply<OW_SIN, OW_FLOAT32>(a))
OW_DETAIL_UNARY(cos, detail::Apply<OW_COS, OW_FLOAT32>(a))
OW_DETAIL_UNARY(sigmoid, detail::Apply<OW_SIGMOID, OW_FLOAT32>(a))
OW_DETAIL_UNARY(isnan, a != a)
OW_DETAIL_UNARY(isinf, ow::abs(a) == __builtin_huge_val())
OW_DETAIL_UNARY(sum, detail::Reduce<OW_ROW_SUM>(a))
OW_DETAIL_UNARY(amax, detail::Reduce<OW_ROW_MAX>(a))
OW_DETAIL_UNARY(amin, detail::Reduce<OW_ROW_MIN>(a))

// 32 random bits, as an int32. They depend on nothing but the two integers, on any device.
OW_DETAIL_BINARY(random_bits, detail::OnIntegers<OW_RANDOM, OW_INT64>(a, b))
// clang-format on

#undef OW_DETAIL_BINARY
#undef OW_DETAIL_UNARY

template <class A, detail::IfValues<A> = 0>
OW_FN auto mean(const A& a) {
  if constexpr (detail::kIsRow<A>) {
    return ow::sum(a) / a.row->length;
  } else {
    return ow::sum(a);
  }
}

template <class C, class A, class B, detail::IfValues<C, A, B> = 0>
OW_FN auto where(const C& condition, const A& a, const B& b) {
  using Backend = detail::BackendOf<C, A, B>;
  using T = detail::Common<OW_BOOL, A, B, detail::Value<bool, Backend>>;
  return detail::Make<detail::Operation<OW_WHERE, T, T>>(
      detail::As<bool, Backend>(condition), detail::As<T, Backend>(a), detail::As<T, Backend>(b));
}

template <class A, class Low, class High, detail::IfValues<A> = 0>
OW_FN auto clamp(const A& a, const Low& low, const High& high) {
  return ow::minimum(ow::maximum(a, low), high);
}

// To bool, int32_t, int64_t, float or double. A narrow float means float: only a store rounds to
// it.
template <class T, class A, detail::IfValues<A> = 0>
OW_FN auto cast(const A& a) {
  return detail::As<detail::Loaded<T>, detail::BackendOf<A>>(a);
}

// A row is worked out again wherever it is used. This works it out once, where there is room.
template <class A, detail::IfValues<A> = 0>
OW_FN auto keep(const A& a) {
  if constexpr (detail::kIsRow<A>) {
    return a.row->Keep(a);
  } else {
    return a;
  }
}

// A float in [0, 1), with 24 random bits.
template <class S, class C, detail::IfValues<S, C> = 0>
OW_FN auto uniform(const S& seed, const C& counter) {
  return ow::cast<float>(ow::random_bits(seed, counter) >> 8 & 0xffffff) * 0x1p-24;
}

// A standard normal float. It also draws from the seed's complement.
template <class S, class C, detail::IfValues<S, C> = 0>
OW_FN auto normal(const S& seed, const C& counter) {
  return ow::sqrt(-2 * ow::log(1 - ow::uniform(seed, counter))) *
         ow::cos(6.283185307179586 * ow::uniform(~seed, counter));
}

// What a functor returns for `ow::outs`.
template <class... A>
OW_FN detail::Results<A...> results(const A&... values) {
  return {values...};
}

}  // namespace ow

#endif  // OPWRIGHT_PORTABLE_FUNCTIONS_H_
