// map, rows and the reductions. The loops over rows, tiles and threads.
#include <opwright/portable/exact.h>

OW_DETAIL_BEGIN_EXACT

#include <opwright/portable/cpu/stage.h>
#include <opwright/portable/cpu/vector.h>
#include <stdlib.h>

#include <new>

namespace ow::detail {
namespace {

template <class T>
void CopyAs(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count) {
  constexpr int64_t kSize = sizeof(T);
  if (to_step == 1 && from_step == 0) {
    const T value = LoadBytes<T>(from);
    for (int64_t i = 0; i < count; ++i) StoreBytes(to + i * kSize, value);
    return;
  }
  for (int64_t i = 0; i < count; ++i)
    StoreBytes(to + i * to_step * kSize, LoadBytes<T>(from + i * from_step * kSize));
}

// A unit is one total, or a tile of them where each column has its own, which is `across`. Each of
// its steps folds one tile of a row. The steps are cut into parts if there are few units. That
// depends on the shapes alone, so the number of threads never changes a result.
template <int kFold, class T>
class Reduction {
 public:
  explicit Reduction(const OwProgram& program) : p_(program) {}

  void Run(Context& ctx, Body body, const void* closure) const {
    constexpr int64_t kMostTasks = 64;
    const int64_t work = steps_ * Least(length_, kTile);
    const int64_t most_cuts = steps_ ? steps_ - 1 : 0;
    const int64_t parts =
        1 + Least(Least((kMostTasks - 1) / units_, work / (8 * kGrain)), most_cuts);
    W* const partial = parts > 1 ? ctx.scratch<W>(units_ * parts * width_) : nullptr;
    const int64_t grain = kGrain / (work / parts + 1) + 1;
    ctx.parallel_for(units_ * parts, grain, [&](int64_t begin, int64_t end) {
      Stage stage(p_, body, closure, kTile);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t unit = task / parts;
        const int64_t part = task % parts;
        W totals[kTile];
        FoldSteps(stage, unit, steps_ * part / parts, steps_ * (part + 1) / parts, totals);
        if (partial) {
          memcpy(partial + task * width_, totals, size_t(width_) * sizeof(W));
        } else {
          Write(unit, totals);
        }
      }
    });
    if (partial) FoldParts(partial, parts);
  }

 private:
  using W = Wide<T>;

  static constexpr int64_t kTurns = 64;      // values that take turns along a row
  static constexpr int64_t kMostTerms = 16;  // in the total of a column, before it moves to W

  __attribute__((always_inline)) void FoldSteps(Stage& stage, int64_t unit, int64_t first,
                                                int64_t last, W* __restrict totals) const {
    alignas(kLine) T values[kTile];
    stage.stretch.data[0] = reinterpret_cast<char*>(values);
    stage.stretch.reach[0] = across_ ? -1 : kTurns - 1;
    const int64_t used = across_ ? width_ : Least(length_, kTurns);
    const int64_t most_steps = across_ ? kMostTerms : 1;
    for (int64_t i = 0; i < (across_ ? used : kTurns); ++i) totals[i] = Neutral<kFold, W>();
    Walker walker(p_, steps_ ? RowOfStep(unit, first) : 0);
    for (int64_t step = first; step < last;) {
      for (int64_t i = 0; i < used; ++i) values[i] = Neutral<kFold, T>();
      for (const int64_t end = Least(step + most_steps, last); step < end; ++step) {
        const int64_t tile = (across_ ? unit : step) % tiles_;
        stage.Run(walker, tile * kTile, Least(length_ - tile * kTile, kTile), 1);
        if (across_ || tile == tiles_ - 1) walker.NextRow();
      }
      for (int64_t i = 0; i < used; ++i) totals[i] = Scalar<kFold, W>(totals[i], values[i]);
    }
    for (int64_t left = used; !across_ && left > 1; left -= left / 2) {
      const W* const upper = totals + left - left / 2;
      for (int64_t i = 0; i < left / 2; ++i) totals[i] = Scalar<kFold>(totals[i], upper[i]);
    }
  }

  void FoldParts(W* partial, int64_t parts) const {
    for (int64_t unit = 0; unit < units_; ++unit) {
      W* const totals = partial + unit * parts * width_;
      for (int64_t part = 1; part < parts; ++part) {
        for (int64_t i = 0; i < width_; ++i)
          totals[i] = Scalar<kFold>(totals[i], totals[part * width_ + i]);
      }
      Write(unit, totals);
    }
  }

  void Write(int64_t unit, const W* totals) const {
    const OwOperand& output = p_.operands[0];
    const int64_t step = output.strides[p_.ndim - 1];
    const int64_t column = across_ ? unit % tiles_ * kTile : 0;
    int64_t offset = column * step;
    int64_t row = KeptRow(unit);
    for (int64_t axis = p_.extent - 1; axis >= 0; --axis) {
      offset += row % p_.shape[axis] * output.strides[axis];
      row /= p_.shape[axis];
    }
    WriteElements(static_cast<char*>(output.data) + offset * ItemSize(output), output.dtype, step,
                  totals, across_ ? Least(length_ - column, kTile) : 1);
  }

  int64_t KeptRow(int64_t unit) const { return across_ ? unit / tiles_ : unit; }

  int64_t RowOfStep(int64_t unit, int64_t step) const {
    return KeptRow(unit) * reduced_rows_ + (across_ ? step : step / tiles_);
  }

  const OwProgram& p_;
  const bool across_ = p_.operands[0].strides[p_.ndim - 1] != 0;
  const int64_t length_ = RowLength(p_);
  const int64_t tiles_ = (length_ + kTile - 1) / kTile;  // in a row
  const int64_t reduced_rows_ = Product(p_.shape + p_.extent, p_.shape + p_.ndim - 1);
  const int64_t units_ = Product(p_.shape, p_.shape + p_.extent) * (across_ ? tiles_ : 1);
  const int64_t width_ = across_ ? Least(length_, kTile) : 1;     // the totals in a unit
  const int64_t steps_ = reduced_rows_ * (across_ ? 1 : tiles_);  // of a unit
};

template <class T>
void ReduceAs(Context& ctx, const OwProgram& p, Body body, const void* closure) {
  if (p.kind == OW_SUM_TO) return Reduction<OW_ADD, T>(p).Run(ctx, body, closure);
  if (p.kind == OW_MAX_TO) return Reduction<OW_MAXIMUM, T>(p).Run(ctx, body, closure);
  return Reduction<OW_MINIMUM, T>(p).Run(ctx, body, closure);
}

// What is the same along a row must be so in the next too, since the body gets copies of it.
bool HasShortEvenRows(const OwProgram& p) {
  if (p.ndim < 2 || RowCount(p) < 2 || RowLength(p) >= kTile / 4) return false;
  for (int i = 0; i < p.operand_count; ++i) {
    const int64_t* const strides = p.operands[i].strides + p.ndim - 2;
    if (strides[1] == 0 && strides[0] != 0) return false;
  }
  return true;
}

// Setting up one short row would take as long as its work.
void RunShortRows(Context& ctx, const OwProgram& p, Body body, const void* closure) {
  ctx.parallel_for(RowCount(p), kGrain / RowLength(p), [&](int64_t begin, int64_t end) {
    Stage stage(p, body, closure, RowLength(p));
    Stretch& stretch = stage.stretch;
    for (int i = 0; i < p.operand_count; ++i)
      stretch.row_step[i] = p.operands[i].strides[p.ndim - 2] * ItemSize(p.operands[i]);
    Walker walker(p, begin);
    for (int64_t row = begin; row < end; row += stretch.rows) {
      stretch.rows = Least(end - row, walker.EvenRowsLeft());
      stage.Run(walker, 0, RowLength(p));
      walker.SkipEvenRows(stretch.rows);
    }
  });
}

}  // namespace

struct alignas(64) Spare::Block {
  Block* next;
  size_t bytes;
};

Spare::~Spare() {
  while (first_) free(std::exchange(first_, first_->next));
}

void* Spare::Take(size_t bytes) {
  if (const size_t lines = bytes / 64 * 64 + 64; lines <= sizeof own_ - used_)
    return own_ + std::exchange(used_, used_ + lines);
  while (*next_ && (*next_)->bytes < bytes) free(std::exchange(*next_, (*next_)->next));
  if (!*next_) {
    *next_ = static_cast<Block*>(aligned_alloc(64, bytes / 64 * 64 + 128));
    if (!*next_) throw std::bad_alloc();
    **next_ = {nullptr, bytes};
  }
  Block* const block = *next_;
  next_ = &block->next;
  return block + 1;
}

void CopyElements(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count,
                  int64_t size) {
  if (count == 0) return;
  if (to_step == 1 && from_step == 1) {
    memcpy(to, from, size_t(count * size));
    return;
  }
  switch (size) {
    case 1: return CopyAs<uint8_t>(to, to_step, from, from_step, count);
    case 2: return CopyAs<uint16_t>(to, to_step, from, from_step, count);
    case 4: return CopyAs<uint32_t>(to, to_step, from, from_step, count);
    default: return CopyAs<uint64_t>(to, to_step, from, from_step, count);
  }
}

void NeedCpu(const Context& ctx) {
  if (ctx.call()->device.type != OW_DEVICE_CPU)
    Fail(nullptr, 0, nullptr,
         "this file is compiled for the host. Move it into kernels/portable/.");
}

void RunMap(Context& ctx, const OwProgram& p, Body body, const void* closure, bool takes_rows) {
  NeedCpu(ctx);
  const int64_t rows = RowCount(p);
  const int64_t length = RowLength(p);
  const bool are_direct = AreDirect(p);
  if (rows > 1 && length < (are_direct ? 4 : kTile / 4)) {
    return ctx.parallel_for(rows, kGrain / length, [&](int64_t begin, int64_t end) {
      Stage stage(p, body, closure, Least(rows * length, kTile));
      Walker walker(p, begin);
      for (int64_t row = begin; row < end; row += kTile / length)
        stage.RunJoined(walker, Least(kTile / length, end - row));
    });
  }
  if (takes_rows && are_direct && HasShortEvenRows(p)) return RunShortRows(ctx, p, body, closure);
  const int64_t tiles = (length + kTile - 1) / kTile;
  const bool streams = Streams(p);
  const Lookahead lookahead(p);
  ctx.parallel_for(rows * tiles, kGrain / Least(length, kTile), [&](int64_t begin, int64_t end) {
    Stage stage(p, body, closure, Least(length, kTile));
    Walker walker(p, begin / tiles);
    for (int64_t left = end - begin, tile = begin % tiles; left > 0;) {
      const int64_t taken = are_direct ? Least(left, tiles - tile) : 1;
      const int64_t column = tile * kTile;
      lookahead.Aim(walker, column, stage.stretch);
      stage.Run(walker, column, Least(length - column, taken * kTile), 0, streams);
      left -= taken;
      tile += taken;
      if (tile == tiles) {
        tile = 0;
        walker.NextRow();
      }
    }
    if (streams) FinishStreaming();
  });
}

void RunRows(Context& ctx, const OwProgram& p, Body body, const void* closure) {
  NeedCpu(ctx);
  ctx.parallel_for(RowCount(p), kGrain / (RowLength(p) + 32) + 1, [&](int64_t begin, int64_t end) {
    RowStage stage(p, body, closure, begin);
    for (int64_t row = begin; row < end; ++row) stage.RunNext();
  });
}

void RunReduction(Context& ctx, const OwProgram& p, Body body, const void* closure, int type) {
  NeedCpu(ctx);
  if (type == OW_FLOAT32) return ReduceAs<float>(ctx, p, body, closure);
  if (type == OW_FLOAT64) return ReduceAs<double>(ctx, p, body, closure);
  return ReduceAs<int64_t>(ctx, p, body, closure);
}

}  // namespace ow::detail

OW_DETAIL_END_EXACT
