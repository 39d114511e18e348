// The CPU back end: the inner loops, which are compiled for each functor.
#ifndef OPWRIGHT_PORTABLE_CPU_LAUNCH_H_
#define OPWRIGHT_PORTABLE_CPU_LAUNCH_H_

#include <opwright/portable/cpu/loops.h>
#include <opwright/portable/cpu/simd.h>
#include <opwright/portable/plan.h>

namespace ow::detail {

#define OW_DETAIL_INLINED __attribute__((always_inline))

// Several vectors are computed before any is stored. A long chain of operations on one would leave
// the processor waiting. Whole vectors start at `head`, and the elements before and after
// them go as parts. Those share one copy of the functor's code, which costs time to compile.
template <int kLanes, int kAtOnce, class Compute, class Store>
OW_FN void Sweep(int64_t head, int64_t length, const Compute& compute, const Store& store) {
  constexpr int kStep = kAtOnce * kLanes < kMostAtOnce ? kAtOnce * kLanes : kMostAtOnce;
  for (int64_t at = 0;;) {
    for (const int64_t last = at < head ? -1 : length - kStep; at <= last; at += kStep) {
      Lanes first{at};
      Lanes second{at, kLanes};
      auto a = compute(first);
      auto b = compute(second);
      if constexpr (kStep == 4 * kLanes) {
        Lanes third{at, 2 * kLanes};
        Lanes fourth{at, 3 * kLanes};
        auto c = compute(third);
        auto d = compute(fourth);
        store(first, a);
        store(second, b);
        store(third, c);
        store(fourth, d);
      } else {
        store(first, a);
        store(second, b);
      }
    }
    if (at == length) return;
    const int64_t left = (at < head ? head : length) - at;
    Part part{at, left < kLanes ? left : kLanes};
    store(part, compute(part));
    at += part.count;
  }
}

// The operands of a stretch. They are copies, which no store can be thought to change.
struct Address {
  char* data;
  int64_t reach;
};
template <class Places>
struct Addresses;
template <size_t... kOperand>
struct Addresses<std::index_sequence<kOperand...>> : Member<kOperand, Address>... {
  OW_FN explicit Addresses(const Stretch& stretch)
      : Member<kOperand, Address>{{stretch.data[kOperand], stretch.reach[kOperand]}}...,
        streamed(stretch.streamed_from >= 0) {}

  OW_FN void NextRow(const Stretch& stretch) {
    ((static_cast<Member<kOperand, Address>&>(*this).value.data += stretch.row_step[kOperand]),
     ...);
  }

  bool streamed;
};

// Asks for later inputs while these are computed.
struct Ahead {
  OW_FN explicit Ahead(const Stretch& stretch)
      : inputs{stretch.ahead[0], stretch.ahead[1]}, item_size(stretch.ahead_item_size) {}

  OW_FN void Fetch(Part) const {}
  OW_FN void Fetch(Lanes at) const {
    if (!item_size) return;
    for (const char* input : inputs)
      __builtin_prefetch(input + (at.at + at.beyond) * item_size, 0, 2);
  }

  const char* inputs[2];
  int64_t item_size;
};

// One vector of each operand. The outputs in the mask kPerRow are left alone.
template <class B, class Data, class Cursor, unsigned kPerRow = 0>
struct CpuPlace {
  using Backend = B;

  template <class T, int, int kOperand>
  OW_FN auto Read() const {
    const Address& address = Get<kOperand>(data);
    return B::LoadAt(reinterpret_cast<const T*>(address.data), at, address.reach);
  }

  template <class T, int kOperand, class V>
  OW_FN void Write([[maybe_unused]] const V& value) const {
    if constexpr (!(kPerRow >> kOperand & 1))
      B::StoreAt(reinterpret_cast<T*>(Get<kOperand>(data).data), at, value.raw, data.streamed);
  }

  const Data& data;
  Cursor at;
};

// A maximum or a minimum here may lose a NaN.
template <int kFold, class T, int kLanes>
OW_FN T FoldLanes(Vector<T, kLanes> lanes) {
  if constexpr (kLanes == 2) {
    return Scalar<kFold, T>(lanes[0], lanes[1]);
  } else {
    using Half = Vector<T, kLanes / 2>;
    const Half a = LoadBytes<Half>(&lanes);
    const Half b = LoadBytes<Half>(reinterpret_cast<const char*>(&lanes) + sizeof(Half));
    if constexpr (kFold == OW_ADD) {
      using U = Vector<WrappingLike<T>, kLanes / 2>;
      return FoldLanes<kFold, T, kLanes / 2>(Half(U(a) + U(b)));
    } else {
      return FoldLanes<kFold, T, kLanes / 2>((kFold == OW_MAXIMUM ? a > b : a < b) ? a : b);
    }
  }
}

template <class B>
struct CpuRow {
  using Backend = B;
  static constexpr int kLanes = B::kLanes;

  template <class T>
  struct Leaf : RowOf<Leaf<T>, Loaded<T>, CpuRow> {
    OW_DETAIL_BOUND_ONCE
    template <class Cursor>
    OW_FN auto At(const Cursor& at) const {
      return B::LoadAt(data, at);
    }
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
    T* const kept = static_cast<T*>(spare.Take(size_t(length) * sizeof(T)));
    Sweep<kLanes, 4>(
        0, length, [&](auto at) OW_DETAIL_INLINED { return row.At(at); },
        [&](auto at, const auto& value) OW_DETAIL_INLINED { B::StoreAt(kept, at, value.raw); });
    return Leaf<T>{{{}, this}, kept};
  }

  template <int kCode, class A>
  OW_FN auto Reduce(const A& row) {
    return Get<0>(ReduceEach<kCode, typename A::Element>(std::index_sequence<0>(), row));
  }

  // The row is kept, since computing it twice might round it in two ways.
  template <int kCode, class A>
  OW_FN Value<int64_t, B> Locate(const A& row) {
    using T = typename A::Element;
    auto kept = Keep(row);
    const auto best = Reduce<kCode == OW_ROW_ARGMAX ? OW_ROW_MAX : OW_ROW_MIN>(kept).raw;
    int64_t at = 0;
    for (; at + kLanes < length; at += kLanes) {
      const auto values = kept.At(Lanes{at}).raw;
      if (AnyLane<IntegerLike<T>, kLanes>((values == best) | (values != values))) break;
    }
    while (at < length && kept.data[at] != best[0] && kept.data[at] == kept.data[at]) ++at;
    return As<int64_t, B>(length ? at : -1);
  }

  // In one pass. Several vectors take turns, so that no step waits for the one before. Sums move to
  // double every few thousand elements, so their error does not grow with the row.
  template <int kCode, class T, size_t... kRow, class... A>
  OW_FN auto ReduceEach(std::index_sequence<kRow...>, const A&... rows) {
    using V = typename B::template Raw<T>;
    constexpr int kFold = kFoldOfRow<kCode>;
    constexpr int kTurns = sizeof...(A) == 1 ? 4 : 2;
    constexpr int64_t kStep = kTurns * kLanes;
    constexpr int64_t kBlock = 128 * kStep;
    const V neutral = B::Constant(Neutral<kFold, T>());
    Wide<T> totals[] = {((void)kRow, Wide<T>(Neutral<kFold, T>()))...};
    decltype(neutral != neutral) unordered{};
    const auto fold = [&](V& into, V next) OW_DETAIL_INLINED {
      if constexpr (kFold == OW_ADD) {
        into = B::template Apply<OW_ADD, T>(into, next);
      } else {
        unordered |= next != next;
        into = (kFold == OW_MAXIMUM ? into > next : into < next) ? into : next;
      }
    };
    for (int64_t at = 0; at < length;) {
      const int64_t end = length - at > kBlock ? at + kBlock : length;
      V turns[kTurns][sizeof...(A)];
      OW_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) ((turns[turn][kRow] = neutral), ...);
      for (; at + kStep <= end; at += kStep) {
        OW_UNROLL
        for (int turn = 0; turn < kTurns; ++turn)
          (fold(turns[turn][kRow], rows.At(Lanes{at, turn * kLanes}).raw), ...);
      }
      for (; at < end; at += kLanes) {
        using Bits = typename B::template Raw<IntegerLike<T>>;
        Part part{at, end - at < kLanes ? end - at : kLanes};
        const Bits inside = LoadBytes<Bits>(kCount<IntegerLike<T>>) < IntegerLike<T>(part.count);
        const V values[] = {rows.At(part).raw...};
        (fold(turns[0][kRow], inside ? values[kRow] : neutral), ...);
      }
      OW_UNROLL
      for (int half = kTurns / 2; half > 0; half /= 2) {
        OW_UNROLL
        for (int turn = 0; turn < half; ++turn)
          (fold(turns[turn][kRow], turns[turn + half][kRow]), ...);
      }
      ((totals[kRow] =
            Scalar<kFold, Wide<T>>(totals[kRow], FoldLanes<kFold, T, kLanes>(turns[0][kRow]))),
       ...);
    }
    if constexpr (kFold != OW_ADD && std::is_floating_point_v<T>) {
      static_assert(sizeof...(A) == 1);
      if (AnyLane<IntegerLike<T>, kLanes>(unordered)) totals[0] = __builtin_nan("");
    }
    return ow::results(As<T, B>(totals[kRow])...);
  }

  template <class I>
  static constexpr I kCount[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

  char* const* data;
  int64_t length;
  Spare& spare;
};

template <class Step>
using SimdFor = Simd<typename Step::Real>;

template <class Step>
void RunRow(const void* closure, Stretch& stretch) {
  using B = SimdFor<Step>;
  using Data = Addresses<std::make_index_sequence<Step::kOutputs>>;
  constexpr unsigned kPerRow = Step::template kPerRowOutputs<OW_ROWS>;
  CpuRow<B> row{stretch.data, stretch.length, stretch.spare};
  auto results = static_cast<const Step*>(closure)->Call(row);
  if constexpr (kPerRow != (1u << Step::kOutputs) - 1) {
    Data outputs(stretch);
    const Ahead ahead(stretch);
    Sweep<B::kLanes, 2>(
        stretch.streamed_from, row.length,
        [&](auto at) OW_DETAIL_INLINED { return Step::At(results, at); },
        [&](auto at, const auto& values) OW_DETAIL_INLINED {
          ahead.Fetch(at);
          CpuPlace<B, Data, decltype(at), kPerRow> place{outputs, at};
          Step::Write(place, values);
        });
  }
  Step::Write(row, results);
}

template <int kKind, class Step>
void RunStretch(const void* closure, Stretch& stretch) {
  using B = SimdFor<Step>;
  using Data = Addresses<std::make_index_sequence<Step::kOperands>>;
  Step step = *static_cast<const Step*>(closure);
  Data operands(stretch);
  const Ahead ahead(stretch);
  for (int64_t left = stretch.rows;; operands.NextRow(stretch)) {
    Sweep<B::kLanes, (kKind != OW_MAP || Step::kOperands > 3 ? 2 : 4)>(
        stretch.streamed_from, stretch.length,
        [&](auto at) OW_DETAIL_INLINED {
          CpuPlace<B, Data, decltype(at)> place{operands, at};
          return step.Call(place);
        },
        [&](auto at, const auto& values) OW_DETAIL_INLINED {
          CpuPlace<B, Data, decltype(at)> place{operands, at};
          if constexpr (kKind == OW_MAP) {
            ahead.Fetch(at);
            Step::Write(place, values);
          } else {
            using T = Summand<Step>;
            const auto total = B::template Apply<kFoldOfKind<kKind>, T>(
                place.template Read<T, 0, 0>().raw, As<T, B>(Get<0>(values)).raw);
            const Address& totals = Get<0>(operands);
            B::StoreAt(reinterpret_cast<T*>(totals.data), at, total, false, totals.reach);
          }
        });
    if (kKind != OW_MAP || --left == 0) return;
  }
}

template <int kKind, class Step>
Body BodyOf() {
  if constexpr (kKind == OW_ROWS) {
    return &RunRow<Step>;
  } else {
    return &RunStretch<kKind, Step>;
  }
}

template <int kKind, class Step>
void Launch(Context& ctx, const OwProgram& program, const Step& step) {
  if constexpr (kKind == OW_MAP) {
    RunMap(ctx, program, BodyOf<kKind, Step>(), &step, true);
  } else if constexpr (kKind == OW_ROWS) {
    RunRows(ctx, program, BodyOf<kKind, Step>(), &step);
  } else {
    RunReduction(ctx, program, BodyOf<kKind, Step>(), &step, kTypeOf<Summand<Step>>);
  }
}

template <class, class>
void Gather(Context& ctx, const OwProgram& program) {
  RunGather(ctx, program);
}
template <class, class>
void Scatter(Context& ctx, const OwProgram& program) {
  RunScatter(ctx, program);
}
inline constexpr bool kScattersIntoNarrowTypes = true;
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
