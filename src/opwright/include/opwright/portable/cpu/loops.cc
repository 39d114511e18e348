// map, rows and the reductions. Whatever is strided, broadcast or short of a whole vector goes
// through a small buffer here, so each functor is compiled for contiguous data alone.
#include <opwright/portable/cpu/vector.h>
#include <opwright/portable/cpu/walk.h>
#include <stdlib.h>

#include <new>

namespace ow::detail {
namespace {

constexpr int64_t kTile = 1024;              // elements
constexpr int64_t kBeyondCaches = 32 << 20;  // bytes of output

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

// One thread's buffers, and the calls of the body through them.
class Stage {
 public:
  Stage(const OwProgram& program, Body body, const void* closure, int64_t capacity)
      : p_(program), body_(body), closure_(closure), capacity_(capacity) {
    for (int i = 0; i < p_.operand_count; ++i) buffers_[i] = nullptr, held_[i] = {0, -1};
  }

  char* Buffer(int i, int64_t item) {
    if (!buffers_[i]) {
      const size_t bytes = size_t((capacity_ + kBatch) * item);
      buffers_[i] = static_cast<char*>(memset(memory_.Take(bytes), 0, bytes));
    }
    return buffers_[i];
  }

  // A stretch of the walker's row. Operands before `first` are the caller's to set in `data`.
  void Run(const Walker& walker, int64_t column, int64_t count, int first = 0,
           const Ahead* ahead = nullptr) {
    const bool whole = count % kBatch == 0;
    for (int i = first; i < p_.operand_count; ++i) {
      const OwOperand& operand = p_.operands[i];
      if (operand.role == OW_ROLE_PER_ROW ||
          (whole && operand.role == OW_ROLE_TENSOR && walker.Step(i) == 1)) {
        data[i] = walker.Address(i, column);
        continue;
      }
      data[i] = Buffer(i, ItemSize(operand));
      if (i < p_.output_count) continue;
      // What is broadcast is often in the buffer already.
      const int64_t offset = walker.Offset(i, column);
      if (held_[i].offset != offset || held_[i].count < count)
        Fill(walker, i, column, count, data[i]);
      held_[i] = {offset, count};
    }
    spare_.Reuse();
    body_(closure_, data, count, spare_, ahead);
    for (int i = first; i < p_.output_count; ++i) {
      if (data[i] == buffers_[i])
        CopyElements(walker.Address(i, column), walker.Step(i), data[i], 1, count,
                     ItemSize(p_.operands[i]));
    }
  }

  // Several short rows as one stretch. It leaves the walker after them.
  void RunJoined(Walker& walker, int64_t rows) {
    const int64_t length = RowLength(p_);
    Walker behind = walker;
    for (int i = 0; i < p_.operand_count; ++i) data[i] = Buffer(i, ItemSize(p_.operands[i]));
    const auto part = [&](int i, int64_t row) {
      return data[i] + row * length * ItemSize(p_.operands[i]);
    };
    for (int64_t row = 0; row < rows; ++row, walker.NextRow()) {
      for (int i = p_.output_count; i < p_.operand_count; ++i)
        Fill(walker, i, 0, length, part(i, row));
    }
    body_(closure_, data, rows * length, spare_, nullptr);
    for (int64_t row = 0; row < rows; ++row, behind.NextRow()) {
      for (int i = 0; i < p_.output_count; ++i)
        CopyElements(behind.Address(i), behind.Step(i), part(i, row), 1, length,
                     ItemSize(p_.operands[i]));
    }
  }

  char* data[OW_MAX_OPERANDS];

 private:
  void Fill(const Walker& walker, int i, int64_t column, int64_t count, char* to) const {
    const int64_t step = walker.Step(i), first = walker.Offset(i, column);
    if (p_.operands[i].role != OW_ROLE_INDEX)
      return CopyElements(to, 1, walker.Address(i, column), step, count, ItemSize(p_.operands[i]));
    for (int64_t j = 0; j < count; ++j) reinterpret_cast<int64_t*>(to)[j] = first + j * step;
  }

  const OwProgram& p_;
  const Body body_;
  const void* const closure_;
  const int64_t capacity_;
  Spare memory_, spare_;
  char* buffers_[OW_MAX_OPERANDS];
  struct {
    int64_t offset, count;
  } held_[OW_MAX_OPERANDS];
};

// Whether the next row should be fetched ahead, and if so, of which inputs.
bool Fetches(const OwProgram& p, int (&fetched)[2]) {
  if (p.ndim < 2 || RowCount(p) * RowLength(p) < 1 << 18) return false;
  int count = 0;
  for (int i = p.output_count; i < p.operand_count && count < 2; ++i) {
    const OwOperand& input = p.operands[i];
    if (input.role == OW_ROLE_TENSOR && input.strides[p.ndim - 1] == 1 && input.strides[p.ndim - 2])
      fetched[1] = fetched[count++] = i;
  }
  return count > 0;
}

// Whether rows should be written past the caches.
bool Streams(const OwProgram& p) {
  int64_t bytes = 0;
  for (int i = 0; i < p.output_count; ++i) {
    const OwOperand& output = p.operands[i];
    if (output.role != OW_ROLE_TENSOR) continue;
    for (int j = p.output_count; j < p.operand_count; ++j) {
      if (p.operands[j].data == output.data) return false;  // reading it has put it in the cache
    }
    int64_t places = reinterpret_cast<intptr_t>(output.data);
    for (int axis = 0; axis < p.ndim - 1; ++axis) places |= output.strides[axis] * ItemSize(output);
    if (places % 16 || output.strides[p.ndim - 1] != 1) return false;
    bytes += RowCount(p) * RowLength(p) * ItemSize(output);
  }
  return bytes >= kBeyondCaches && RowLength(p) % kBatch == 0;
}

// A sum is split by the shapes alone, so the number of threads never changes a result.
template <int kFold, class T>
void Reduce(Context& ctx, const OwProgram& p, Body body, const void* closure) {
  using W = Wide<T>;
  const int64_t length = RowLength(p), tiles = (length + kTile - 1) / kTile;
  const int64_t kept_rows = Product(p.shape, p.shape + p.extent);
  const int64_t reduced_rows = Product(p.shape + p.extent, p.shape + p.ndim - 1);
  const bool across = p.operands[0].strides[p.ndim - 1] != 0;  // each column has its own total
  // A unit has one total, or a tile of them. Its steps are cut into parts if there are few units.
  const int64_t units = kept_rows * (across ? tiles : 1), width = across ? Least(length, kTile) : 1;
  const int64_t steps = reduced_rows * (across ? 1 : tiles), work = steps * Least(length, kTile);
  const int64_t parts = 1 + Least(Least(63 / units, work / kGrain), steps ? steps - 1 : 0);
  W* const partial = parts > 1 ? ctx.scratch<W>(units * parts * width) : nullptr;
  const auto write = [&](int64_t unit, const W* totals) {
    const int64_t column = across ? unit % tiles * kTile : 0;
    const Walker walker(p, 0);
    int64_t offset = column * walker.Step(0), row = across ? unit / tiles : unit;
    for (int64_t axis = p.extent - 1; axis >= 0; row /= p.shape[axis--])
      offset += row % p.shape[axis] * p.operands[0].strides[axis];
    WriteElements(walker.Address(0) + offset * ItemSize(p.operands[0]), p.operands[0].dtype,
                  walker.Step(0), totals, across ? Least(length - column, kTile) : 1);
  };
  ctx.parallel_for(units * parts, kGrain / (work / parts + 1) + 1, [&](int64_t begin, int64_t end) {
    Stage stage(p, body, closure, kTile);
    const T* const values = reinterpret_cast<T*>(stage.data[0] = stage.Buffer(0, sizeof(T)));
    for (int64_t task = begin; task < end; ++task) {
      const int64_t unit = task / parts, part = task % parts;
      const int64_t first = steps * part / parts, last = steps * (part + 1) / parts;
      constexpr int64_t kTurns = 8;  // totals that take turns along a row
      W totals[kTile];
      for (int64_t i = 0; i < (across ? width : kTurns); ++i) totals[i] = Neutral<kFold, W>();
      Walker walker(p, steps ? (across ? unit / tiles : unit) * reduced_rows +
                                   (across ? first : first / tiles)
                             : 0);
      for (int64_t step = first; step < last; ++step) {
        const int64_t tile = (across ? unit : step) % tiles,
                      count = Least(length - tile * kTile, kTile);
        stage.Run(walker, tile * kTile, count, 1);
        int64_t i = 0;
        for (; !across && i + kTurns <= count; i += kTurns) {
          for (int64_t j = 0; j < kTurns; ++j)
            totals[j] = Scalar<kFold, W>(totals[j], values[i + j]);
        }
        for (int64_t j = 0; i + j < count; ++j)
          totals[j] = Scalar<kFold, W>(totals[j], values[i + j]);
        if (across || tile == tiles - 1) walker.NextRow();
      }
      for (int64_t i = 1; i < kTurns && !across; ++i)
        totals[0] = Scalar<kFold>(totals[0], totals[i]);
      parts > 1 ? void(memcpy(partial + task * width, totals, size_t(width) * sizeof(W)))
                : write(unit, totals);
    }
  });
  for (int64_t unit = 0; unit < units && parts > 1; ++unit) {
    W* const totals = partial + unit * parts * width;
    for (int64_t part = 1; part < parts; ++part) {
      for (int64_t i = 0; i < width; ++i)
        totals[i] = Scalar<kFold>(totals[i], totals[part * width + i]);
    }
    write(unit, totals);
  }
}

template <class T>
void ReduceAs(Context& ctx, const OwProgram& p, Body body, const void* closure) {
  (p.kind == OW_SUM_TO   ? Reduce<OW_ADD, T>
   : p.kind == OW_MAX_TO ? Reduce<OW_MAXIMUM, T>
                         : Reduce<OW_MINIMUM, T>)(ctx, p, body, closure);
}

}  // namespace

struct alignas(64) Spare::Block {
  Block* next;
};

Spare::~Spare() {
  while (first_) free(std::exchange(first_, first_->next));
}

void* Spare::Take(size_t bytes) {
  if (!*next_) {
    if (!(*next_ = static_cast<Block*>(aligned_alloc(64, bytes / 64 * 64 + 128))))
      throw std::bad_alloc();
    (*next_)->next = nullptr;
  }
  Block* const block = *next_;
  next_ = &block->next;
  return block + 1;
}

void CopyElements(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count,
                  int64_t size) {
  if (to_step == 1 && from_step == 1 && count) return void(memcpy(to, from, size_t(count * size)));
  if (count == 0) return;
  (size == 1   ? CopyAs<uint8_t>
   : size == 2 ? CopyAs<uint16_t>
   : size == 4 ? CopyAs<uint32_t>
               : CopyAs<uint64_t>)(to, to_step, from, from_step, count);
}

void NeedCpu(const Context& ctx) {
  if (ctx.call()->device.type != OW_DEVICE_CPU)
    Fail(nullptr, 0, nullptr,
         "this file is compiled for the host. Move it into kernels/portable/.");
}

void RunMap(Context& ctx, const OwProgram& p, Body body, const void* closure) {
  NeedCpu(ctx);
  const int64_t rows = RowCount(p), length = RowLength(p);
  bool contiguous = true;
  for (int i = 0; i < p.operand_count; ++i)
    contiguous &= p.operands[i].role == OW_ROLE_TENSOR && p.operands[i].strides[p.ndim - 1] == 1;
  if (rows > 1 && length < kTile / 4 && !(contiguous && length % kBatch == 0)) {
    return ctx.parallel_for(rows, kGrain / length, [&](int64_t begin, int64_t end) {
      Stage stage(p, body, closure, Least(rows * length, kTile));
      Walker walker(p, begin);
      for (int64_t row = begin; row < end; row += kTile / length)
        stage.RunJoined(walker, Least(kTile / length, end - row));
    });
  }
  const int64_t tiles = (length + kTile - 1) / kTile;
  ctx.parallel_for(rows * tiles, kGrain / Least(length, kTile), [&](int64_t begin, int64_t end) {
    Stage stage(p, body, closure, contiguous ? kBatch : Least(length, kTile));
    Walker walker(p, begin / tiles);
    for (int64_t left = end - begin, tile = begin % tiles; left > 0;) {
      const int64_t taken = contiguous ? Least(left, tiles - tile) : 1;
      const int64_t column = tile * kTile, count = Least(length - column, taken * kTile);
      const int64_t rest = contiguous ? count % kBatch : 0;
      if (count > rest) stage.Run(walker, column, count - rest);
      if (rest) stage.Run(walker, column + count - rest, rest);
      left -= taken;
      if ((tile += taken) == tiles) tile = 0, walker.NextRow();
    }
  });
}

void RunRows(Context& ctx, const OwProgram& p, Body body, const void* closure) {
  NeedCpu(ctx);
  const int64_t length = RowLength(p), grain = kGrain / (length + kBatch) + 1;
  int fetched[2];
  const bool fetches = Fetches(p, fetched), streams = fetches && Streams(p);
  ctx.parallel_for(RowCount(p), grain, [&](int64_t begin, int64_t end) {
    Stage stage(p, body, closure, length);
    Walker walker(p, begin);
    for (int64_t row = begin; row < end; ++row, walker.NextRow()) {
      Ahead ahead{{}, 0, streams};
      for (int i = 0; i < 2 && fetches; ++i) {
        const OwOperand& input = p.operands[fetched[i]];
        ahead.item_size = ItemSize(input);
        ahead.rows[i] = walker.Address(fetched[i]) + input.strides[p.ndim - 2] * ahead.item_size;
      }
      stage.Run(walker, 0, length, 0, fetches ? &ahead : nullptr);
    }
#ifdef __x86_64__
    if (streams) asm volatile("sfence" ::: "memory");
#endif
  });
}

void RunReduction(Context& ctx, const OwProgram& p, Body body, const void* closure, int type) {
  NeedCpu(ctx);
  (type == OW_FLOAT32   ? ReduceAs<float>
   : type == OW_FLOAT64 ? ReduceAs<double>
                        : ReduceAs<int64_t>)(ctx, p, body, closure);
}

}  // namespace ow::detail
