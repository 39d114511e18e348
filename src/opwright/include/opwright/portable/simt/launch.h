// The GPU back end, and its ow::map.
#ifndef OPWRIGHT_PORTABLE_SIMT_LAUNCH_H_
#define OPWRIGHT_PORTABLE_SIMT_LAUNCH_H_

#include <opwright/portable/simt/indexed.h>
#include <opwright/portable/simt/reduce.h>
#include <opwright/portable/simt/rows.h>

namespace ow::detail {

// It covers `pieces` of each row, from the column `first` on.
template <class Step, int kLanes>
__global__ void __launch_bounds__(kBlock)
    MapKernel(OW_DETAIL_PARAMETER Space<Step::kOperands> space, Step step, int64_t first,
              int64_t pieces) {
  const int64_t stride = int64_t(gridDim.x) * kBlock;
  OW_DETAIL_NO_UNROLL
  for (int64_t i = int64_t(blockIdx.x) * kBlock + threadIdx.x; i < space.rows * pieces;
       i += stride) {
    const int64_t row = space.ndim > 1 ? Quotient(i, pieces) : 0;
    const RowStart<Step::kOperands> start(space, row);
    const SimtPlace<Step, kLanes> place{start, first + (i - row * pieces) * kLanes};
    Step::Write(place, step.Call(place));
  }
}

template <class Step>
void LaunchMap(Context& ctx, const OwProgram& program, const Step& step) {
  constexpr int kLanes = kPackedLanes<Step>;
  const Space<Step::kOperands> space(program);
  const auto launch = [&](auto kernel, int64_t first, int64_t pieces) {
    if (pieces == 0) return;
    OW_DETAIL_LAUNCH(kernel, Blocks(CeilDivide(space.rows * pieces, kBlock)), kBlock, ctx.stream(),
                     space, step, first, pieces);
  };
  // The rest of each row gets a launch of its own, which only a large call repays.
  const bool repays = space.length % kLanes == 0 || space.rows * space.length >= 1 << 16;
  const int64_t packed = repays && IsPacked(program, kLanes) ? space.length / kLanes : 0;
  launch(MapKernel<Step, kLanes>, 0, packed);
  launch(MapKernel<Step, 1>, packed * kLanes, space.length - packed * kLanes);
}

template <int kKind, class Step>
void Launch(Context& ctx, const OwProgram& program, const Step& step) {
  if constexpr (kKind == OW_MAP) {
    LaunchMap(ctx, program, step);
  } else if constexpr (kKind == OW_ROWS) {
    LaunchRows(ctx, program, step);
  } else {
    LaunchReduction<kFoldOfKind<kKind>>(ctx, program, step);
  }
}

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_SIMT_LAUNCH_H_
