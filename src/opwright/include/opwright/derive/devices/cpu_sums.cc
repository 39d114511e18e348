// Runs the gradient of an `ow::rows` in one pass: each row goes into the sums for the weights while
// it is still in the cache.
//
// A part is a few rows, whose sums are kept in float32. The parts depend on the shape alone, so the
// number of threads never changes a result.
#include <opwright/portable/exact.h>

OW_DETAIL_BEGIN_EXACT

#include <opwright/derive/kernel.h>
#include <opwright/portable/cpu/stage.h>

#include <algorithm>
#include <optional>

namespace ow::derive {
namespace {

using namespace detail;

// The body of a sum whose functor returns its input.
void AddPart(const void*, Stretch& stretch) {
  float* const __restrict totals = reinterpret_cast<float*>(stretch.data[0]);
  const float* const __restrict part = reinterpret_cast<const float*>(stretch.data[1]);
  for (int64_t i = 0; i < stretch.length; ++i) totals[i] += part[i];
}

void AddParts(Context& ctx, OwProgram p, float* parts, int64_t count) {
  p.shape[0] = count;
  p.operand_count = 2;
  p.operands[1].data = parts;
  p.operands[1].dtype = opwright::kDTypes[opwright::kFloat32].dlpack;
  p.operands[1].role = OW_ROLE_TENSOR;
  p.operands[1].strides[0] = p.shape[1];
  p.operands[1].strides[1] = 1;
  RunReduction(ctx, p, &AddPart, nullptr, OW_FLOAT32);
}

void RunRowsWithSums(Context& ctx, const Job* jobs, int count) {
  const int64_t rows = jobs[0].program->shape[0];
  const int64_t length = jobs[0].program->shape[1];
  const int64_t rows_in_part = std::clamp<int64_t>(rows / 64, 32, 128);
  const int64_t part_count = (rows + rows_in_part - 1) / rows_in_part;
  float* parts[kMostJobs];
  for (int i = 1; i < count; ++i) parts[i] = ctx.scratch<float>(part_count * length);
  const int64_t grain = kGrain / (rows_in_part * length) + 1;
  ctx.parallel_for(part_count, grain, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * rows_in_part;
    RowStage main(*jobs[0].program, jobs[0].body, jobs[0].closure, first);
    std::optional<Stage> stages[kMostJobs];
    std::optional<Walker> walkers[kMostJobs];
    for (int i = 1; i < count; ++i) {
      stages[i].emplace(*jobs[i].program, jobs[i].body, jobs[i].closure, length);
      walkers[i].emplace(*jobs[i].program, first);
    }
    for (int64_t part = begin; part < end; ++part) {
      for (int i = 1; i < count; ++i) {
        std::fill_n(parts[i] + part * length, length, 0.f);
        stages[i]->stretch.data[0] = reinterpret_cast<char*>(parts[i] + part * length);
      }
      for (int64_t left = Least(rows_in_part, rows - part * rows_in_part); left > 0; --left) {
        main.RunNext();
        for (int i = 1; i < count; ++i) {
          stages[i]->Run(*walkers[i], 0, length, 1);
          walkers[i]->NextRow();
        }
      }
    }
  });
  for (int i = 1; i < count; ++i) AddParts(ctx, *jobs[i].program, parts[i], part_count);
}

}  // namespace

void (*const run_rows_with_sums)(Context&, const Job*, int) = &RunRowsWithSums;

}  // namespace ow::derive

OW_DETAIL_END_EXACT
