// sum_to, max_to and min_to on a GPU.
#ifndef OPWRIGHT_PORTABLE_SIMT_REDUCE_H_
#define OPWRIGHT_PORTABLE_SIMT_REDUCE_H_

#include <opwright/portable/simt/place.h>

namespace ow::detail {

// A unit is one total, or a piece's worth of them where each column has its own. Each unit's steps
// are cut into parts, and a group of threads folds each part. No atomics are used.
struct Split {
  int64_t units, pieces, reduced_rows, steps, parts;
  int threads;
  bool across;
};

template <int kFold, class Step, int kLanes, class W>
__global__ void __launch_bounds__(kBlock)
    FoldKernel(OW_DETAIL_PARAMETER Space<Step::kOperands> space, Step step, Split split,
               W* partial) {
  using B = Simt<typename Step::Real, kLanes>;
  const int groups = kBlock / split.threads, thread = int(threadIdx.x) % split.threads;
  const int64_t tasks = split.units * split.parts;
  for (int64_t first = int64_t(blockIdx.x) * groups; first < tasks;
       first += int64_t(gridDim.x) * groups) {
    const int64_t task = first + int(threadIdx.x) / split.threads;
    const int64_t part = Quotient(task, split.units), unit = task - part * split.units;
    const int64_t kept = split.across ? Quotient(unit, split.pieces) : unit;
    auto totals = B::Constant(Neutral<kFold, W>());
    OW_DETAIL_NO_UNROLL
    for (int64_t i = part * split.threads + thread; i < split.steps && task < tasks;
         i += split.parts * split.threads) {
      const int64_t row = split.across ? i : Quotient(i, split.pieces);
      const int64_t column =
          (split.across ? unit - kept * split.pieces : i - row * split.pieces) * kLanes;
      const RowStart<Step::kOperands> start(space, kept * split.reduced_rows + row);
      const SimtPlace<Step, kLanes> place{start, column};
      const auto all = As<Summand<Step>, B>(Get<0>(step.Call(place))).raw;
      OW_UNROLL
      for (int j = 0; j < kLanes; ++j)
        totals.lane[j] = Scalar<kFold, W>(totals.lane[j], all.lane[j]);
    }
    if (split.across) {
      OW_UNROLL
      for (int j = 0; j < kLanes; ++j) {
        if (task < tasks) partial[task * kLanes + j] = totals.lane[j];
      }
      continue;
    }
    OW_UNROLL
    for (int j = 1; j < kLanes; ++j) totals.lane[0] = Scalar<kFold>(totals.lane[0], totals.lane[j]);
    const W total = FoldGroup<kFold>(totals.lane[0], split.threads);
    if (thread == 0 && task < tasks) partial[task] = total;
  }
}

// `space` has only the output, and only its own rows.
template <int kFold, class T, class W>
__global__ void FinishKernel(OW_DETAIL_PARAMETER Space<1> space, int64_t width, int64_t parts,
                             const W* partial) {
  const int64_t stride = int64_t(gridDim.x) * kBlock;
  for (int64_t i = int64_t(blockIdx.x) * kBlock + threadIdx.x; i < space.rows * width;
       i += stride) {
    const int64_t row = Quotient(i, width), column = i - row * width;

    W total = partial[i];
    for (int64_t part = 1; part < parts; ++part)
      total = Scalar<kFold>(total, partial[part * space.rows * width + i]);
    *RowStart<1>(space, row).Address<T>(0, column) = T(Loaded<T>(total));
  }
}

template <int kFold, class Step>
void LaunchReduction(Context& ctx, const OwProgram& program, const Step& step) {
  using W = Wide<Summand<Step>>;

  constexpr int64_t kBusy = 1 << 16;  // threads that keep a GPU's memory busy
  const Space<Step::kOperands> space(program);
  Space<1> output(program);
  const bool packed =
      space.length % kPackedLanes<Step> == 0 && IsPacked(program, kPackedLanes<Step>, 1);
  Split split{};
  split.across = space.steps[0] != 0,
  split.pieces = space.length / (packed ? kPackedLanes<Step> : 1);
  output.ndim = int(program.extent) + 1, output.length = split.across ? space.length : 1;
  output.rows = split.reduced_rows = 1;
  for (int axis = 0; axis < space.ndim - 1; ++axis)
    (axis < program.extent ? output.rows : split.reduced_rows) *= space.shape[axis];
  split.units = output.rows * (split.across ? split.pieces : 1);
  split.steps = split.reduced_rows * (split.across ? 1 : split.pieces);
  split.threads = split.across ? 1 : PowerOfTwo(CeilDivide(split.steps, 4), kBlock);
  const int64_t most_parts = split.steps / (8 * split.threads),
                busy_parts = kBusy / (split.units * split.threads);
  split.parts = PowerOfTwo(most_parts < busy_parts ? most_parts : busy_parts, 256);
  const int64_t width = output.length;
  W* const partial = ctx.scratch<W>(split.parts * output.rows * width);
  const auto fold =
      packed ? FoldKernel<kFold, Step, kPackedLanes<Step>, W> : FoldKernel<kFold, Step, 1, W>;
  const auto finish = FinishKernel<kFold, typename Step::FirstOutput, W>;
  OW_DETAIL_LAUNCH(fold, Blocks(CeilDivide(split.units * split.parts * split.threads, kBlock)),
                   kBlock, ctx.stream(), space, step, split, partial);
  OW_DETAIL_LAUNCH(finish, Blocks(CeilDivide(output.rows * width, kBlock)), kBlock, ctx.stream(),
                   output, width, split.parts, partial);
}

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_SIMT_REDUCE_H_
