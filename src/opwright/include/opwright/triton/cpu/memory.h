// Loads, stores and atomics. S is the type of an element in memory.
#ifndef OPWRIGHT_TRITON_CPU_MEMORY_H_
#define OPWRIGHT_TRITON_CPU_MEMORY_H_

#include <opwright/portable/cpu/narrow.h>
#include <opwright/triton/cpu/arithmetic.h>

namespace ow::triton {

// What an element is computed in.
template <class S>
using Held = std::conditional_t<std::is_integral_v<S>, detail::IntegerLike<S>,
                                std::conditional_t<sizeof(S) == 8, double, float>>;

template <class S, int kLanes>
inline constexpr bool kIsHalves = !std::is_arithmetic_v<S> && sizeof(S) == 2 && kLanes >= 4;

template <int kLanes, class S>
OW_FN Lanes<Held<S>, kLanes> Read(const S* from) {
  if constexpr (std::is_arithmetic_v<S>) {
    return Convert<Held<S>>(detail::LoadBytes<Lanes<S, kLanes>>(from));
  } else if constexpr (kIsHalves<S, kLanes>) {
    return detail::Halves<kLanes>::Load(from);
  } else {
    return Generate<kLanes>([&](int i) { return float(from[i]); });
  }
}

template <class S, class V>
OW_FN void Write(S* to, V v) {
  constexpr int kLanes = kLanesOf<V>;
  if constexpr (std::is_arithmetic_v<S>) {
    const Lanes<S, kLanes> stored = Convert<S>(v);
    __builtin_memcpy(to, &stored, sizeof stored);
  } else if constexpr (kIsHalves<S, kLanes>) {
    detail::Halves<kLanes>::Store(to, v, false);
  } else {
    for (int i = 0; i < kLanes; ++i) to[i] = S(Lane(v, i));
  }
}

// The bits of a From, as a To.
template <class To, class From, class V>
OW_FN auto Reinterpreted(V v) {
  From stored[kLanesOf<V>];
  To copy[kLanesOf<V>];
  Write(stored, v);
  __builtin_memcpy(static_cast<void*>(copy), stored, sizeof copy);
  return Read<kLanesOf<V>>(copy);
}

// A float, rounded to a narrower one.
template <class S, class V>
OW_FN V Rounded(V v) {
  if constexpr (std::is_same_v<S, bfloat16>) {
    const auto bits = Bits<uint32_t>(v);
    return v != v ? v : Bits<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
  } else {
    // Triton's conversions to 8 bits never give an infinity.
    if constexpr (sizeof(S) == 1)
      v = Smaller(Larger(v, Splat<kLanesOf<V>>(-57344.f)), Splat<kLanesOf<V>>(57344.f));
    return Reinterpreted<S, S>(v);
  }
}

// The addresses of the lanes are `first`, `first + step` and so on.
struct Evenly {
  int64_t first;
  int64_t step;

  OW_FN bool AreInSteps(int64_t bytes) const { return step == bytes; }
  OW_FN int64_t operator[](int i) const { return first + step * i; }
};

// They are `base + scale * indices`.
template <class V>
struct Indexed {
  int64_t base;
  int64_t scale;
  V indices;

  OW_FN bool AreInSteps(int64_t bytes) const {
    const V from_first = indices - Lane(indices, 0);
    const V wanted = Convert<ElementOf<V>>(Iota<kLanesOf<V>>());
    return scale == bytes && TrueLanes(Mask(from_first == wanted)) == kAllLanes<kLanesOf<V>>;
  }
  OW_FN int64_t operator[](int i) const { return base + scale * Lane(indices, i); }
};
template <class V>
Indexed(int64_t, int64_t, V) -> Indexed<V>;

// Asks for the row that will be loaded a few rows on, if rows go on being as far apart. A prefetch
// never faults, so a wrong guess costs only time.
class RowPrefetcher {
 public:
  OW_FN void StartRow(uint64_t address) {
    ahead_ = address + kRowsAhead * (address - row_);
    row_ = address;
  }
  OW_FN void Prefetch(uint64_t offset) const {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead_ + offset));
  }

 private:
  static constexpr uint64_t kRowsAhead = 4;
  uint64_t row_ = 0;
  uint64_t ahead_ = 0;
};

// A masked load or store must not touch the other lanes' memory, so that a sanitizer or a guard
// page sees exactly what a GPU would read.
template <class S, class V, class Addresses>
__attribute__((noinline)) V LoadSome(Addresses addresses, unsigned lanes, V other) {
  Held<S> values[kLanesOf<V>];
  Write(values, other);
  for (; lanes; lanes &= lanes - 1) {
    const int i = __builtin_ctz(lanes);
    values[i] = Read<1>(reinterpret_cast<const S*>(addresses[i]));
  }
  return Read<kLanesOf<V>>(values);
}

template <class S, class V, class Addresses>
OW_FN V Load(Addresses addresses, unsigned lanes, V other) {
  constexpr int kLanes = kLanesOf<V>;
  const bool is_whole = lanes == kAllLanes<kLanes>;
  if (__builtin_expect(is_whole && (kLanes == 1 || addresses.AreInSteps(sizeof(S))), true))
    return Read<kLanes>(reinterpret_cast<const S*>(addresses[0]));
  return kLanes > 1 && lanes ? LoadSome<S>(addresses, lanes, other) : other;
}

template <class S, class V, class Addresses>
__attribute__((noinline)) void StoreSome(Addresses addresses, unsigned lanes, V values) {
  for (; lanes; lanes &= lanes - 1) {
    const int i = __builtin_ctz(lanes);
    Write(reinterpret_cast<S*>(addresses[i]), Lane(values, i));
  }
}

template <class S, class V, class Addresses>
OW_FN void Store(Addresses addresses, unsigned lanes, V values) {
  constexpr int kLanes = kLanesOf<V>;
  const bool is_whole = lanes == kAllLanes<kLanes>;
  if (__builtin_expect(is_whole && (kLanes == 1 || addresses.AreInSteps(sizeof(S))), true)) {
    Write(reinterpret_cast<S*>(addresses[0]), values);
  } else if (kLanes > 1 && lanes) {
    StoreSome<S>(addresses, lanes, values);
  }
}

// Replaces an element with fn of it, and returns what it was.
template <class S, class Fn>
Held<S> Atomically(int64_t address, Fn fn) {
  using Word = std::conditional_t<sizeof(S) == 2, uint16_t,
                                  std::conditional_t<sizeof(S) == 4, uint32_t, uint64_t>>;
  Word* const word = reinterpret_cast<Word*>(address);
  Word seen = __atomic_load_n(word, __ATOMIC_RELAXED);
  for (;;) {
    const S stored = detail::BitCast<S>(seen);
    const Held<S> before = Read<1>(&stored);
    S after;
    Write(&after, fn(before));
    if (__atomic_compare_exchange_n(word, &seen, detail::BitCast<Word>(after), true,
                                    __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
      return before;
  }
}

}  // namespace ow::triton

#endif  // OPWRIGHT_TRITON_CPU_MEMORY_H_
