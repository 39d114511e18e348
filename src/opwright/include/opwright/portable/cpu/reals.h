// What the vector functions of maths.h are made of.
#ifndef OPWRIGHT_PORTABLE_CPU_REALS_H_
#define OPWRIGHT_PORTABLE_CPU_REALS_H_

#include <opwright/portable/cpu/vector.h>
#include <opwright/portable/scalar.h>

namespace ow::detail {

#if OW_X86_LEVEL >= 3 || defined(__aarch64__)
inline constexpr bool kHasFma = true;
#else
inline constexpr bool kHasFma = false;
#endif

template <int kLanes, class T>
struct Reals {
  using F = Vector<T, kLanes>;
  using U = Vector<std::make_unsigned_t<IntegerLike<T>>, kLanes>;

  static constexpr bool kIsFloat = sizeof(T) == 4;
  static constexpr int kDigits = kIsFloat ? 23 : 52;  // of the fraction
  static constexpr int kBias = kIsFloat ? 127 : 1023;
  static constexpr T kUnitUlp = kIsFloat ? 0x1p23 : 0x1p52;  // from here on every T is whole
  // The lowest bits of a sum with this are the nearest integer.
  static constexpr T kRounder = T(1.5) * kUnitUlp;
  static constexpr T kLeastNormal = kIsFloat ? 0x1p-126 : 0x1p-1022;
  static constexpr T kInfinity = T(__builtin_inf());
  static constexpr T kNan = T(__builtin_nan(""));

  static OW_FN U SignOf(F x) { return U(x) & U(Splat<F>(T(-0.0))); }
  static OW_FN F Abs(F x) { return F(U(x) & ~U(Splat<F>(T(-0.0)))); }

  // 2^n, where `shifted` is kRounder + kBias + n.
  static OW_FN F PowerOfTwo(F shifted) { return F(U(shifted) << kDigits); }

  // The distance to the nearest integer, of a number that is not negative. It is 0 for NaN.
  static OW_FN F Fraction(F x) { return x < kUnitUlp ? x - ((x + kUnitUlp) - kUnitUlp) : F{}; }

  // NaN passes through. Left to itself, gcc would compare and blend.
  static OW_FN F Clamp(F x, T low, T high) {
    F least = Splat<F>(low);
    F most = Splat<F>(high);
#if OW_X86_LEVEL >= 3
    if constexpr (kIsFloat) {
      asm("vmaxps %1, %2, %0" : "=v"(x) : "v"(x), "v"(least));
      asm("vminps %1, %2, %0" : "=v"(x) : "v"(x), "v"(most));
    } else {
      asm("vmaxpd %1, %2, %0" : "=v"(x) : "v"(x), "v"(least));
      asm("vminpd %1, %2, %0" : "=v"(x) : "v"(x), "v"(most));
    }
    return x;
#else
#ifdef __x86_64__
    if constexpr (sizeof(F) == 16) asm("" : "+x"(least), "+x"(most));
#endif
    x = least > x ? least : x;
    return most < x ? most : x;
#endif
  }

  static OW_FN bool AnyAbove(F x, T limit) { return AnyLane<IntegerLike<T>, kLanes>(x > limit); }

  // a * b + c, rounded once. Without the instruction it is slow.
  static OW_FN F Fma(F a, F b, F c) {
#if OW_X86_LEVEL >= 3
    if constexpr (sizeof(F) <= kVectorBytes) {
      if constexpr (kIsFloat) {
        asm("vfmadd231ps %1, %2, %0" : "+v"(c) : "v"(a), "v"(b));
      } else {
        asm("vfmadd231pd %1, %2, %0" : "+v"(c) : "v"(a), "v"(b));
      }
      return c;
    }
#endif
    OW_UNROLL
    for (int i = 0; i < kLanes; ++i) c[i] = Scalar<OW_FMA, T>(a[i], b[i], c[i]);
    return c;
  }

  // The coefficients start at the constant. Pairs of terms do not wait for one another.
  template <class... Higher>
  static OW_FN F Polynomial(F x, T constant, T linear, Higher... higher) {
    if constexpr (sizeof...(Higher) == 0) {
      return constant + x * linear;
    } else if constexpr (sizeof...(Higher) == 1) {
      return (constant + x * linear) + x * x * (higher + ...);
    } else {
      return (constant + x * linear) + x * x * Polynomial(x, higher...);
    }
  }

  // A number with twice the digits: `low` is what rounding has taken from `high`.
  struct Pair {
    F high;
    F low;
  };

  // `large` is 0, or at least as large as `small`.
  static OW_FN Pair Sum(F large, F small) {
    const F high = large + small;
    return {high, (large - high) + small};
  }

  // For doubles. `high` is a product that the compiler cannot fuse with what is added to it.
  static OW_FN Pair Product(F a, F b) {
    if constexpr (kHasFma) {
      const F high = Fma(a, b, F{});
      return {high, Fma(a, b, -high)};
    } else {
      const F high = a * b;
      const F a_upper = F(U(a) >> 27 << 27);
      const F b_upper = F(U(b) >> 27 << 27);
      const F a_lower = a - a_upper;
      const F b_lower = b - b_upper;
      return {high, ((a_upper * b_upper - high) + a_upper * b_lower + a_lower * b_upper) +
                        a_lower * b_lower};
    }
  }
};

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_REALS_H_
