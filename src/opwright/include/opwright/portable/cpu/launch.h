// The CPU back end: the inner loops, which are compiled for each functor.
#ifndef OPWRIGHT_PORTABLE_CPU_LAUNCH_H_
#define OPWRIGHT_PORTABLE_CPU_LAUNCH_H_

#include <opwright/portable/cpu/loops.h>
#include <opwright/portable/cpu/simd.h>
#include <opwright/portable/plan.h>

namespace ow::detail {

// One vector of each operand.
template <class B, int kOperands>
struct CpuPlace {
  using Backend = B;

  OW_FN explicit CpuPlace(char* const* pointers) {
    for (int i = 0; i < kOperands; ++i) data[i] = pointers[i];
  }

  template <class T, int, int kOperand>
  OW_FN auto Read() const {
    return B::Load(reinterpret_cast<const T*>(data[kOperand]) + at);
  }

  template <class T, int kOperand, class V>
  OW_FN void Write(const V& value) const {
    if (per_row >> kOperand & 1) return;
    B::Store(reinterpret_cast<T*>(data[kOperand]) + at, value.raw);
  }

  char* data[kOperands];  // a copy, which no store can be thought to change
  int64_t at = 0;
  unsigned per_row = 0;  // the outputs to leave alone
};

template <class B>
struct CpuRow {
  using Backend = B;
  static constexpr int kLanes = B::kLanes;

  template <class T>
  struct Leaf : RowOf<Leaf<T>, Loaded<T>, CpuRow> {
    OW_DETAIL_BOUND_ONCE
    OW_FN auto At(int64_t at) const { return B::Load(data + at); }
    const T* data;
  };

  template <class T, int kRole, int kOperand>
  OW_FN auto Read() {
    const T* const from = reinterpret_cast<const T*>(data[kOperand]);
    if constexpr (kRole == OW_ROLE_PER_ROW) {
      return As<Loaded<T>, B>(Loaded<T>(*from));
    } else {
      return Leaf<T>{{{}, this}, from};
    }
  }

  template <class T, int kOperand, class V>
  OW_FN void Write([[maybe_unused]] const V& value) const {
    if constexpr (!kIsRow<V>) *reinterpret_cast<T*>(data[kOperand]) = T(value.raw[0]);
  }

  template <class A>
  OW_FN auto Keep(const A& row) {
    using T = typename A::Element;
    T* const kept = static_cast<T*>(spare.Take(size_t(length + kMostLanes) * sizeof(T)));
    for (int64_t at = 0, end = length; at < end; at += kLanes) B::Store(kept + at, row.At(at).raw);
    return Leaf<T>{{{}, this}, kept};
  }

  // Several vectors take turns, so that no step waits for the one before. Sums move to double every
  // few thousand elements, so their error does not grow with the row.
  template <int kCode, class A>
  OW_FN auto Reduce(const A& row) {
    using T = typename A::Element;
    using V = typename B::template Raw<T>;
    constexpr int kFold = kFoldOfRow<kCode>;
    constexpr int64_t kStep = 4 * kLanes, kBlock = 128 * kStep;
    const V neutral = B::Constant(Neutral<kFold, T>());
    Wide<T> total = Neutral<kFold, T>();
    decltype(neutral != neutral) unordered{};
    const auto fold = [&](V into, V next) __attribute__((always_inline)) {
      if constexpr (kFold == OW_ADD) {
        return B::template Apply<OW_ADD, T>(into, next);
      } else {
        unordered |= next != next;
        return (kFold == OW_MAXIMUM ? into > next : into < next) ? into : next;
      }
    };
    for (int64_t at = 0; at < length;) {
      const int64_t end = length - at > kBlock ? at + kBlock : length;
      V a = neutral, b = neutral, c = neutral, d = neutral;
      for (; at + kStep <= end; at += kStep) {
        a = fold(a, row.At(at).raw);
        b = fold(b, row.At(at + kLanes).raw);
        c = fold(c, row.At(at + 2 * kLanes).raw);
        d = fold(d, row.At(at + 3 * kLanes).raw);
      }
      for (; at < end; at += kLanes) {
        using Bits = typename B::template Raw<IntegerLike<T>>;
        const Bits inside = LoadBytes<Bits>(kCount<IntegerLike<T>>) < IntegerLike<T>(end - at);
        a = fold(a, inside ? row.At(at).raw : neutral);
      }
      T lanes[kLanes];
      StoreBytes(lanes, fold(fold(a, b), fold(c, d)));
      OW_UNROLL
      for (int half = kLanes / 2; half > 0; half /= 2) {
        OW_UNROLL
        for (int i = 0; i < half; ++i) lanes[i] = Scalar<kFold>(lanes[i], lanes[i + half]);
      }
      total = Scalar<kFold, Wide<T>>(total, lanes[0]);
    }
    if constexpr (kFold != OW_ADD && std::is_floating_point_v<T>) {
      for (int i = 0; i < kLanes; ++i) total = unordered[i] ? __builtin_nan("") : total;
    }
    return As<T, B>(total);
  }

  template <class I>
  static constexpr I kCount[kMostLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

  char* const* data;
  int64_t length;
  Spare& spare;
};

template <int kKind, class Step>
void RunBody(const void* closure, char* const* data, int64_t length,
             [[maybe_unused]] Spare& spare) {
  using B = Simd<typename Step::Real>;
  const Step step = *static_cast<const Step*>(closure);
  CpuPlace<B, Step::kOperands> place(data);
  if constexpr (kKind == OW_ROWS) {
    CpuRow<B> row{data, length, spare};
    const auto results = step.Call(row);
    place.per_row = Step::template kPerRowOutputs<kKind>;
    if constexpr (Step::template kPerRowOutputs<kKind> != (1u << Step::kOutputs) - 1) {
#pragma GCC unroll 2
      for (; place.at < length; place.at += B::kLanes)
        Step::Write(place, Step::At(results, place.at));
    }
    Step::Write(row, results);
  } else {
    for (; place.at < length; place.at += B::kLanes) {
      if constexpr (kKind == OW_MAP) {
        Step::Write(place, step.Call(place));
      } else {
        using T = Summand<Step>;
        place.template Write<T, 0>(As<T, B>(Get<0>(step.Call(place))));
      }
    }
  }
}

template <int kKind, class Step>
void Launch(Context& ctx, const OwProgram& program, const Step& step) {
  if constexpr (kKind == OW_MAP) {
    RunMap(ctx, program, &RunBody<kKind, Step>, &step);
  } else if constexpr (kKind == OW_ROWS) {
    RunRows(ctx, program, &RunBody<kKind, Step>, &step);
  } else {
    RunReduction(ctx, program, &RunBody<OW_SUM_TO, Step>, &step, kTypeOf<Summand<Step>>);
  }
}

template <class, class>
void Gather(Context& ctx, const OwProgram& program) {
  RunGather(ctx, program);
}
template <class, class, class>
void ScatterAdd(Context& ctx, const OwProgram& program) {
  RunScatterAdd(ctx, program);
}
template <class, class>
void Cumsum(Context& ctx, const OwProgram& program) {
  RunCumsum(ctx, program);
}
template <class, class>
void TopK(Context& ctx, const OwProgram& program) {
  RunTopK(ctx, program);
}

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_LAUNCH_H_
