// Vector code for the transcendental functions, in float and double. Each polynomial is a minimax
// fit. docs/portable.md gives their measured errors.
//
// The short float functions are inlined. The others are called, so that each is compiled once.
#ifndef OPWRIGHT_PORTABLE_CPU_MATHS_H_
#define OPWRIGHT_PORTABLE_CPU_MATHS_H_

#include <opwright/portable/cpu/reals.h>

namespace ow::detail {

#define OW_DETAIL_CALLED __attribute__((noinline))

inline constexpr int kPowForFloats = -1;  // a code for `PowerForFloats`

// The function of a vector of any width, in pieces of the target's own.
template <int kCode, class T, int kLanes, class... Second>
OW_FN Vector<T, kLanes> Transcendental(Vector<T, kLanes> x, Second... y);

template <int kLanes, class T = float>
struct Maths : Reals<kLanes, T> {
  using Base = Reals<kLanes, T>;
  using Base::Abs, Base::Clamp, Base::Fma, Base::Polynomial, Base::PowerOfTwo, Base::SignOf;
  using Base::kBias, Base::kDigits, Base::kInfinity, Base::kIsFloat, Base::kNan, Base::kRounder;
  using typename Base::F;
  using typename Base::U;

  // ln 2 comes in two parts. The first is short, so its product with an exponent is exact.
  static constexpr T kLn2 = kIsFloat ? 0.693145752f : 0x1.62e42fefa4p-1;
  static constexpr T kRestOfLn2 = kIsFloat ? 1.42860677e-6f : -0x1.8432a1b0e2634p-43;
  static constexpr T kLog2OfE = T(1.4426950408889634);
  // Beyond these, e^x is 0 or infinity.
  static constexpr T kLeastExp = kIsFloat ? -104 : -746;
  static constexpr T kMostExp = kIsFloat ? 89 : 710;

  // For |r| up to ln 2 / 2. The terms are grouped so that few operations wait for one another.
  static OW_FN F ExpLessOne(F r) {
    const F z = r * r;
    if constexpr (kIsFloat) {
      return r + z * ((0.5f + r * 0.166665407f) +
                      z * ((0.04166757f + r * 0.00836686895f) + z * 0.00138331353f));
    } else {
      return r + z * Polynomial(r, 0.5, 0.16666666666666677, 0.041666666666666685,
                                0.00833333333332153, 0.001388888888887321, 0.00019841269886404695,
                                2.4801587349932635e-05, 2.7557243908332957e-06,
                                2.7557250802235205e-07, 2.5109148471646822e-08,
                                2.092217816444094e-09);
    }
  }

  // 2^n (1 + less_one), where `shifted` is n + kTwice. 2^n may not be a T itself, but each half of
  // it is.
  static constexpr T kTwice = kRounder + 2 * kBias;
  static OW_FN F Scaled(F shifted, F less_one) {
#if OW_X86_LEVEL >= 4
    F value = 1 + less_one;
    if constexpr (kIsFloat) {
      asm("vscalefps %1, %2, %0" : "=v"(value) : "v"(shifted - kTwice), "v"(value));
    } else {
      asm("vscalefpd %1, %2, %0" : "=v"(value) : "v"(shifted - kTwice), "v"(value));
    }
    return value;
#else
    const U half = U(shifted) << (kDigits - 1);
    const U first = half & U(Splat<F>(kInfinity));
    return (F(first) + F(first) * less_one) * F(half + half - first);
#endif
  }

  // e^(x + rest), where `rest` is tiny. n is the integer nearest to x / ln 2.
  template <class... Rest>
  static OW_FN F Exp(F x, Rest... rest) {
    x = Clamp(x, kLeastExp, kMostExp);
    const F shifted = x * kLog2OfE + kTwice;
    const F n = shifted - kTwice;
    return Scaled(shifted, ExpLessOne((((x - n * kLn2) - n * kRestOfLn2) + ... + rest)));
  }

  template <bool kForFloats = kIsFloat>
  static OW_FN F Exp2(F x) {
    x = Clamp(x, -(kBias + kDigits + 2), kBias + 2);
    const F shifted = x + kTwice;
    const F r = x - (shifted - kTwice);
    if constexpr (kForFloats) {
      return Scaled(shifted, r * Polynomial(r, T(0.6931472029101423), T(0.2402264792225652),
                                            T(0.05550332395534811), T(0.009618436206816284),
                                            T(0.0013398896816735166), T(0.00015353697479813242)));
    } else {
      return Scaled(shifted, ExpLessOne(r * 0.6931471805599453));
    }
  }

  // 2 (2^(n - 1) (e^r - 1) + 2^(n - 1) - 1/2), since 2^n may be too large.
  static OW_FN F Expm1(F given) {
    const F x = Clamp(given, -40, kMostExp);
    const F shifted = x * kLog2OfE + (kRounder + kBias - 1);
    const F n = shifted - (kRounder + kBias - 1);
    const F r = (x - n * kLn2) - n * kRestOfLn2;
    const F scale = PowerOfTwo(shifted);
    const F half = scale * ExpLessOne(r) + (scale - T(0.5));
    return Abs(given) < T(0x1p-60) ? given : half + half;
  }

  // As 1 / (1 + Exp(-x)). Here 2^n need not be subnormal, and may be infinite a little early.
  static OW_FN F Sigmoid(F x) {
    x = Clamp(x, -kMostExp, 40);
    const F shifted = x * -kLog2OfE + (kRounder + kBias);
    const F n = shifted - (kRounder + kBias);
    const F r = (n * -kLn2 - x) - n * kRestOfLn2;
    return 1 / (1 + PowerOfTwo(shifted) * (1 + ExpLessOne(r)));
  }

  // A positive number as 2^e (1 + f), where 1 + f is within a factor of √2 of 1.
  struct Split {
    OW_FN explicit Split(F x) {
      const auto is_tiny = x < Base::kLeastNormal;
      const U bits = U(is_tiny ? x * Base::kUnitUlp : x);
      const U one = U(Splat<F>(T(1)));
      const U biased = (bits + (one - U(Splat<F>(T(0.7071067811865476))))) >> kDigits;
      f = F(bits + one - (biased << kDigits)) - 1;
      // Not every CPU converts a 64-bit integer, so it is put into the low bits of a T.
      const F offset = Splat<F>(Base::kUnitUlp + kBias);
      e = F(biased | U(Splat<F>(Base::kUnitUlp))) - (is_tiny ? offset + kDigits : offset);
    }
    F e;
    F f;
  };

  // log(1 + f) + tiny. The logarithm is 2 atanh(s), where s = f / (2 + f).
  static OW_FN F LogNearOne(F f, F tiny) {
    const F s = f / (2 + f);
    const F z = s * s;
    F rest;
    if constexpr (kIsFloat) {
      rest = z * (0.666666667f + z * (0.399884057f + z * 0.296228753f));
    } else {
      rest = z * Polynomial(z, 0.6666666666666735, 0.39999999999410674, 0.2857142874334008,
                            0.2222219846907485, 0.18183570060624085, 0.1531389578069421,
                            0.1479757657690091);
    }
    const F half = T(0.5) * f * f;
    return f - (half - (s * (half + rest) + tiny));
  }

  // `value` if x is positive and finite, and otherwise x's logarithm.
  static OW_FN F OrSpecialLog(F x, F value) {
    const F not_positive = x == 0 ? Splat<F>(-kInfinity) : Splat<F>(kNan);
    return x > 0 ? (x < kInfinity ? value : x) : not_positive;
  }

  static OW_FN F Log(F x) {
    Split split(x);
    return OrSpecialLog(x, split.e * kLn2 + LogNearOne(split.f, split.e * kRestOfLn2));
  }

  static OW_FN F Log2(F x) {
    Split split(x);
    return OrSpecialLog(x, split.e + LogNearOne(split.f, F{}) * kLog2OfE);
  }

  // The logarithm of the rounded sum, corrected by what the rounding lost.
  static OW_FN F Log1p(F x) {
    const F sum = 1 + x;
    Split split(sum);
    const F lost = (x - (sum - 1)) / sum;
    const F value = split.e * kLn2 + LogNearOne(split.f, split.e * kRestOfLn2 + lost);
    return x == 0 ? x : OrSpecialLog(sum, value);
  }

  static OW_FN F Tanh(F x) {
    if constexpr (kIsFloat) {
      x = Clamp(x, -9.2f, 9.2f);  // the fit has passed 1 by then
      const F z = x * x;
      const F p = 1.f + z * (0.133826837f +
                             z * (0.00349745348f + z * (2.06357528e-5f + z * 1.33841935e-8f)));
      const F q =
          1.f + z * (0.46716005f + z * (0.025884345f + z * (0.000328851046f + z * 7.79020951e-7f)));
      return Clamp(x * p / q, -1.f, 1.f);
    } else {
      const F raised = Expm1(2 * Abs(Clamp(x, -20, 20)));
      return F(U(raised / (raised + 2)) | SignOf(x));
    }
  }

  static OW_FN F Erf(F x) {
    if constexpr (kIsFloat) {
      x = Clamp(x, -4.2f, 4.2f);  // likewise
      const F z = x * x;
      const F p =
          1.12837917f + z * (0.190246707f +
                             z * (0.0527192858f +
                                  z * (0.003756322f + z * (0.000284240776f + z * 2.04568069e-6f))));
      const F q =
          1.f +
          z * (0.501934682f +
               z * (0.11403536f + z * (0.0149512283f + z * (0.00115946093f + z * 3.80124647e-5f))));
      return Clamp(x * (p / q), -1.f, 1.f);
    } else {
      const F size = Abs(Clamp(x, -6, 6));
      const F small =
          Polynomial(size * size, 0.12837916709551256, -0.3761263890318355, 0.11283791670945248,
                     -0.026866170643275507, 0.005223977607418071, -0.0008548325989456212,
                     0.00012055295313783857, -1.492474454269931e-05, 1.644751628051521e-06,
                     -1.6209165834621603e-07, 1.3722935101556138e-08, -7.801116108672272e-10);
      const F log_of_rest =
          Polynomial(size - 1, -1.8496055099332485, -2.6389675142347255, -0.8431072563621697,
                     -0.041561097967013974, 0.010033824553608645, -0.001977897238045318,
                     0.00023730018653645075, 2.634131803455957e-05, -2.7286465372450315e-05,
                     9.793629631338514e-06, -2.256311220531664e-06, 2.973733110194669e-07,
                     7.809413488553481e-09, -1.3828185832363871e-08, 3.1979596551963435e-09,
                     -3.625459776493437e-10, 1.7399739806131555e-11);
      const F value = size < 1      ? size + size * small
                      : size > 5.93 ? Splat<F>(1.0)
                                    : 1 - Exp(log_of_rest);
      return F(U(value) | SignOf(x));
    }
  }

  // x - n π/2. The parts of π/2 are so short, or the operations so fused, that little is rounded.
  static OW_FN F LessQuarterTurns(F x, F n) {
    if constexpr (!kIsFloat) {
      return (((x - n * 0x1.921fb548p+0) + n * 0x1.de973dc8p-31) + n * 0x1.9d9cceb8p-62) +
             n * 0x1.1fc8f8cbb5bf7p-93;
    } else if constexpr (kHasFma) {
      const F r = Fma(n, Splat<F>(-0x1.921fb6p+0f), x);
      return Fma(n, Splat<F>(0x1.ee59dap-50f), Fma(n, Splat<F>(0x1.777a5cp-25f), r));
    } else {
      using Wide = Vector<double, kLanes>;
      const Wide turns = __builtin_convertvector(n, Wide);
      const Wide r = __builtin_convertvector(x, Wide) - turns * 0x1.921fb548p+0;
      return __builtin_convertvector(r + turns * 0x1.de973dcb3b39ap-31, F);
    }
  }

  // The cosine is the sine of a quarter turn more. A huge angle goes to the C library.
  template <int kCode>
  static OW_DETAIL_CALLED F Sine(F x) {
    constexpr T kLargest = kIsFloat ? 0x1p17 : 0x1p22;
    const F shifted = x * T(0.6366197723675814) + kRounder;
    const F r = LessQuarterTurns(x, shifted - kRounder);
    const F z = r * r;
    F sine;
    F cosine;
    if constexpr (kIsFloat) {
      sine = Polynomial(z, -0.166666666f, 0.00833332874f, -0.000198391304f, 2.71639006e-06f);
      cosine = Polynomial(z, -0.5f, 0.0416666436f, -0.00138872063f, 2.44197616e-05f);
    } else {
      sine = Polynomial(z, -0.16666666666666632, 0.008333333333322307, -0.00019841269829719765,
                        2.7557313660443017e-06, -2.5050753042047514e-08, 1.5896493368970437e-10);
      cosine = -0.5 + z * Polynomial(z, 0.0416666666666666, -0.001388888888887397,
                                     2.4801587289384474e-05, -2.755731432330654e-07,
                                     2.0875719219856904e-09, -1.1359432451746243e-11);
    }
    const U quarters = U(shifted) + (kCode == OW_COS);
    const U is_odd = -(quarters & 1);
    const U size = (is_odd & U(1 + z * cosine)) | (~is_odd & U(r + r * z * sine));
    F value = F(size ^ SignOf(F(quarters << (8 * sizeof(T) - 2))));
    if constexpr (kCode == OW_SIN) value = x == 0 ? x : value;
    if (__builtin_expect(Base::AnyAbove(Abs(x), kLargest), 0))
      return OfHuge<kCode>(x, value, kLargest);
    return value;
  }

  template <int kCode>
  static OW_DETAIL_CALLED F OfHuge(F x, F value, T largest) {
    for (int i = 0; i < kLanes; ++i) {
      if (x[i] > largest || x[i] < -largest) value[i] = Scalar<kCode>(T(x[i]));
    }
    return value;
  }

  // (2^e (1 + f))^y, in the doubles of floats. It is exact enough for a float.
  static OW_FN F PowerForFloats(F f, F e, F y) {
    const F s = f / (2 + f);
    return Exp2<true>(
        y * (e + s * Polynomial(s * s, 2.885390081790201, 0.9617966732022271, 0.5770836112004148,
                                0.41167115556065476, 0.3407589961960375)));
  }

  // x^y for floats, where x is not negative.
  static OW_FN F PositivePowerOfFloats(F x, F y) {
    using Wide = Vector<double, kLanes>;
    const Split split(x);
    const Wide power = Transcendental<kPowForFloats, double, kLanes>(
        __builtin_convertvector(split.f, Wide),
        __builtin_convertvector(OrSpecialLog(x, split.e), Wide), __builtin_convertvector(y, Wide));
    return __builtin_convertvector(power, F);
  }

  // x^y for doubles, where x is not negative. The error in y log x grows by up to 745 in the
  // result, so the logarithm's first terms are each kept in two parts.
  static OW_FN F PositivePower(F x, F y) {
    Split split(x);
    const F f = split.f;
    const F divisor = 2 + f;
    const F inverse = 1 / divisor;
    const F s = f * inverse;
    const Pair product = Base::Product(s, divisor);
    const F rest_of_s = (((f - product.high) - product.low) - s * (f - (divisor - 2))) * inverse;
    const Pair z = Base::Product(s, s);
    const Pair cube = Base::Product(z.high, s);
    const Pair third = Base::Product(cube.high, Splat<F>(2.0 / 3));
    const F later = Polynomial(z.high, 0.3999999999999998, 0.2857142857144524, 0.22222222217505627,
                               0.18181818874017724, 0.15384556622446915, 0.13336326861665074,
                               0.1167462872532935, 0.11990581168002343);
    const F small = third.low + cube.high * (0x1.5555555555555p-55 + z.high * later) +
                    (cube.low + z.low * s) * (2.0 / 3) +
                    2 * rest_of_s * (1 + z.high * (1 + z.high)) + split.e * kRestOfLn2;
    const Pair first = Base::Sum(split.e * kLn2, 2 * s);
    const Pair second = Base::Sum(first.high, third.high);
    const Pair log = Base::Sum(second.high, first.low + second.low + small);
    const Pair exponent = Base::Product(OrSpecialLog(x, log.high), y);
    return Exp(exponent.high, Abs(exponent.high) < 1000 ? exponent.low + log.low * y : F{});
  }

  static OW_DETAIL_CALLED F Pow(F x, F y) {
    const F size = Abs(x);
    const F ones = Splat<F>(T(1));
    F value;
    if constexpr (kIsFloat) {
      value = PositivePowerOfFloats(size, y);
    } else {
      value = PositivePower(size, y);
    }
    value = size == 1 ? (y == y ? ones : y) : value;
    const F count = Abs(y);
    const F fraction = Base::Fraction(count);
    const F if_odd = F(U(value) | SignOf(x));
    const F if_whole = Base::Fraction(count * T(0.5)) == 0 ? value : if_odd;
    const F if_not_whole = x < 0 ? (size < kInfinity ? Splat<F>(kNan) : value) : value;
    value = fraction == 0 ? if_whole : if_not_whole;
    value = x == 1 ? ones : value;
    return y == 0 ? ones : value;
  }

  // Any function of one operand.
  template <int kCode>
  static OW_FN F Inlined(F x) {
    // clang-format off
    if constexpr (kCode == OW_EXP) return Exp(x);
    else if constexpr (kCode == OW_EXP2) return Exp2(x);
    else if constexpr (kCode == OW_EXPM1) return Expm1(x);
    else if constexpr (kCode == OW_SIGMOID) return Sigmoid(x);
    else if constexpr (kCode == OW_LOG_E) return Log(x);
    else if constexpr (kCode == OW_LOG2) return Log2(x);
    else if constexpr (kCode == OW_LOG1P) return Log1p(x);
    else if constexpr (kCode == OW_TANH) return Tanh(x);
    else if constexpr (kCode == OW_ERF) return Erf(x);
    else return Sine<kCode>(x);
    // clang-format on
  }

  template <int kCode>
  static OW_DETAIL_CALLED F Called(F x) {
    return Inlined<kCode>(x);
  }

 private:
  using typename Base::Pair;
};

template <int kCode, class T, int kLanes, class... Second>
OW_FN Vector<T, kLanes> Transcendental(Vector<T, kLanes> x, Second... y) {
  using V = Vector<T, kLanes>;
  constexpr bool kIsFloat = sizeof(T) == 4;
  if constexpr (sizeof(V) > kVectorBytes) {
    using Half = Vector<T, kLanes / 2>;
    V both;
    OW_UNROLL
    for (size_t at = 0; at < sizeof(V); at += sizeof(Half)) {
      const auto half = [at](const V& of) {
        return LoadBytes<Half>(reinterpret_cast<const char*>(&of) + at);
      };
      StoreBytes(reinterpret_cast<char*>(&both) + at,
                 Transcendental<kCode, T, kLanes / 2>(half(x), half(y)...));
    }
    return both;
  } else if constexpr (kCode == kPowForFloats) {
    return Maths<kLanes, T>::PowerForFloats(x, y...);
  } else if constexpr (kCode == OW_POW) {
    return Maths<kLanes, T>::Pow(x, y...);
  } else if constexpr (kIsFloat || kCode == OW_SIN || kCode == OW_COS) {
    return Maths<kLanes, T>::template Inlined<kCode>(x);
  } else {
    return Maths<kLanes, T>::template Called<kCode>(x);
  }
}

#undef OW_DETAIL_CALLED

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_MATHS_H_
