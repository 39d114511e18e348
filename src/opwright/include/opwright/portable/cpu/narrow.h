// How the floats of 8 and 16 bits get into vectors of float, and out of them.
#ifndef OPWRIGHT_PORTABLE_CPU_NARROW_H_
#define OPWRIGHT_PORTABLE_CPU_NARROW_H_

#include <opwright/portable/cpu/vector.h>

namespace ow::detail {

// SmallFormat's Decode and Encode, for vectors.
template <class Format, int kLanes>
struct InVectors {
  using Floats = Vector<float, kLanes>;
  using Words = Vector<int32_t, kLanes>;
  using Unsigned = Vector<uint32_t, kLanes>;

  static OW_FN Floats Decode(Unsigned bits) {
    const Words magnitude = Words(bits) & Format::kAllOnes;
    const Words shifted = magnitude << Format::kDropped;
    const Words subnormal =
        Words(Floats(shifted + Format::kSmallestNormal) - BitCast<float>(Format::kSmallestNormal));
    const Words finite = shifted < (1 << 23) ? subnormal : shifted + Format::kRebias;
    const Words value = magnitude >= Format::kOverflow ? shifted | 0x7f800000 : finite;
    return Floats(Unsigned(value) | bits >> Format::kSign << 31);
  }

  static OW_FN Unsigned Encode(Floats values) {
    constexpr int kDropped = Format::kDropped;
    constexpr int32_t kAnchor = Format::kSmallestNormal + (kDropped << 23);
    const Words magnitude = Words(values) & 0x7fffffff;
    const Words subnormal = Words(Floats(magnitude) + BitCast<float>(kAnchor)) - kAnchor;
    const Words half = (1 << (kDropped - 1)) - 1 - Format::kRebias + (magnitude >> kDropped & 1);
    const Words rounded =
        magnitude < Format::kSmallestNormal ? subnormal : (magnitude + half) >> kDropped;
    const Words bounded = rounded < Format::kLargest ? rounded : Splat<Words>(Format::kLargest);
    const Words size = magnitude > 0x7f800000 ? Splat<Words>(Format::kAllOnes) : bounded;
    return Unsigned(size) | (Unsigned(values) >> (31 - Format::kSign) & 1u << Format::kSign);
  }
};

// Instructions are written out where the compiler's own choice is poor. <immintrin.h> would take
// longer to compile than the rest of a kernel.
template <int kLanes>
struct Halves {
  using Floats = Vector<float, kLanes>;
  using Words = Vector<int32_t, kLanes>;
  using Unsigned = Vector<uint32_t, kLanes>;
  using Shorts = Vector<uint16_t, kLanes>;
  struct Memory {
    char bytes[2 * kLanes];
  };
  // This completes the type. Otherwise gcc takes an asm to read none of it, and drops stores.
  static_assert(sizeof(Memory) == 2 * kLanes);

  // The instructions take registers, since gcc does not merge two that read the same memory.
  static OW_FN Unsigned Widen(const void* from) {
#if OW_X86_LEVEL >= 3
    if constexpr (kLanes >= 8) {
      Unsigned words;
      asm("vpmovzxwd %1, %0" : "=v"(words) : "v"(LoadBytes<Shorts>(from)));
      return words;
    }
#endif
    return __builtin_convertvector(LoadBytes<Shorts>(from), Unsigned);
  }

  static OW_FN void Pack(void* to, Unsigned words, bool streamed) {
#if OW_X86_LEVEL == 3
    if constexpr (kLanes == 8) {
      Shorts shorts;
      asm("vextracti128 $1, %1, %0; vpackusdw %0, %x1, %0" : "=&x"(shorts) : "x"(words));
      return StoreBytes(to, shorts, streamed);
    }
#endif
    StoreBytes(to, __builtin_convertvector(words, Shorts), streamed);
  }

#if OW_X86_LEVEL == 3
  using Bytes = Vector<int8_t, 32>;
#endif

  static OW_FN Floats Load(const bfloat16* from) {
#if OW_X86_LEVEL == 3
    if constexpr (kLanes == 8) {  // one shuffle widens and shifts
      constexpr Bytes kOrder = {-1, -1, 0, 1, -1, -1, 2,  3,  -1, -1, 4,  5,  -1, -1, 6,  7,
                                -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15};
      const auto half = LoadBytes<Vector<long long, 2>>(from);
#ifdef __clang__
      const Bytes both = Bytes(__builtin_shufflevector(half, half, 0, 1, 0, 1));
#else
      const Bytes both = Bytes(__builtin_ia32_vbroadcastsi256(half));
#endif
      return Floats(__builtin_ia32_pshufb256(Vector<char, 32>(both), Vector<char, 32>(kOrder)));
    }
#elif OW_X86_LEVEL == 4
    if constexpr (kLanes == 16) {
      constexpr Words kOrder = {0 << 16,  1 << 16,  2 << 16,  3 << 16, 4 << 16,  5 << 16,
                                6 << 16,  7 << 16,  8 << 16,  9 << 16, 10 << 16, 11 << 16,
                                12 << 16, 13 << 16, 14 << 16, 15 << 16};
      Floats values;
      asm("vpermw %g1, %2, %0%{%3%}%{z%}"
          : "=v"(values)
          : "v"(LoadBytes<Shorts>(from)), "v"(kOrder), "Yk"(0xaaaaaaaau));
      return values;
    }
#endif
    return Floats(Widen(from) << 16);
  }

  static OW_FN void Store(bfloat16* to, Floats values, bool streamed) {
#if OW_X86_LEVEL == 4
    // Not every such CPU has this instruction, and it would flush a denormal to zero.
    if constexpr (kLanes >= 8)
      if (__builtin_expect(__builtin_cpu_supports("avx512bf16") != 0, 1)) {
        bool has_no_denormal;
        uint16_t denormals;
        asm("vfpclassps $32, %2, %1; kortestw %1, %1"
            : "=@ccz"(has_no_denormal), "=k"(denormals)
            : "v"(values));
        if (__builtin_expect(has_no_denormal, 1)) {
          Shorts shorts;
          asm volatile("vcvtneps2bf16 %1, %0" : "=v"(shorts) : "v"(values));
          return StoreBytes(to, shorts, streamed);
        }
      }
#endif
    const Unsigned bits = Unsigned(values);
    Unsigned rounded = bits + 0x7fff + (bits >> 16 & 1);
    rounded |= Unsigned(values != values);  // rounding could turn a NaN into a number
#if OW_X86_LEVEL == 3
    if constexpr (kLanes == 8) {
      constexpr Bytes kOrder = {2,  3,  6,  7,  10, 11, 14, 15, -1, -1, -1, -1, -1, -1, -1, -1,
                                -1, -1, -1, -1, -1, -1, -1, -1, 2,  3,  6,  7,  10, 11, 14, 15};
      Unsigned apart;
      Shorts shorts;
      asm("vpshufb %2, %1, %0" : "=x"(apart) : "x"(rounded), "xm"(kOrder));
      asm("vextracti128 $1, %1, %0; vpor %0, %x1, %0" : "=&x"(shorts) : "x"(apart));
      return StoreBytes(to, shorts, streamed);
    }
#endif
    Pack(to, rounded >> 16, streamed);
  }

  static OW_FN Floats Load(const float16* from) {
    Floats values;
#if OW_X86_LEVEL >= 3
    if constexpr (kLanes >= 8) {
      asm("vcvtph2ps %1, %0" : "=v"(values) : "v"(LoadBytes<Shorts>(from)));
    } else {
      asm("vcvtph2ps %1, %0" : "=v"(values) : "m"(*reinterpret_cast<const Memory*>(from)));
    }
#else
#ifdef __aarch64__
    if constexpr (kLanes == 4) {
      asm("fcvtl %0.4s, %1.4h" : "=w"(values) : "w"(LoadBytes<Shorts>(from)));
      return values;
    }
#endif
    values = InVectors<HalfFormat, kLanes>::Decode(Widen(from));
#endif
    return values;
  }

  static OW_FN void Store(float16* to, Floats values, [[maybe_unused]] bool streamed) {
#if OW_X86_LEVEL >= 3
    if constexpr (kLanes >= 8) {
      Shorts shorts;
      asm("vcvtps2ph $0, %1, %0" : "=v"(shorts) : "v"(values));
      StoreBytes(to, shorts, streamed);
    } else {
      asm("vcvtps2ph $0, %1, %0" : "=m"(*reinterpret_cast<Memory*>(to)) : "v"(values));
    }
#else
#ifdef __aarch64__
    if constexpr (kLanes == 4) {
      Shorts shorts;
      asm("fcvtn %0.4h, %1.4s" : "=w"(shorts) : "w"(values));
      return StoreBytes(to, shorts);
    }
#endif
    Pack(to, InVectors<HalfFormat, kLanes>::Encode(values), streamed);
#endif
  }
};

// Most 8-bit floats go one at a time.
template <class To, class From>
__attribute__((noinline)) void ConvertEach(To* to, const From* from, int count) {
  for (int i = 0; i < count; ++i) to[i] = To(from[i]);
}

// The two usual ones do not.
template <class T, int kLanes>
struct Eighths {
  static constexpr bool kHasVectorCode = false;
};
template <int kExponent, int kFraction, bool kInfinity, int kLanes>
struct Eighths<Narrow<SmallFormat<uint8_t, kExponent, kFraction, kInfinity>>, kLanes> {
  static constexpr bool kHasVectorCode = true;
  using Code = InVectors<SmallFormat<uint8_t, kExponent, kFraction, kInfinity>, kLanes>;
  using Bytes = Vector<uint8_t, kLanes>;
  using Shorts = Vector<uint16_t, kLanes>;

  // gcc converts in one instruction only between neighbouring widths.
  static OW_FN auto Load(const void* from) {
    const Shorts shorts = __builtin_convertvector(LoadBytes<Bytes>(from), Shorts);
    return Code::Decode(__builtin_convertvector(shorts, typename Code::Unsigned));
  }
  static OW_FN void Store(void* to, typename Code::Floats values) {
    const auto words = Code::Encode(values);
#if OW_X86_LEVEL == 4
    if constexpr (kLanes == 16) {
      Bytes bytes;
      asm("vpmovdb %1, %0" : "=v"(bytes) : "v"(words));
      return StoreBytes(to, bytes);
    }
#endif
    StoreBytes(to, __builtin_convertvector(__builtin_convertvector(words, Shorts), Bytes));
  }
};

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_NARROW_H_
