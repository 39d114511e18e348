// Where one GPU thread reads and writes.
//
// A thread is slow if it waits for each load before it issues the next. So it first fetches all of
// its operands as raw words, which waits for nothing, and only then makes values of them.
#ifndef OPWRIGHT_PORTABLE_SIMT_PLACE_H_
#define OPWRIGHT_PORTABLE_SIMT_PLACE_H_

#include <opwright/portable/simt/thread.h>

namespace ow::detail {

// Packed operands get the lanes that make a 16-byte load of the narrowest tensor, up to 8. Wider
// tensors then take several such loads. Any other operands get one lane.
template <class Step>
inline constexpr int kPackedLanes = Step::kNarrowestElement == 1 ? 8 : 16 / Step::kNarrowestElement;

// Whether each row of the operands from `first` on is one value, or is contiguous and aligned for
// loads of that many lanes.
inline bool IsPacked(const OwProgram& p, int lanes, int first = 0) {
  for (int i = first; i < p.operand_count; ++i) {
    const OwOperand& operand = p.operands[i];
    const int64_t step = operand.strides[p.ndim - 1];
    const int64_t size = operand.dtype.bits / 8;
    if (operand.role != OW_ROLE_TENSOR || step == 0) continue;
    int64_t places = reinterpret_cast<intptr_t>(operand.data);
    for (int axis = 0; axis < p.ndim - 1; ++axis) places |= operand.strides[axis] * size;
    if (step != 1 || places % (size * lanes < 16 ? size * lanes : 16)) return false;
  }
  return true;
}

template <class T, int kLanes>
inline constexpr int kWordsOf = int(sizeof(T)) * kLanes / 4;

// Keeps the compiler from moving work on a word up to its load, or the load down to that work.
OW_FN void Pin([[maybe_unused]] uint32_t& word) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(word));
#endif
}

// nvcc splits a plain store of words that were each computed apart.
template <int kWords>
OW_FN void StoreWords(void* to, const Lanes<uint32_t, kWords>& words) {
#ifdef __CUDA_ARCH__
  if constexpr (kWords % 4 == 0) {
    OW_UNROLL
    for (int i = 0; i < kWords; i += 4) {
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(static_cast<uint32_t*>(to) + i),
                   "r"(words.lane[i]), "r"(words.lane[i + 1]), "r"(words.lane[i + 2]),
                   "r"(words.lane[i + 3])
                   : "memory");
    }
    return;
  }
#endif
  *static_cast<Lanes<uint32_t, kWords>*>(to) = words;
}

// What a thread has loaded of one operand: its lanes, or else the one value of its row. The other
// is zero. The compiler keeps only the registers that the operand's type needs.
template <int kLanes>
struct Fetched {
  uint32_t words[2 * kLanes];
  uint32_t single[2];
};

// One piece of a row: a thread's lanes of each operand.
template <class Step, int kLanes>
struct SimtPlace {
  using Backend = Simt<typename Step::Real, kLanes>;

  template <class T, int kRole, bool kPins>
  OW_FN Fetched<kLanes> Load([[maybe_unused]] int operand) const {
    Fetched<kLanes> fetched{};
    if constexpr (kRole == OW_ROLE_TENSOR) {
      const T* const row =
          static_cast<const T*>(start.space.data[operand]) + start.offsets[operand];
      const int64_t step = start.space.steps[operand];
      BitsOf<T> single = 0;
      if (is_real && (kLanes == 1 || !step))
        single = *reinterpret_cast<const BitsOf<T>*>(kLanes == 1 ? row + column * step : row);
      OW_UNROLL
      for (int i = 0; i < (sizeof(T) == 8 ? 2 : 1); ++i) {
        fetched.single[i] = uint32_t(uint64_t(single) >> 32 * i);
        if (kPins) Pin(fetched.single[i]);
      }
      if constexpr (kLanes > 1) {
        using Words = Lanes<uint32_t, kWordsOf<T, kLanes>>;
        Words all{};
        if (is_real && step) all = *reinterpret_cast<const Words*>(row + column);
        OW_UNROLL
        for (int i = 0; i < kWordsOf<T, kLanes>; ++i) {
          fetched.words[i] = all.lane[i];
          if (kPins) Pin(fetched.words[i]);
        }
      }
    }
    return fetched;
  }

  template <class T, int kRole>
  OW_FN Value<Loaded<T>, Backend> ValueOf([[maybe_unused]] const Fetched<kLanes>& fetched,
                                          [[maybe_unused]] int operand) const {
    Lanes<T, kLanes> all;
    if constexpr (kRole == OW_ROLE_INDEX) {
      OW_UNROLL
      for (int i = 0; i < kLanes; ++i)
        all.lane[i] = start.offsets[operand] + (column + i) * start.space.steps[operand];
    } else if constexpr (kLanes == 1) {
      all.lane[0] = BitCast<T>(BitsOf<T>(uint64_t(fetched.single[1]) << 32 | fetched.single[0]));
    } else {
      constexpr uint32_t kRepeat = sizeof(T) == 1 ? 0x01010101 : sizeof(T) == 2 ? 0x00010001 : 1;
      Lanes<uint32_t, kWordsOf<T, kLanes>> merged;
      OW_UNROLL
      for (int i = 0; i < kWordsOf<T, kLanes>; ++i)
        merged.lane[i] = fetched.words[i] | fetched.single[sizeof(T) == 8 ? i % 2 : 0] * kRepeat;
      all = BitCast<Lanes<T, kLanes>>(merged);
    }
    return {{}, Backend::template Cast<Loaded<T>, T>(all)};
  }

  template <class T, int kOperand, class V>
  OW_FN void Write(const V& value) const {
    if (per_row >> kOperand & 1) return;
    T* const row = static_cast<T*>(start.space.data[kOperand]) + start.offsets[kOperand];
    const Lanes<T, kLanes> all = Backend::template Cast<T, Loaded<T>>(value.raw);
    if constexpr (kLanes == 1) {
      row[column * start.space.steps[kOperand]] = all.lane[0];
    } else {
      StoreWords(row + column, BitCast<Lanes<uint32_t, kWordsOf<T, kLanes>>>(all));
    }
  }

  RowStart<Step::kOperands> start;
  int64_t column;
  bool is_real = true;   // or else it lies past the end of the work, and holds zeros
  int piece = 0;         // among those that the thread holds
  unsigned per_row = 0;  // the outputs to leave alone
};

// A place with all its inputs loaded.
template <class Step, int kLanes>
struct FetchedPlace : SimtPlace<Step, kLanes> {
  OW_FN explicit FetchedPlace(const SimtPlace<Step, kLanes>& place)
      : SimtPlace<Step, kLanes>(place) {
    Step::Fetch(*this);
  }

  template <class T, int kRole, int kOperand>
  OW_FN void Fetch() {
    operands[kOperand] = this->template Load<T, kRole, true>(kOperand);
  }

  template <class T, int kRole, int kOperand>
  OW_FN auto Read() const {
    return this->template ValueOf<T, kRole>(operands[kOperand], kOperand);
  }

  Fetched<kLanes> operands[Step::kOperands];
};

// A few places, which a thread fetches together. `make(i)` gives each.
template <class Step, int kLanes, int kCount>
struct Places {
  template <class Make>
  OW_FN explicit Places(Make make) : Places(make, std::make_index_sequence<kCount>()) {}

  template <class Make, size_t... kPlace>
  OW_FN Places(Make make, std::index_sequence<kPlace...>)
      : at{FetchedPlace<Step, kLanes>(make(int(kPlace)))...} {}

  FetchedPlace<Step, kLanes> at[kCount];
};

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_SIMT_PLACE_H_
