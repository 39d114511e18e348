// Vectors at the target's own width, and their loads and stores.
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

// Of a comparison's result.
template <class T, int kLanes>
OW_FN bool AnyLane(Vector<T, kLanes> mask) {
  constexpr size_t kBytes = sizeof mask;
  if constexpr (kBytes == 8) {
    return LoadBytes<uint64_t>(&mask) != 0;
#if OW_X86_LEVEL >= 3
  } else if constexpr (kBytes <= 32) {
    bool is_any;
    asm("vptest %1, %1" : "=@ccnz"(is_any) : "x"(mask));
    return is_any;
#endif
#if OW_X86_LEVEL == 4
  } else if constexpr (kBytes == 64) {
    bool is_any;
    uint16_t lanes;
    asm("vptestmd %2, %2, %1; kortestw %1, %1" : "=@ccnz"(is_any), "=k"(lanes) : "v"(mask));
    return is_any;
#endif
  } else {
    using Half = Vector<T, kLanes / 2>;
    const char* const bytes = reinterpret_cast<const char*>(&mask);
    return AnyLane<T, kLanes / 2>(LoadBytes<Half>(bytes) | LoadBytes<Half>(bytes + kBytes / 2));
  }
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
// are read as copies of the first, so that they meet every condition that it does.
template <class T, int kLanes>
class Tail {
 public:
  OW_FN T* lanes() { return reinterpret_cast<T*>(chunks_); }

  OW_FN void Load(const T* from, int64_t count) {
    const int64_t bytes = count * int64_t(sizeof(T));
    using Bits = BitsOf<T>;
    const Chunk first = Chunk(Splat<Vector<Bits, kChunkBytes / sizeof(T)>>(LoadBytes<Bits>(from)));
    OW_UNROLL
    for (int i = 0; i < kChunks; ++i) chunks_[i] = first;
#if OW_X86_LEVEL == 4
    OW_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      asm("vmovdqu8 %1, %0%{%2%}"
          : "+v"(chunks_[i])
          : "m"(reinterpret_cast<const Memory*>(from)[i]), "Yk"(Mask(bytes - 64 * i)));
    }
#else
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

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_VECTOR_H_
