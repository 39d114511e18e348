// ow::rows on a GPU. A group of threads shares each row.
#ifndef OPWRIGHT_PORTABLE_SIMT_ROWS_H_
#define OPWRIGHT_PORTABLE_SIMT_ROWS_H_

#include <opwright/portable/simt/place.h>

namespace ow::detail {

// The pieces of a row that a thread keeps in registers.
template <class Step, int kLanes>
inline constexpr int kHeldPieces = kLanes <= 4 && Step::kInputBytes * kLanes <= 32 ? 4 : 2;

// A block of 1024 leaves each thread 64 registers, which a step with much to hold would exceed.
template <class Step, int kLanes>
inline constexpr int kMostForRow =
    sizeof(typename Step::Real) == 4 && Step::kInputBytes * kLanes <= 48 ? 1024 : 512;

// One thread's share of a row. If it fits, each operand is read once and stays in registers.
template <class Step, int kLanes, bool kFits>
struct SimtRow {
  static constexpr int kHeld = kHeldPieces<Step, kLanes>;
  using Place = SimtPlace<Step, kLanes>;
  using Backend = typename Place::Backend;

  OW_FN Place HeldPlace(int piece) const {
    const int column = (piece * threads + thread) * kLanes;
    return {start, column, column < int(length), piece};
  }

  template <class Fn>
  OW_FN void ForEachPiece(Fn fn) const {
    if constexpr (kFits) {
      OW_UNROLL
      for (int piece = 0; piece < kHeld; ++piece) {
        const Place place = HeldPlace(piece);
        if (place.is_real) fn(place);
      }
    } else {
      OW_DETAIL_NO_UNROLL
      for (int64_t column = thread * kLanes; column < length; column += threads * kLanes)
        fn(Place{start, column});
    }
  }

  template <class T>
  struct Held : RowOf<Held<T>, Loaded<T>, SimtRow> {
    OW_DETAIL_BOUND_ONCE
    OW_FN auto At(const Place& at) const {
      return at.template ValueOf<T, OW_ROLE_TENSOR>(pieces[at.piece], 0);
    }
    Fetched<kLanes> pieces[kHeld];
  };

  template <class T, int kRole>
  struct Streamed : RowOf<Streamed<T, kRole>, Loaded<T>, SimtRow> {
    OW_DETAIL_BOUND_ONCE
    OW_FN auto At(const Place& at) const {
      return at.template ValueOf<T, kRole>(at.template Load<T, kRole, false>(operand), operand);
    }
    int operand;
  };

  template <class T>
  struct Kept : RowOf<Kept<T>, T, SimtRow> {
    OW_DETAIL_BOUND_ONCE
    OW_FN Value<T, Backend> At(const Place& at) const { return {{}, pieces[at.piece]}; }
    Lanes<T, kLanes> pieces[kHeld];
  };

  template <class T, int kRole, int kOperand>
  OW_FN auto Read() {
    if constexpr (kRole == OW_ROLE_PER_ROW) {
      return As<Loaded<T>, Backend>(Loaded<T>(*start.template Address<const T>(kOperand, 0)));
    } else if constexpr (kFits && kRole == OW_ROLE_TENSOR) {
      Held<T> held{{{}, this}, {}};
      OW_UNROLL
      for (int piece = 0; piece < kHeld; ++piece)
        held.pieces[piece] = HeldPlace(piece).template Load<T, kRole, true>(kOperand);
      return held;
    } else {
      return Streamed<T, kRole>{{{}, this}, kOperand};
    }
  }

  template <class T, int kOperand, class V>
  OW_FN void Write([[maybe_unused]] const V& value) const {
    if constexpr (!kIsRow<V>) {
      if (thread == 0) *start.template Address<T>(kOperand, 0) = T(value.raw.lane[0]);
    }
  }

  template <class A>
  OW_FN auto Keep(const A& row) {
    if constexpr (kFits) {
      Kept<typename A::Element> kept{{{}, this}, {}};
      ForEachPiece([&](const Place& at) { kept.pieces[at.piece] = row.At(at).raw; });
      return kept;
    } else {
      return row;
    }
  }

  template <int kCode, class A>
  OW_FN auto Reduce(const A& row) {
    using T = typename A::Element;
    constexpr int kFold = kFoldOfRow<kCode>;
    // A long row has many pieces for each thread, and their sum must not lose the small ones.
    using Total = std::conditional_t<kFits || kFold != OW_ADD, T, Wide<T>>;
    Total total = Neutral<kFold, T>();
    ForEachPiece([&](const Place& at) {
      const auto all = row.At(at).raw;
      T part = all.lane[0];
      OW_UNROLL
      for (int i = 1; i < kLanes; ++i) part = Scalar<kFold>(part, all.lane[i]);
      total = Scalar<kFold, Total>(total, part);
    });
    return As<T, Backend>(FoldGroup<kFold>(T(total), threads));
  }

  // Each thread finds the best of its own elements, and the first that equals the group's wins.
  template <int kCode, class A>
  OW_FN Value<int64_t, Backend> Locate(const A& row) {
    using T = typename A::Element;
    constexpr int kFold = kCode == OW_ROW_ARGMAX ? OW_MAXIMUM : OW_MINIMUM;
    T own = Neutral<kFold, T>();
    int64_t place = INT64_MAX;
    ForEachPiece([&](const Place& at) {
      const auto all = row.At(at).raw;
      OW_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (place != INT64_MAX && !Beats<kCode>(all.lane[i], own)) continue;
        own = all.lane[i];
        place = at.column + i;
      }
    });
    if (Beats<kCode>(FoldGroup<kFold>(own, threads), own)) place = INT64_MAX;
    place = FoldGroup<OW_MINIMUM>(place, threads);
    return As<int64_t, Backend>(length ? place : -1);
  }

  const RowStart<Step::kOperands>& start;
  int64_t length;
  int thread;
  int threads;
};

template <class Step, int kLanes, bool kFits>
__global__ void __launch_bounds__((kMostForRow<Step, kLanes>))
    RowsKernel(OW_DETAIL_PARAMETER Space<Step::kOperands> space, Step step, int threads) {
  using Row = SimtRow<Step, kLanes, kFits>;
  const int groups = int(blockDim.x) / threads;
  OW_DETAIL_NO_UNROLL
  for (int64_t number = int64_t(blockIdx.x) * groups + int(threadIdx.x) / threads;
       number < space.rows; number += int64_t(gridDim.x) * groups) {
    const RowStart<Step::kOperands> start(space, number);
    Row row{start, space.length, int(threadIdx.x) & (threads - 1), threads};
    const auto results = step.Call(row);
    row.ForEachPiece([&](typename Row::Place at) {
      at.per_row = Step::template kPerRowOutputs<OW_ROWS>;
      Step::Write(at, Step::At(results, at));
    });
    Step::Write(row, results);
  }
}

template <class Step>
void LaunchRows(Context& ctx, const OwProgram& program, const Step& step) {
  constexpr int kLanes = kPackedLanes<Step>;
  constexpr int kHeld = kHeldPieces<Step, kLanes>;
  const Space<Step::kOperands> space(program);
  const bool packed = space.length % kLanes == 0 && IsPacked(program, kLanes);
  const int64_t pieces = space.length / (packed ? kLanes : 1);
  // Few rows get more threads each. Many short ones share a block, and need no barrier.
  const int64_t wanted = space.rows < 256 || pieces <= kWarp ? pieces : CeilDivide(pieces, kHeld);
  const int threads = PowerOfTwo(wanted, packed ? kMostForRow<Step, kLanes> : kMostForRow<Step, 1>);
  const int block = threads <= kWarp ? 128 : threads;
  const auto kernel = !packed                     ? RowsKernel<Step, 1, false>
                      : pieces <= kHeld * threads ? RowsKernel<Step, kLanes, true>
                                                  : RowsKernel<Step, kLanes, false>;
  kernel<<<Blocks(CeilDivide(space.rows, block / threads)), block, 0, ctx.stream()>>>(space, step,
                                                                                      threads);
}

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_SIMT_ROWS_H_
