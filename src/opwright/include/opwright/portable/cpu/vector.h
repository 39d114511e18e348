// Vectors at the target's own width, and how each dtype gets into and out of them.
#ifndef OPWRIGHT_PORTABLE_CPU_VECTOR_H_
#define OPWRIGHT_PORTABLE_CPU_VECTOR_H_

#include <opwright/portable/value.h>

namespace ow::detail {

inline constexpr int kVectorBytes = OW_X86_LEVEL == 4 ? 64 : OW_X86_LEVEL == 3 ? 32 : 16;

template <class T, int kLanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(kLanes * sizeof(T))));
};
template <class T, int kLanes>
using Vector = typename VectorOf<T, kLanes>::type;

template <class T>
using IntegerLike = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

template <class T>  // a signed sum must not overflow
using WrappingLike = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                                 std::common_type<T>>::type;

template <class V, class T>
OW_FN V Splat(T value) {
  return value - V{};  // adding zero would lose the sign of -0
}

template <class V>
OW_FN V LoadBytes(const void* from) {
  V vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

// A streamed store goes past the caches. Its address must be a multiple of its size.
template <class V>
OW_FN void StoreBytes(void* to, V vector, [[maybe_unused]] bool streamed = false) {
#ifdef __x86_64__
  if constexpr (sizeof(V) >= 16 && sizeof(V) <= kVectorBytes) {
    using Whole = Vector<float, sizeof(V) / 4>;
    if (streamed) {
#if OW_X86_LEVEL >= 3
      asm("vmovntps %1, %0" : "=m"(*static_cast<Whole*>(to)) : "v"(Whole(vector)));
#else
      asm("movntps %1, %0" : "=m"(*static_cast<Whole*>(to)) : "x"(Whole(vector)));
#endif
      return;
    }
  }
#endif
  __builtin_memcpy(to, &vector, sizeof vector);
}

#if OW_X86_LEVEL != 4
// For at most 64 bytes. Two moves that overlap cover any size between two powers of two.
__attribute__((noinline)) inline void CopyFew(char* to, const char* from, int64_t bytes) noexcept {
  OW_UNROLL
  for (int size = 32; size > 0; size /= 2) {
    if (bytes < size) continue;
    __builtin_memcpy(to, from, size_t(size));
    __builtin_memcpy(to + bytes - size, from + bytes - size, size_t(size));
    return;
  }
}
#endif

// One vector's elements at the end of a row, where only the first `count` have memory. The others
// are read as zeros.
template <class T, int kLanes>
class Tail {
 public:
  OW_FN T* lanes() { return reinterpret_cast<T*>(chunks_); }

  OW_FN void Load(const T* from, int64_t count) {
    const int64_t bytes = count * int64_t(sizeof(T));
#if OW_X86_LEVEL == 4
    OW_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      asm("vmovdqu8 %1, %0%{%2%}%{z%}"
          : "=v"(chunks_[i])
          : "m"(reinterpret_cast<const Memory*>(from)[i]), "Yk"(Mask(bytes - 64 * i)));
    }
#else
    for (Chunk& chunk : chunks_) chunk = Chunk{};
    CopyFew(reinterpret_cast<char*>(chunks_), reinterpret_cast<const char*>(from), bytes);
#endif
  }

  OW_FN void Store(T* to, int64_t count) const {
    const int64_t bytes = count * int64_t(sizeof(T));
#if OW_X86_LEVEL == 4
    OW_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      asm("vmovdqu8 %1, %0%{%2%}"
          : "+m"(reinterpret_cast<Memory*>(to)[i])
          : "v"(chunks_[i]), "Yk"(Mask(bytes - 64 * i)));
    }
#else
    CopyFew(reinterpret_cast<char*>(to), reinterpret_cast<const char*>(chunks_), bytes);
#endif
  }

 private:
  static constexpr int kBytes = kLanes * sizeof(T);
  static constexpr int kChunkBytes = kBytes < 16             ? 16
                                     : kBytes > kVectorBytes ? kVectorBytes
                                                             : kBytes;
  static constexpr int kChunks = (kBytes + kChunkBytes - 1) / kChunkBytes;
  typedef float Chunk __attribute__((vector_size(kChunkBytes), may_alias));
  struct __attribute__((may_alias)) Memory {
    char bytes[kChunkBytes];
  };
  static_assert(sizeof(Memory) == kChunkBytes);  // as in Halves

  static OW_FN uint64_t Mask(int64_t bytes) {
    if constexpr (kChunks > 1) bytes = bytes < 0 ? 0 : bytes;
    uint64_t mask;
    asm("bzhi %2, %1, %0" : "=r"(mask) : "r"(~uint64_t(0)), "r"(bytes) : "cc");
    return mask;
  }

  Chunk chunks_[kChunks];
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
  using Bytes = Vector<char, 32>;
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
      return Floats(__builtin_ia32_pshufb256(both, kOrder));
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

  // Rounding could turn a NaN into a number, unless its lower half is zero.
  template <bool kShortNans>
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
    if constexpr (!kShortNans) rounded |= Unsigned(values != values);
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
    // As SmallFormat::Decode.
    const Words bits = Words(Widen(from));
    const Words magnitude = bits & 0x7fff;
    const Words shifted = magnitude << 13;
    const Words subnormal = Words(Floats(shifted + (113 << 23)) - 0x1p-14f);
    const Words finite = magnitude < 0x400 ? subnormal : shifted + (112 << 23);
    values =
        Floats(finite | ((magnitude >= 0x7c00) & 0x7f800000) | Words(Unsigned(bits) >> 15 << 31));
#endif
    return values;
  }

  template <bool>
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
    // As SmallFormat::Encode.
    const Words magnitude = Words(values) & 0x7fffffff;
    const Words subnormal = Words(Floats(magnitude) + 0.5f) - 0x3f000000;
    const Words normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const Words rounded = magnitude < (113 << 23) ? subnormal : normal;
    const Words bounded = rounded < 0x7c00 ? rounded : Splat<Words>(0x7c00);
    Pack(to, Unsigned(bounded | ((magnitude > 0x7f800000) & 0x7fff)) | Unsigned(values) >> 31 << 15,
         streamed);
#endif
  }
};

// The 8-bit floats go one at a time.
template <class To, class From>
__attribute__((noinline)) void ConvertEach(To* to, const From* from, int count) {
  for (int i = 0; i < count; ++i) to[i] = To(from[i]);
}

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_VECTOR_H_
