// The narrow floating types. Each stores its bits, converts to and from float, and rounds to the
// nearest even. The 16-bit conversions have no branches, so loops over them vectorise.
#ifndef OPWRIGHT_FLOATS_H_
#define OPWRIGHT_FLOATS_H_

#include <opwright/detail/config.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>

namespace ow {
namespace detail {

template <class To, class From>
OW_FN To BitCast(From from) {
  To to;

#ifdef __HIP__
  __builtin_memcpy(&to, &from, sizeof to);
#else
  memcpy(&to, &from, sizeof to);
#endif
  return to;
}

// A format with a sign bit, kExponent bits of exponent and kFraction bits of fraction. Without
// kInfinity its top exponent holds numbers too, only all ones is NaN, and what is too large becomes
// the largest number.
template <class Storage, int kExponent, int kFraction, bool kInfinity>
struct SmallFormat {
  using Bits = Storage;
  static constexpr int kSign = kExponent + kFraction;
  static constexpr int kDropped = 23 - kFraction;
  static constexpr int32_t kRebias = (128 - (1 << (kExponent - 1))) << 23;
  static constexpr int32_t kAllOnes = (1 << kSign) - 1;
  static constexpr int32_t kOverflow = kInfinity ? kAllOnes >> kFraction << kFraction : kAllOnes;
  static constexpr int32_t kLargest = kInfinity ? kOverflow : kOverflow - 1;  // that is no NaN
  static constexpr int32_t kSmallestNormal = kRebias + (1 << 23);             // as a float's bits

  static OW_FN float Decode(Bits bits) {
    const int32_t magnitude = bits & kAllOnes;
    const int32_t shifted = magnitude << kDropped;
    // A subnormal is read as if it had the lowest normal exponent, less that hidden bit.
    const int32_t subnormal = BitCast<int32_t>(BitCast<float>(shifted + kSmallestNormal) -
                                               BitCast<float>(kSmallestNormal));
    const int32_t finite = magnitude < (1 << kFraction) ? subnormal : shifted + kRebias;
    const int32_t value = magnitude >= kOverflow ? shifted | 0x7f800000 : finite;
    return BitCast<float>(uint32_t(value) | uint32_t(bits >> kSign) << 31);
  }

  static OW_FN Bits Encode(float number) {
    const uint32_t bits = BitCast<uint32_t>(number);
    const int32_t magnitude = int32_t(bits & 0x7fffffff);
    // Adding this leaves a subnormal's fraction, rounded by the hardware, in the lowest bits.
    constexpr int32_t kAnchor = kSmallestNormal + (kDropped << 23);
    const int32_t subnormal =
        BitCast<int32_t>(BitCast<float>(magnitude) + BitCast<float>(kAnchor)) - kAnchor;
    const int32_t half = (1 << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1);
    const int32_t normal = (magnitude - kRebias + half) >> kDropped;
    const int32_t rounded = magnitude < kSmallestNormal ? subnormal : normal;
    const int32_t bounded = rounded < kLargest ? rounded : kLargest;
    return Bits(uint32_t(magnitude > 0x7f800000 ? kAllOnes : bounded) | bits >> 31 << kSign);
  }
};

struct HalfFormat : SmallFormat<uint16_t, 5, 10, true> {
#if defined(__CUDA_ARCH__)
  static OW_FN float Decode(Bits bits) {
    float number;
    asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(bits));
    return number;
  }
  static OW_FN Bits Encode(float number) {
    Bits bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number));
    return bits;
  }
#elif defined(__HIP_DEVICE_COMPILE__)
  static OW_FN float Decode(Bits bits) { return BitCast<_Float16>(bits); }
  static OW_FN Bits Encode(float number) { return BitCast<Bits>(_Float16(number)); }
#endif
};

struct BrainFormat {
  using Bits = uint16_t;
  static OW_FN float Decode(Bits bits) { return BitCast<float>(uint32_t(bits) << 16); }
  static OW_FN Bits Encode(float number) {
#if OW_CUDA_ARCH >= 80
    Bits bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(number));
    return bits;
#else
    const uint32_t bits = BitCast<uint32_t>(number);
    const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    const int32_t if_nan = (0x7f800000 - int32_t(bits & 0x7fffffff)) >> 31;  // all ones is a NaN
    return Bits((rounded | uint32_t(if_nan)) >> 16);
#endif
  }
};

// The bits of a float without its sign, in a format whose every exponent holds numbers. The sizes
// that are too large for it go on counting.
template <int kFraction, int kBias>
struct Magnitude {
  static constexpr int kDropped = 23 - kFraction;
  static constexpr int32_t kRebias = (127 - kBias) << 23;
  static constexpr int32_t kSmallestNormal = kRebias + (1 << 23);

  // These two work as SmallFormat's do.
  static OW_FN float Decode(int32_t magnitude) {
    const int32_t shifted = magnitude << kDropped;
    if (magnitude >= 1 << kFraction) return BitCast<float>(shifted + kRebias);
    return BitCast<float>(shifted + kSmallestNormal) - BitCast<float>(kSmallestNormal);
  }

  static OW_FN int32_t Encode(float number) {
    const int32_t size = BitCast<int32_t>(number) & 0x7fffffff;
    constexpr int32_t kAnchor = kSmallestNormal + (kDropped << 23);
    if (size < kSmallestNormal)
      return BitCast<int32_t>(BitCast<float>(size) + BitCast<float>(kAnchor)) - kAnchor;
    const int32_t half = (1 << (kDropped - 1)) - 1 + (size >> kDropped & 1);
    return (size - kRebias + half) >> kDropped;
  }
};

// The "fnuz" formats. The bits of minus zero are their NaN, and what is too large becomes that.
template <int kExponent, int kFraction>
struct UnsignedZeroFormat {
  using Bits = uint8_t;
  using Size = Magnitude<kFraction, 1 << (kExponent - 1)>;
  static constexpr Bits kSign = 0x80;

  static OW_FN float Decode(Bits bits) {
    const uint32_t size = bits == kSign ? 0x7fc00000 : BitCast<uint32_t>(Size::Decode(bits & 0x7f));
    return BitCast<float>(size | uint32_t(bits >> 7) << 31);
  }

  static OW_FN Bits Encode(float number) {
    const int32_t size = Size::Encode(number);
    if (size >= kSign) return kSign;
    return Bits(size == 0 ? 0 : uint32_t(size) | BitCast<uint32_t>(number) >> 31 << 7);
  }
};

// A power of two from 2^-127 to 2^127, or NaN. As in torch, the sign is dropped, zero becomes the
// least value, and a tie rounds up.
struct ExponentFormat {
  using Bits = uint8_t;
  static constexpr uint32_t kHalf = 1 << 22;  // also 2^-127, as a float's bits

  static OW_FN float Decode(Bits bits) {
    const uint32_t power = uint32_t(bits) << 23;
    return BitCast<float>(bits == 0 || bits == 0xff ? power | kHalf : power);
  }

  static OW_FN Bits Encode(float number) {
    const uint32_t size = BitCast<uint32_t>(number) & 0x7fffffff;
    const uint32_t rounded = (size + kHalf) >> 23;
    return Bits(size <= kHalf ? 0 : rounded < 0xff ? rounded : 0xff);
  }
};

template <class Format>
struct Narrow {
  typename Format::Bits bits;

  Narrow() = default;
  template <class N, std::enable_if_t<std::is_arithmetic_v<N>, int> = 0>
  OW_FN Narrow(N number) : bits(Format::Encode(float(number))) {}
  template <class Other>
  OW_FN explicit Narrow(Narrow<Other> number) : Narrow(float(number)) {}
  OW_FN operator float() const { return Format::Decode(bits); }

  OW_FN Narrow& operator+=(float other) { return *this = float(*this) + other; }
  OW_FN Narrow& operator-=(float other) { return *this = float(*this) - other; }
  OW_FN Narrow& operator*=(float other) { return *this = float(*this) * other; }
  OW_FN Narrow& operator/=(float other) { return *this = float(*this) / other; }
};

template <class T>
struct ComputeOf {
  using type = T;
};
template <class Format>
struct ComputeOf<Narrow<Format>> {
  using type = float;
};

}  // namespace detail

using float16 = detail::Narrow<detail::HalfFormat>;
using bfloat16 = detail::Narrow<detail::BrainFormat>;
using float8_e4m3fn = detail::Narrow<detail::SmallFormat<uint8_t, 4, 3, false>>;
using float8_e5m2 = detail::Narrow<detail::SmallFormat<uint8_t, 5, 2, true>>;
using float8_e4m3fnuz = detail::Narrow<detail::UnsignedZeroFormat<4, 3>>;
using float8_e5m2fnuz = detail::Narrow<detail::UnsignedZeroFormat<5, 2>>;
using float8_e8m0fnu = detail::Narrow<detail::ExponentFormat>;

// Two 4-bit floats in a byte, the first in its low half. Each is 0, 0.5, 1, 1.5, 2, 3, 4 or 6, with
// a sign. As in ml_dtypes, what is too large becomes 6, and a NaN becomes a zero.
struct float4_e2m1fn_x2 {
  uint8_t bits;

  float4_e2m1fn_x2() = default;
  OW_FN float4_e2m1fn_x2(float first, float second)
      : bits(uint8_t(Encode(first) | Encode(second) << 4)) {}

  OW_FN float first() const { return Decode(bits & 15); }
  OW_FN float second() const { return Decode(bits >> 4); }

 private:
  using Size = detail::Magnitude<1, 1>;

  static OW_FN float Decode(int32_t half) {
    const uint32_t size = detail::BitCast<uint32_t>(Size::Decode(half & 7));
    return detail::BitCast<float>(size | uint32_t(half >> 3) << 31);
  }

  static OW_FN uint32_t Encode(float number) {
    const uint32_t given = detail::BitCast<uint32_t>(number);
    const uint32_t sign = given >> 31 << 3;
    if ((given & 0x7fffffff) > 0x7f800000) return sign ^ 8;
    const int32_t size = Size::Encode(number);
    return sign | uint32_t(size < 7 ? size : 7);
  }
};

// The type to do T's arithmetic in: float for the narrow floating types, otherwise T.
template <class T>
using Compute = typename detail::ComputeOf<T>::type;

}  // namespace ow

#endif  // OPWRIGHT_FLOATS_H_
