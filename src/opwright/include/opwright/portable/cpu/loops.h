// The CPU's loops over shapes, strides and threads, which need no knowledge of any functor.
// The build compiles them once, for all of a project's portable kernels.
#ifndef OPWRIGHT_PORTABLE_CPU_LOOPS_H_
#define OPWRIGHT_PORTABLE_CPU_LOOPS_H_

#include <opwright/context.h>
#include <opwright/program.h>

namespace ow::detail {

inline constexpr int64_t kBatch = 32;  // elements

// Memory for one thread. After `Reuse`, the same requests get the same memory again.
class Spare {
 public:
  Spare() = default;
  Spare(const Spare&) = delete;
  ~Spare();

  void* Take(size_t bytes);
  void Reuse() { next_ = &first_; }

 private:
  struct Block;
  Block* first_ = nullptr;
  Block** next_ = &first_;
};

// For work that is larger than a core's own caches. The last pass over a row meanwhile fetches the
// next row of two of the inputs.
struct Ahead {
  const char* rows[2];
  int64_t item_size;
  bool streamed;  // the outputs are aligned, and go past the caches
};

// Runs a functor over `length` elements, of a row or a stretch of one. Each operand is contiguous,
// and may be read and written up to the next multiple of kBatch.
using Body = void (*)(const void* closure, char* const* data, int64_t length, Spare& spare,
                      const Ahead* ahead);

void RunMap(Context& ctx, const OwProgram& program, Body body, const void* closure);
void RunRows(Context& ctx, const OwProgram& program, Body body, const void* closure);
// `body` writes values of the given type: OW_INT64, OW_FLOAT32 or OW_FLOAT64.
void RunReduction(Context& ctx, const OwProgram& program, Body body, const void* closure, int type);
void RunGather(Context& ctx, const OwProgram& program);
void RunScatterAdd(Context& ctx, const OwProgram& program);
void RunCumsum(Context& ctx, const OwProgram& program);
void RunTopK(Context& ctx, const OwProgram& program);

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_LOOPS_H_
