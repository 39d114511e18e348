// The CPU's loops over shapes, strides and threads, which need no knowledge of any functor.
// The build compiles them once, for all of a project's portable kernels.
#ifndef OPWRIGHT_PORTABLE_CPU_LOOPS_H_
#define OPWRIGHT_PORTABLE_CPU_LOOPS_H_

#include <opwright/context.h>
#include <opwright/program.h>

namespace ow::detail {

inline constexpr int64_t kMostAtOnce = 32;  // elements that a functor is run on together

// Memory for one thread. After `Reuse`, what it has given out is given out again.
class Spare {
 public:
  Spare() {}
  Spare(const Spare&) = delete;
  ~Spare();

  void* Take(size_t bytes);
  void Reuse() {
    next_ = &first_;
    used_ = 0;
  }

 private:
  struct Block;
  Block* first_ = nullptr;
  Block** next_ = &first_;
  size_t used_ = 0;
  alignas(64) char own_[4096];  // for a short row, the heap would take as long as the work
};

// Some elements of a row, for a functor to run over. Each operand is contiguous.
struct Stretch {
  char* data[OW_MAX_OPERANDS];
  // Only these bits of a place count. Except in `ow::rows`, it is 0 for an input that is the same
  // along the row, and `data` then has kMostAtOnce copies.
  int64_t reach[OW_MAX_OPERANDS];
  int64_t length;
  // A compiled `ow::map` goes through this many rows, which are `row_step` bytes apart.
  int64_t rows = 1;
  int64_t row_step[OW_MAX_OPERANDS];
  // From this element on the outputs are aligned, and go past the caches. It is -1 if they do not.
  int64_t streamed_from = -1;
  // If the size is not 0, the last pass meanwhile fetches these: what comes next of two inputs.
  const char* ahead[2] = {};
  int64_t ahead_item_size = 0;
  Spare spare;
};

// A reduction's body folds the functor's values into those that its output has.
using Body = void (*)(const void* closure, Stretch& stretch);

// `takes_rows` says whether `body` reads `Stretch::rows`.
void RunMap(Context& ctx, const OwProgram& program, Body body, const void* closure,
            bool takes_rows);
void RunRows(Context& ctx, const OwProgram& program, Body body, const void* closure);
// `body` folds values of the given type: OW_INT64, OW_FLOAT32 or OW_FLOAT64.
void RunReduction(Context& ctx, const OwProgram& program, Body body, const void* closure, int type);
void RunGather(Context& ctx, const OwProgram& program);
void RunScatter(Context& ctx, const OwProgram& program);
void RunScatterAdd(Context& ctx, const OwProgram& program);
void RunCumsum(Context& ctx, const OwProgram& program);
void RunTopK(Context& ctx, const OwProgram& program);

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_LOOPS_H_
