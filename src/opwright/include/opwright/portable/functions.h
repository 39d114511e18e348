// The operators and functions that a functor may use.
#ifndef OPWRIGHT_PORTABLE_FUNCTIONS_H_
#define OPWRIGHT_PORTABLE_FUNCTIONS_H_

#include <opwright/portable/scalar.h>

// Device code may read a constexpr number at namespace scope, but cannot refer to one.
#if defined(__CUDACC__) || defined(__HIP__)
#define OW_DETAIL_GIVEN(T) T
#else
#define OW_DETAIL_GIVEN(T) const T&
#endif

namespace ow {
namespace detail {

template <class... A>
using IfOperands = std::enable_if_t<(kIsOperand<A> && ...), int>;
template <class... A>
inline constexpr bool kArePlain = (std::is_arithmetic_v<A> && ...);

// Plain numbers alone give a plain number, as in C++.
template <int kCode, int kLeast, class... A>
OW_FN auto Call(const A&... operands) {
  if constexpr (kArePlain<A...>) {
    using Usual = std::common_type_t<int32_t, A...>;
    using T = std::conditional_t<std::is_integral_v<Usual> && kLeast >= OW_FLOAT32, double,
                                 Loaded<Usual>>;
    return Scalar<kCode, T>(T(operands)...);
  } else {
    return Apply<kCode, kLeast>(operands...);
  }
}

// floor, ceil and round leave an integer as it is.
template <int kCode, class A>
OW_FN auto Whole(const A& a) {
  if constexpr (std::is_integral_v<typename Traits<A>::Element>) {
    return a;
  } else {
    return Call<kCode, OW_FLOAT32>(a);
  }
}

template <int kCode, int kLeast, class... A>
OW_FN auto OnIntegers(const A&... operands) {
  constexpr bool kIntegers = (std::is_integral_v<typename Traits<A>::Element> && ...);
  static_assert(kIntegers,
                "opwright: %, floor_divide and the bit operators take integers, not floats");
  if constexpr (kIntegers) {
    return Call<kCode, kLeast>(operands...);
  } else {
    return (operands + ...);
  }
}

template <int kCode, class A>
OW_FN auto Reduce(const A& operand) {
  static_assert(kIsRow<A>,
                "opwright: sum, mean, amax, amin, argmax, argmin and length take a row, and this "
                "is one value. Use "
                "ow::rows, not ow::map, and pass them no number and no earlier reduction");
  if constexpr (kIsRow<A>) {
    constexpr int kType = kTypeOf<typename A::Element>;
    using T = typename TypeFor<(kCode == OW_ROW_SUM && kType < OW_INT64) ? OW_INT64
                               : kType == OW_BOOL                        ? OW_INT32
                                                                         : kType>::type;
    auto row = As<T, BackendOf<A>>(operand);
    if constexpr (kCode == OW_ROW_ARGMAX || kCode == OW_ROW_ARGMIN) {
      return operand.row->template Locate<kCode>(row);
    } else if constexpr (kType == OW_BOOL && kCode != OW_ROW_SUM) {
      return Apply<OW_LESS, OW_INT32>(0, operand.row->template Reduce<kCode>(row));
    } else {
      return operand.row->template Reduce<kCode>(row);
    }
  } else {
    return operand;
  }
}

// clang-format off
#define OW_DETAIL_BINARY(name, ...) \
  template <class A, class B, OW_DETAIL_IF<A, B> = 0> OW_FN auto name(OW_DETAIL_GIVEN(A) a, OW_DETAIL_GIVEN(B) b) { return __VA_ARGS__; }
#define OW_DETAIL_UNARY(name, ...) \
  template <class A, OW_DETAIL_IF<A> = 0> OW_FN auto name(OW_DETAIL_GIVEN(A) a) { return __VA_ARGS__; }
#define OW_DETAIL_IF IfValues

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

#undef OW_DETAIL_IF
#define OW_DETAIL_IF detail::IfOperands
OW_DETAIL_BINARY(minimum, detail::Call<OW_MINIMUM, OW_INT32>(a, b))
OW_DETAIL_BINARY(maximum, detail::Call<OW_MAXIMUM, OW_INT32>(a, b))
OW_DETAIL_BINARY(pow, detail::Call<OW_POW, OW_FLOAT32>(a, b))
OW_DETAIL_BINARY(floor_divide, detail::OnIntegers<OW_FLOOR_DIVIDE, OW_INT32>(a, b))
OW_DETAIL_UNARY(abs, detail::Call<OW_ABS, OW_INT32>(a))
OW_DETAIL_UNARY(floor, detail::Whole<OW_FLOOR>(a))
OW_DETAIL_UNARY(ceil, detail::Whole<OW_CEIL>(a))
OW_DETAIL_UNARY(round, detail::Whole<OW_ROUND>(a))  // halves go to the even number
OW_DETAIL_UNARY(sqrt, detail::Call<OW_SQRT, OW_FLOAT32>(a))
OW_DETAIL_UNARY(rsqrt, detail::Call<OW_RSQRT, OW_FLOAT32>(a))
OW_DETAIL_UNARY(exp, detail::Call<OW_EXP, OW_FLOAT32>(a))
OW_DETAIL_UNARY(exp2, detail::Call<OW_EXP2, OW_FLOAT32>(a))
OW_DETAIL_UNARY(expm1, detail::Call<OW_EXPM1, OW_FLOAT32>(a))
OW_DETAIL_UNARY(log, detail::Call<OW_LOG_E, OW_FLOAT32>(a))
OW_DETAIL_UNARY(log2, detail::Call<OW_LOG2, OW_FLOAT32>(a))
OW_DETAIL_UNARY(log1p, detail::Call<OW_LOG1P, OW_FLOAT32>(a))
OW_DETAIL_UNARY(tanh, detail::Call<OW_TANH, OW_FLOAT32>(a))
OW_DETAIL_UNARY(erf, detail::Call<OW_ERF, OW_FLOAT32>(a))
OW_DETAIL_UNARY(sin, detail::Call<OW_SIN, OW_FLOAT32>(a))
OW_DETAIL_UNARY(cos, detail::Call<OW_COS, OW_FLOAT32>(a))
OW_DETAIL_UNARY(sigmoid, detail::Call<OW_SIGMOID, OW_FLOAT32>(a))
OW_DETAIL_UNARY(isnan, a != a)
OW_DETAIL_UNARY(isinf, ow::abs(a) == __builtin_huge_val())
OW_DETAIL_UNARY(sum, detail::Reduce<OW_ROW_SUM>(a))
OW_DETAIL_UNARY(amax, detail::Reduce<OW_ROW_MAX>(a))
OW_DETAIL_UNARY(amin, detail::Reduce<OW_ROW_MIN>(a))
OW_DETAIL_UNARY(argmax, detail::Reduce<OW_ROW_ARGMAX>(a))
OW_DETAIL_UNARY(argmin, detail::Reduce<OW_ROW_ARGMIN>(a))

// 32 random bits, as an int32. They depend on nothing but the two integers, on any device.
OW_DETAIL_BINARY(random_bits, detail::OnIntegers<OW_RANDOM, OW_INT64>(a, b))
// clang-format on

#undef OW_DETAIL_BINARY
#undef OW_DETAIL_UNARY
#undef OW_DETAIL_IF

// The number of elements in a row, as a plain number.
template <class A, detail::IfOperands<A> = 0>
OW_FN int64_t length(const A& a) {
  if constexpr (detail::kIsRow<A>) {
    return a.row->length;
  } else {
    ow::sum(a);  // it does not compile, and says why
    return 1;
  }
}

template <class A, detail::IfOperands<A> = 0>
OW_FN auto mean(const A& a) {
  return ow::sum(a) / ow::length(a);
}

template <class C, class A, class B, detail::IfOperands<C, A, B> = 0>
OW_FN auto where(OW_DETAIL_GIVEN(C) condition, OW_DETAIL_GIVEN(A) a, OW_DETAIL_GIVEN(B) b) {
  if constexpr (detail::kArePlain<C, A, B>) {
    return condition ? std::common_type_t<A, B>(a) : std::common_type_t<A, B>(b);
  } else {
    using Backend = detail::BackendOf<C, A, B>;
    using T = detail::Common<OW_BOOL, A, B, detail::Value<bool, Backend>>;
    return detail::Make<detail::Operation<OW_WHERE, T, T>>(
        detail::As<bool, Backend>(condition), detail::As<T, Backend>(a), detail::As<T, Backend>(b));
  }
}

template <class A, class Low, class High, detail::IfOperands<A> = 0>
OW_FN auto clamp(OW_DETAIL_GIVEN(A) a, OW_DETAIL_GIVEN(Low) low, OW_DETAIL_GIVEN(High) high) {
  constexpr int kLow = OW_MAXIMUM + (detail::kArePlain<A, Low> ? 0 : detail::kMarked);
  constexpr int kHigh = OW_MINIMUM + (detail::kArePlain<A, Low, High> ? 0 : detail::kMarked);
  return detail::Call<kHigh, OW_INT32>(detail::Call<kLow, OW_INT32>(a, low), high);
}

// a * b + c, rounded once.
template <class A, class B, class C, detail::IfOperands<A, B, C> = 0>
OW_FN auto fma(OW_DETAIL_GIVEN(A) a, OW_DETAIL_GIVEN(B) b, OW_DETAIL_GIVEN(C) c) {
  return detail::Call<OW_FMA, OW_FLOAT32>(a, b, c);
}

// The call fails unless `condition` holds at every place.
template <class C, size_t kSize, detail::IfOperands<C> = 0>
OW_FN void require(OW_DETAIL_GIVEN(C) condition, const char (&message)[kSize],
                   const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  const detail::Requirement requirement{message, file, line};
  using Backend = detail::BackendOf<C>;
  if constexpr (detail::kArePlain<C>) {
    if (!condition) requirement.Fail();
  } else if constexpr (detail::kIsRow<C>) {
    Backend::Require(ow::amin(detail::As<bool, Backend>(condition)).raw, requirement);
  } else {
    Backend::Require(detail::As<bool, Backend>(condition).raw, requirement);
  }
}

// The value that a tensor of T would give back, after `a` was stored in it.
template <class T, class A, detail::IfOperands<A> = 0>
OW_FN auto cast(OW_DETAIL_GIVEN(A) a) {
  using Loaded = detail::Loaded<T>;
  static_assert(!std::is_same_v<T, uint64_t>, "opwright: a functor has no uint64. Use int64_t");
  if constexpr (detail::kArePlain<A>) {
    return Loaded(T(Loaded(a)));
  } else {
    const auto wide = detail::As<Loaded, detail::BackendOf<A>>(a);
    if constexpr (!std::is_arithmetic_v<T>) {
      constexpr int kCode = std::is_same_v<T, float16>         ? OW_AS_FLOAT16
                            : std::is_same_v<T, bfloat16>      ? OW_AS_BFLOAT16
                            : std::is_same_v<T, float8_e4m3fn> ? OW_AS_FLOAT8_E4M3FN
                                                               : OW_AS_FLOAT8_E5M2;
      static_assert(std::is_same_v<detail::RoundedTo<kCode>, std::remove_const_t<T>>,
                    "opwright: no instruction rounds to this dtype. Store it in a tensor instead");
      return detail::Apply<kCode, OW_FLOAT32>(wide);
    } else if constexpr (sizeof(T) >= sizeof(Loaded)) {
      return wide;
    } else if constexpr (std::is_unsigned_v<T>) {
      return wide & Loaded(T(-1));
    } else {
      constexpr int kSpare = 32 - 8 * sizeof(T);
      return wide << kSpare >> kSpare;
    }
  }
}

// The same bits as a T: float and int32_t or uint32_t, or double and int64_t. A float takes the low
// half of an int64, which is what a tensor of uint32 gives.
template <class T, class A, detail::IfOperands<A> = 0>
OW_FN auto bit_cast(OW_DETAIL_GIVEN(A) a) {
  using From = detail::Loaded<typename detail::Traits<A>::Element>;
  if constexpr (std::is_same_v<T, uint32_t>) {
    return ow::cast<uint32_t>(ow::bit_cast<int32_t>(a));
  } else if constexpr (std::is_same_v<T, float> && std::is_same_v<From, int64_t>) {
    return ow::bit_cast<float>(ow::cast<int32_t>(a));
  } else if constexpr (!std::is_same_v<T, detail::Loaded<T>> || sizeof(T) != sizeof(From)) {
    static_assert(detail::kNever<A>,
                  "opwright: bit_cast goes between float and a 32-bit integer, or double and "
                  "int64_t. Narrow floats are computed as float, so ow::cast the value first");
    return a;
  } else if constexpr (std::is_same_v<T, From>) {
    return a;
  } else if constexpr (detail::kArePlain<A>) {
    return detail::BitCast<T>(From(a));
  } else {
    return detail::Make<detail::Operation<OW_BIT_CAST, From, T>>(a);
  }
}

// The same value, through which `backward: auto` passes no gradient.
template <class A, detail::IfOperands<A> = 0>
OW_FN auto detach(OW_DETAIL_GIVEN(A) a) {
#ifdef OW_RECORD
  if constexpr (!detail::kArePlain<A>) {
    using T = typename A::Element;
    return detail::Make<detail::Operation<OW_CAST + detail::kMarked, T, T>>(a);
  } else
#endif
  {
    return a;
  }
}

// A row is worked out again wherever it is used. This works it out once, where there is room.
template <class A, detail::IfOperands<A> = 0>
OW_FN auto keep(OW_DETAIL_GIVEN(A) a) {
  if constexpr (detail::kIsRow<A>) {
    return a.row->Keep(a);
  } else {
    return a;
  }
}

// A float in [0, 1), with 24 random bits.
template <class S, class C, detail::IfOperands<S, C> = 0>
OW_FN auto uniform(OW_DETAIL_GIVEN(S) seed, OW_DETAIL_GIVEN(C) counter) {
  return ow::cast<float>(ow::random_bits(seed, counter) >> 8 & 0xffffff) * 0x1p-24;
}

// A standard normal float. It also draws from the seed's complement.
template <class S, class C, detail::IfOperands<S, C> = 0>
OW_FN auto normal(OW_DETAIL_GIVEN(S) seed, OW_DETAIL_GIVEN(C) counter) {
  return ow::sqrt(-2 * ow::log(1 - ow::uniform(seed, counter))) *
         ow::cos(6.283185307179586 * ow::uniform(~seed, counter));
}

// What a functor returns for `ow::outs`.
template <class... A>
OW_FN detail::Results<A...> results(OW_DETAIL_GIVEN(A)... values) {
  return {values...};
}

}  // namespace ow

#undef OW_DETAIL_GIVEN

#endif  // OPWRIGHT_PORTABLE_FUNCTIONS_H_
