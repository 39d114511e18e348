// gather, the scatters, cumsum and top_k.
#include <opwright/portable/exact.h>

OW_DETAIL_BEGIN_EXACT

#include <opwright/portable/cpu/walk.h>

#include <algorithm>

namespace ow::detail {
namespace {

constexpr int64_t kTile = 512;
constexpr char kZeros[8] = {};

// Calls fn(walker, column, count, indices) for each stretch of some rows.
template <class Fn>
void ForEachStretch(const OwProgram& p, int64_t begin, int64_t end, Fn fn) {
  Walker walker(p, begin);
  int64_t indices[kTile];
  const int64_t length = RowLength(p);
  const int64_t most = walker.Step(2) ? kTile : length;
  for (int64_t row = begin; row < end; ++row, walker.NextRow()) {
    for (int64_t column = 0; column < length; column += most) {
      const int64_t count = Least(length - column, most);
      ReadElements(indices, walker.Address(2, column), p.operands[2].dtype, walker.Step(2),
                   walker.Step(2) ? count : 1);
      fn(walker, column, count, indices);
    }
  }
}

// All are checked first, so that a failed step changes nothing.
void CheckIndices(const OwProgram& p) {
  const int64_t least = p.operands[2].role == OW_ROLE_SKIPPING ? INT64_MIN : 0;
  ForEachStretch(p, 0, RowCount(p),
                 [&](const Walker& walker, int64_t, int64_t count, int64_t* indices) {
                   for (int64_t i = 0; i < (walker.Step(2) ? count : 1); ++i) {
                     if (indices[i] < least || indices[i] >= p.extent)
                       Fail(nullptr, 0, nullptr, "ow::", opwright::KindName(p.kind), ": the index ",
                            indices[i], " is out of range for an axis of size ", p.extent);
                   }
                 });
}

constexpr int64_t kShares = 8;

// It writes only where the index, modulo kShares, is from `first` to before `last`.
void ScatterInOrder(const OwProgram& p, int64_t first = 0, int64_t last = kShares) {
  const int64_t size = ItemSize(p.operands[0]);
  const auto write = [&](const Walker& walker, int64_t column, int64_t count, int64_t* indices) {
    const int64_t run = walker.Step(2) ? 1 : count;  // the elements that share an index
    for (int64_t i = 0; i < count; i += run) {
      if (indices[i] < 0 || indices[i] % kShares < first || indices[i] % kShares >= last) continue;
      CopyElements(walker.Address(0, column + i) + indices[i] * p.step * size, walker.Step(0),
                   walker.Address(1, column + i), walker.Step(1), run, size);
    }
  };
  ForEachStretch(p, 0, RowCount(p), write);
}

// For an output whose own type is as good as any for a long sum. It adds in order, on one thread.
template <class T>
void ScatterAddInPlace(const OwProgram& p) {
  ForEachStretch(p, 0, RowCount(p),
                 [&](const Walker& walker, int64_t column, int64_t count, int64_t* indices) {
                   Wide<T> values[kTile];
                   const int64_t step = walker.Step(0);
                   const int64_t varies = walker.Step(2) != 0;
                   for (int64_t done = 0; done < count; done += kTile) {
                     T* const to = reinterpret_cast<T*>(walker.Address(0, column + done));
                     const int64_t part = Least(count - done, kTile);
                     ReadElements(values, walker.Address(1, column + done), p.operands[1].dtype,
                                  walker.Step(1), part);
                     for (int64_t i = 0; i < part; ++i) {
                       if (indices[i * varies] < 0) continue;
                       T& sum = to[i * step + indices[i * varies] * p.step];
                       sum = Scalar<OW_ADD>(sum, T(values[i]));
                     }
                   }
                 });
}

// Numbers the distinct indices, in the order that they come.
class Slots {
 public:
  // There will be no more than `most` of them, all below `extent`.
  Slots(Spare& spare, int64_t most, int64_t extent) {
    while ((int64_t(1) << bits_) < Least(2 * most, extent)) ++bits_;
    is_direct_ = extent <= int64_t(1) << bits_;
    table_ = static_cast<int64_t*>(spare.Take(sizeof(int64_t) << bits_));
    indices_ = static_cast<int64_t*>(spare.Take(sizeof(int64_t) * size_t(most)));
  }

  void Clear() {
    std::fill_n(table_, int64_t(1) << bits_, kFree);
    count_ = 0;
  }

  int64_t Of(int64_t index) {
    // Fibonacci hashing, so that indices in even steps do not crowd.
    uint64_t at =
        is_direct_ ? uint64_t(index) : uint64_t(index) * 0x9e3779b97f4a7c15 >> (64 - bits_);
    while (table_[at] != kFree && indices_[table_[at]] != index) at = (at + 1) % (1ull << bits_);
    if (table_[at] == kFree) {
      indices_[count_] = index;
      table_[at] = count_++;
    }
    return table_[at];
  }

  int64_t count() const { return count_; }
  int64_t index(int64_t slot) const { return indices_[slot]; }

 private:
  static constexpr int64_t kFree = -1;
  int bits_ = 1;
  bool is_direct_;
  int64_t* table_;
  int64_t* indices_;
  int64_t count_ = 0;
};

// Keeps a sum in W for each element that is written, and rounds it once.
//
// Only steps along the indexed axis can reach one element twice. So each place in the other axes is
// a task, which takes those steps in order, and no result depends on the number of threads. If a
// row has one index, a task takes a tile of its columns.
template <class W>
class WideScatter {
 public:
  explicit WideScatter(const OwProgram& program) : across_(program) {
    for (int axis = 0; axis < program.ndim; ++axis) {
      if (program.operands[0].strides[axis] != 0 || program.shape[axis] == 1) continue;
      steps_ = std::exchange(across_.shape[axis], 1);
      source_step_ = program.operands[1].strides[axis];
      index_step_ = program.operands[2].strides[axis];
    }
    if (program.operands[2].strides[program.ndim - 1] == 0)
      width_ = Least(RowLength(across_), kMostColumns);
  }

  void Run(Context& ctx) const {
    const int64_t length = RowLength(across_);
    const int64_t tiles = (length + width_ - 1) / width_;
    const int64_t most = Least(steps_, across_.extent);
    const int64_t grain = kGrain / (steps_ * width_) + 1;
    ctx.parallel_for(RowCount(across_) * tiles, grain, [&](int64_t begin, int64_t end) {
      Spare spare;
      Slots slots(spare, most, across_.extent);
      W* const sums = static_cast<W*>(spare.Take(sizeof(W) * size_t(most * width_)));
      Walker walker(across_, begin / tiles);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t column = task % tiles * width_;
        RunTask(walker, column, Least(length - column, width_), slots, sums);
        if (column + width_ >= length) walker.NextRow();
      }
    });
  }

 private:
  static constexpr int64_t kMostColumns = 256;

  void RunTask(const Walker& walker, int64_t column, int64_t width, Slots& slots, W* sums) const {
    const OwOperand& out = across_.operands[0];
    const OwOperand& source = across_.operands[1];
    const OwOperand& indexer = across_.operands[2];
    const auto out_at = [&](int64_t index) {
      return walker.Address(0, column) + index * across_.step * ItemSize(out);
    };
    const auto source_at = [&](int64_t step) {
      return walker.Address(1, column) + step * source_step_ * ItemSize(source);
    };
    int64_t indices[kTile];
    W values[kTile];
    slots.Clear();
    for (int64_t first = 0; first < steps_; first += kTile) {
      const int64_t count = Least(steps_ - first, kTile);
      ReadElements(indices, walker.Address(2, column) + first * index_step_ * ItemSize(indexer),
                   indexer.dtype, index_step_, count);
      if (width == 1) ReadElements(values, source_at(first), source.dtype, source_step_, count);
      for (int64_t i = 0; i < count; ++i) {
        if (indices[i] < 0) continue;
        const int64_t known = slots.count();
        W* const sum = sums + slots.Of(indices[i]) * width;
        if (slots.count() > known)
          ReadElements(sum, out_at(indices[i]), out.dtype, walker.Step(0), width);
        if (width == 1) {
          *sum = Scalar<OW_ADD>(*sum, values[i]);
          continue;
        }
        ReadElements(values, source_at(first + i), source.dtype, walker.Step(1), width);
        for (int64_t j = 0; j < width; ++j) sum[j] = Scalar<OW_ADD>(sum[j], values[j]);
      }
    }
    for (int64_t slot = 0; slot < slots.count(); ++slot)
      WriteElements(out_at(slots.index(slot)), out.dtype, walker.Step(0), sums + slot * width,
                    width);
  }

  OwProgram across_;   // the program, with the size 1 for its indexed axis
  int64_t steps_ = 1;  // that axis's own size
  int64_t source_step_ = 0;
  int64_t index_step_ = 0;
  int64_t width_ = 1;  // the columns of a task
};

template <class Fn>
void ForEachRow(Context& ctx, const OwProgram& p, Fn fn) {
  NeedCpu(ctx);
  ctx.parallel_for(RowCount(p), kGrain / (RowLength(p) + 1) + 1, [&](int64_t begin, int64_t end) {
    Walker walker(p, begin);
    Spare spare;
    for (int64_t row = begin; row < end; ++row, walker.NextRow()) {
      fn(walker, spare);
      spare.Reuse();
    }
  });
}

template <class W>
void CumsumAs(Context& ctx, const OwProgram& p) {
  ForEachRow(ctx, p, [&](const Walker& walker, Spare&) {
    W values[kTile];
    W total = 0;
    for (int64_t column = 0; column < RowLength(p); column += kTile) {
      const int64_t count = Least(RowLength(p) - column, kTile);
      ReadElements(values, walker.Address(1, column), p.operands[1].dtype, walker.Step(1), count);
      for (int64_t i = 0; i < count; ++i) {
        total = Scalar<OW_ADD>(total, values[i]);
        values[i] = total;
      }
      WriteElements(walker.Address(0, column), p.operands[0].dtype, walker.Step(0), values, count);
    }
  });
}

using Entry = std::pair<int64_t, int64_t>;  // a key, and its place

template <class W>
void ReadKeys(const Walker& walker, Entry* entries) {
  W values[kTile];
  for (int64_t column = 0; column < RowLength(walker.p); column += kTile) {
    const int64_t count = Least(RowLength(walker.p) - column, kTile);
    ReadElements(values, walker.Address(2, column), walker.p.operands[2].dtype, walker.Step(2),
                 count);
    for (int64_t i = 0; i < count; ++i)
      entries[column + i] = {SortKey(values[i], walker.p.kind == OW_LARGEST), column + i};
  }
}

}  // namespace

template <class W>
void ReadElements(W* to, const char* from, OwDataType dtype, int64_t step, int64_t count) {
  WithType(dtype, [&](auto* type) {
    const auto* typed = reinterpret_cast<const std::remove_pointer_t<decltype(type)>*>(from);
    for (int64_t i = 0; i < count; ++i) to[i] = W(typed[i * step]);
  });
}

template <class W>
void WriteElements(char* to, OwDataType dtype, int64_t step, const W* from, int64_t count) {
  WithType(dtype, [&](auto* type) {
    using T = std::remove_pointer_t<decltype(type)>;
    T* const typed = reinterpret_cast<T*>(to);
    if (step == 1) {  // the compiler makes vector code of this
      for (int64_t i = 0; i < count; ++i) typed[i] = T(Loaded<T>(from[i]));
      return;
    }
    for (int64_t i = 0; i < count; ++i) typed[i * step] = T(Loaded<T>(from[i]));
  });
}
template void WriteElements(char*, OwDataType, int64_t, const double*, int64_t);
template void WriteElements(char*, OwDataType, int64_t, const int64_t*, int64_t);

void RunGather(Context& ctx, const OwProgram& p) {
  NeedCpu(ctx);
  CheckIndices(p);
  const int64_t size = ItemSize(p.operands[0]);
  ctx.parallel_for(RowCount(p), kGrain / RowLength(p) + 1, [&](int64_t begin, int64_t end) {
    ForEachStretch(
        p, begin, end, [&](const Walker& walker, int64_t column, int64_t count, int64_t* indices) {
          const int64_t run = walker.Step(2) ? 1 : count;  // the elements that share an index
          for (int64_t i = 0; i < count; i += run) {
            char* const to = walker.Address(0, column + i);
            if (indices[i] < 0) {
              CopyElements(to, walker.Step(0), kZeros, 0, run, size);
              continue;
            }
            CopyElements(to, walker.Step(0),
                         walker.Address(1, column + i) + indices[i] * p.step * size, walker.Step(1),
                         run, size);
          }
        });
  });
}

// Threads share out an axis along which no two places are one element. So of several writes to an
// element the last stays, however many threads there are.
void RunScatter(Context& ctx, const OwProgram& whole) {
  NeedCpu(ctx);
  CheckIndices(whole);
  int shared = 0;
  while (shared < whole.ndim && whole.operands[0].strides[shared] == 0) ++shared;
  if (shared == whole.ndim) return ScatterInOrder(whole);
  if (shared == whole.ndim - 1 && whole.operands[2].strides[shared] == 0 &&
      RowCount(whole) >= 4 * kShares && RowLength(whole) >= kTile) {
    // Whole rows move. Each place belongs to one thread, so the last write to it still stays.
    const int64_t grain = kShares * 2 * kGrain / (RowCount(whole) * RowLength(whole)) + 1;
    return ctx.parallel_for(
        kShares, grain, [&](int64_t first, int64_t last) { ScatterInOrder(whole, first, last); });
  }
  const int64_t length = whole.shape[shared];
  const int64_t least =
      shared == whole.ndim - 1 ? kTile : 1;  // so that threads share no cache line
  const int64_t grain = 4 * kGrain * length / (RowCount(whole) * RowLength(whole)) + least;
  ctx.parallel_for(length, grain, [&](int64_t begin, int64_t end) {
    OwProgram part = whole;
    part.shape[shared] = end - begin;
    for (OwOperand* operand = part.operands; operand < part.operands + 3; ++operand) {
      const int64_t bytes = begin * operand->strides[shared] * ItemSize(*operand);
      operand->data = static_cast<char*>(operand->data) + bytes;
    }
    ScatterInOrder(part);
  });
}

void RunScatterAdd(Context& ctx, const OwProgram& p) {
  NeedCpu(ctx);
  CheckIndices(p);
  const int64_t size = ItemSize(p.operands[0]);
  if (IsFloating(p.operands[0].dtype))
    return size == 8 ? ScatterAddInPlace<double>(p) : WideScatter<double>(p).Run(ctx);
  if (size == 8) return ScatterAddInPlace<int64_t>(p);
  return size == 4 ? ScatterAddInPlace<int32_t>(p) : WideScatter<int64_t>(p).Run(ctx);
}

void RunCumsum(Context& ctx, const OwProgram& p) {
  if (IsFloating(p.operands[1].dtype)) return CumsumAs<double>(ctx, p);
  return CumsumAs<int64_t>(ctx, p);
}

void RunTopK(Context& ctx, const OwProgram& p) {
  const int64_t length = RowLength(p);
  const int64_t k = p.extent;
  ForEachRow(ctx, p, [&](const Walker& walker, Spare& spare) {
    Entry* const entries = static_cast<Entry*>(spare.Take(size_t(length) * sizeof(Entry)));
    if (IsFloating(p.operands[2].dtype)) {
      ReadKeys<double>(walker, entries);
    } else {
      ReadKeys<int64_t>(walker, entries);
    }
    if (k < length / 4) {
      std::partial_sort(entries, entries + k, entries + length);
    } else {
      std::sort(entries, entries + length);
    }
    for (int64_t i = 0; i < k; ++i) {
      memcpy(walker.Address(0, i), walker.Address(2, entries[i].second),
             size_t(ItemSize(p.operands[0])));
      WriteElements(walker.Address(1, i), p.operands[1].dtype, 1, &entries[i].second, 1);
    }
  });
}

}  // namespace ow::detail

OW_DETAIL_END_EXACT
