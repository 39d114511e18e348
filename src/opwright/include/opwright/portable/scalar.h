// The operations on plain numbers, which GPUs use for every lane and CPUs where there is no better.
#ifndef OPWRIGHT_PORTABLE_SCALAR_H_
#define OPWRIGHT_PORTABLE_SCALAR_H_

#include <opwright/portable/value.h>

#if defined(__CUDACC__) || defined(__HIP__)
#define OW_DETAIL_MATHS(name) ::name
#else
#define OW_DETAIL_MATHS(name) __builtin_##name  // <cmath> would double the time to compile
#endif

// Under --use_fast_math, nvcc puts rough functions in place of these, but not where they are called
// by their names in libdevice.
#if defined(__NVCC__) && defined(__CUDA_ARCH__)
extern "C" {
__device__ float __nv_expf(float);
__device__ float __nv_logf(float);
__device__ float __nv_log2f(float);
__device__ float __nv_tanhf(float);
__device__ float __nv_sinf(float);
__device__ float __nv_cosf(float);
__device__ float __nv_powf(float, float);
}
#define OW_DETAIL_NOT_ROUGH(name) ::__nv_##name
#else
#define OW_DETAIL_NOT_ROUGH(name) OW_DETAIL_MATHS(name)
#endif

namespace ow::detail {

// The first word of Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy
// as 1, 2, 3", 2011). U is uint32_t, or a vector of them.
template <class U>
OW_FN U Threefry(U key0, U key1, U x0, U x1) {
  U key2 = key0 ^ key1 ^ 0x1BD11BDAu;
  x0 += key0;
  x1 += key1;
  OW_UNROLL
  for (uint32_t group = 1; group <= 5; ++group) {
    OW_UNROLL
    for (int round = 0; round < 4; ++round) {
      const int by = (group % 2 ? 0x061a0f0d : 0x18101d11) >> 8 * round & 31;
      x0 += x1;
      x1 = (x1 << by | x1 >> (32 - by)) ^ x0;
    }
    const U first = key0;
    key0 = key1;
    key1 = key2;
    key2 = first;
    x0 += key0;
    x1 += key1 + group;
  }
  return x0;
}

// What a reduction starts from.
template <int kCode, class T>
OW_FN T Neutral() {
  if constexpr (kCode == OW_ADD) {
    return 0;
  } else if constexpr (std::is_floating_point_v<T>) {
    return T(kCode == OW_MINIMUM ? __builtin_huge_val() : -__builtin_huge_val());
  } else {
    constexpr T kMost = T(~std::make_unsigned_t<T>(0) >> 1);
    return kCode == OW_MINIMUM ? kMost : -kMost - 1;
  }
}

// The operation that a row's reduction, or a whole tensor's, is made of.
template <int kCode>
inline constexpr int kFoldOfRow = kCode == OW_ROW_SUM   ? OW_ADD
                                  : kCode == OW_ROW_MAX ? OW_MAXIMUM
                                                        : OW_MINIMUM;
template <int kKind>
inline constexpr int kFoldOfKind = kKind == OW_SUM_TO   ? OW_ADD
                                   : kKind == OW_MAX_TO ? OW_MAXIMUM
                                                        : OW_MINIMUM;

// Integers wrap around, and division by zero gives zero: spare lanes must not trap.
template <int kCode, class T>
OW_FN auto Scalar(T a, T b) {
  using U = typename std::conditional_t<std::is_integral_v<T> && sizeof(T) >= 4,
                                        std::make_unsigned<T>, std::common_type<T>>::type;
  [[maybe_unused]] constexpr int kBits = 8 * sizeof(T);
  // clang-format off
  if constexpr (kCode == OW_ADD) return T(U(a) + U(b));
  else if constexpr (kCode == OW_SUBTRACT) return T(U(a) - U(b));
  else if constexpr (kCode == OW_MULTIPLY) return T(U(a) * U(b));
  else if constexpr (kCode == OW_DIVIDE) return a / b;
  else if constexpr (kCode == OW_MINIMUM) return a < b || a != a ? a : b;
  else if constexpr (kCode == OW_MAXIMUM) return a > b || a != a ? a : b;
  else if constexpr (kCode == OW_POW && sizeof(T) == 4) return OW_DETAIL_NOT_ROUGH(powf)(a, b);
  else if constexpr (kCode == OW_POW) return OW_DETAIL_MATHS(pow)(a, b);
  else if constexpr (kCode == OW_FLOOR_DIVIDE) return T(b == 0 ? 0 : b == -1 ? T(0 - U(a)) : a / b - (a % b != 0 && (a < 0) != (b < 0)));
  else if constexpr (kCode == OW_MODULO) return T(b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0));
  else if constexpr (kCode == OW_AND) return T(a & b);
  else if constexpr (kCode == OW_OR) return T(a | b);
  else if constexpr (kCode == OW_XOR) return T(a ^ b);
  else if constexpr (kCode == OW_SHIFT_LEFT) return T(U(a) << (b & (kBits - 1)));
  else if constexpr (kCode == OW_SHIFT_RIGHT) return T(a >> (b & (kBits - 1)));
  else if constexpr (kCode == OW_EQUAL) return a == b;
  else if constexpr (kCode == OW_LESS) return a < b;
  else if constexpr (kCode == OW_LESS_EQUAL) return a <= b;
  else return int32_t(Threefry(uint32_t(a), uint32_t(a >> 32), uint32_t(b), uint32_t(b >> 32)));
  // clang-format on
}

template <int kCode, class T>
OW_FN T Scalar(T a, T b, T c) {
  static_assert(kCode == OW_FMA);
  if constexpr (sizeof(T) == 4) {
    return OW_DETAIL_MATHS(fmaf)(a, b, c);
  } else {
    return OW_DETAIL_MATHS(fma)(a, b, c);
  }
}

// The narrow float that an instruction rounds to, or void.
template <int kCode>
using RoundedTo = std::conditional_t<
    kCode == OW_AS_FLOAT16, float16,
    std::conditional_t<
        kCode == OW_AS_BFLOAT16, bfloat16,
        std::conditional_t<kCode == OW_AS_FLOAT8_E4M3FN, float8_e4m3fn,
                           std::conditional_t<kCode == OW_AS_FLOAT8_E5M2, float8_e5m2, void>>>>;

template <int kCode, class T>
OW_FN T Scalar(T a) {
  // clang-format off
#define OW_DETAIL_CASES(code, for_float, for_double)                       \
  else if constexpr (kCode == code && sizeof(T) == 4) return for_float(a); \
  else if constexpr (kCode == code) return for_double(a);
#define OW_DETAIL_CASE(code, name) OW_DETAIL_CASES(code, OW_DETAIL_MATHS(name##f), OW_DETAIL_MATHS(name))
#define OW_DETAIL_CASE_NOT_ROUGH(code, name) OW_DETAIL_CASES(code, OW_DETAIL_NOT_ROUGH(name##f), OW_DETAIL_MATHS(name))
  if constexpr (std::is_same_v<T, bool>) return !a;
  else if constexpr (kCode == OW_NOT) return ~a;
  else if constexpr (std::is_integral_v<T>) return kCode == OW_ABS && a >= 0 ? a : Scalar<OW_SUBTRACT>(T(0), a);
  else if constexpr (kCode == OW_NEGATE) return -a;
  else if constexpr (!std::is_void_v<RoundedTo<kCode>>) return float(RoundedTo<kCode>(a));
  else if constexpr (kCode == OW_SIGMOID) return 1 / (1 + Scalar<OW_EXP>(-a));
  OW_DETAIL_CASE(OW_ABS, fabs) OW_DETAIL_CASE(OW_FLOOR, floor) OW_DETAIL_CASE(OW_CEIL, ceil)
  OW_DETAIL_CASE(OW_ROUND, rint) OW_DETAIL_CASE(OW_SQRT, sqrt) OW_DETAIL_CASE(OW_ERF, erf)
  OW_DETAIL_CASE(OW_EXPM1, expm1) OW_DETAIL_CASE(OW_LOG1P, log1p)
  OW_DETAIL_CASE_NOT_ROUGH(OW_EXP, exp) OW_DETAIL_CASE_NOT_ROUGH(OW_LOG_E, log)
  OW_DETAIL_CASE_NOT_ROUGH(OW_SIN, sin) OW_DETAIL_CASE_NOT_ROUGH(OW_COS, cos)
  OW_DETAIL_CASE_NOT_ROUGH(OW_TANH, tanh) OW_DETAIL_CASE_NOT_ROUGH(OW_LOG2, log2)
  OW_DETAIL_CASE(OW_EXP2, exp2)
#if defined(__CUDACC__) || defined(__HIP__)
#if OW_DEVICE_CODE
  OW_DETAIL_CASE(OW_RSQRT, rsqrt)
#endif
#endif
  else return 1 / Scalar<OW_SQRT>(a);
#undef OW_DETAIL_CASE_NOT_ROUGH
#undef OW_DETAIL_CASE
#undef OW_DETAIL_CASES
  // clang-format on
}

// Whether argmax or argmin takes `later` in place of `earlier`. It takes the first NaN.
template <int kCode, class T>
OW_FN bool Beats(T later, T earlier) {
  if (earlier != earlier) return false;
  return later != later || (kCode == OW_ROW_ARGMAX ? later > earlier : later < earlier);
}

// Orders values as top_k does: the least key comes first.
template <class W>
OW_FN int64_t SortKey(W value, bool largest) {
  int64_t key;
  if constexpr (std::is_floating_point_v<W>) {
    const int64_t bits = BitCast<int64_t>(value);
    key = value != value ? INT64_MAX : bits < 0 ? -(bits & INT64_MAX) : bits;
  } else {
    key = value;
  }
  return largest ? ~key : key;
}

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_SCALAR_H_
