// Hands a functor its operands. Whatever is strided or broadcast goes through a small buffer here,
// so each functor is compiled for contiguous data alone.
#ifndef OPWRIGHT_PORTABLE_CPU_STAGE_H_
#define OPWRIGHT_PORTABLE_CPU_STAGE_H_

#include <opwright/portable/cpu/walk.h>

namespace ow::detail {

inline constexpr int64_t kLine = 64;                // bytes
inline constexpr int64_t kTile = 1024;              // elements
inline constexpr int64_t kBeyondCaches = 32 << 20;  // bytes of output

// Whether a functor can take an operand without its row being copied.
inline bool IsDirect(const OwProgram& p, int operand) {
  const int64_t step = p.operands[operand].strides[p.ndim - 1];
  if (step == 0 && operand >= p.output_count && p.kind != OW_ROWS) return true;
  return step == 1 && p.operands[operand].role == OW_ROLE_TENSOR;
}

inline bool AreDirect(const OwProgram& p) {
  for (int i = 0; i < p.operand_count; ++i) {
    if (!IsDirect(p, i)) return false;
  }
  return true;
}

// One thread's buffers, and the calls of the body through them.
class Stage {
 public:
  Stage(const OwProgram& program, Body body, const void* closure, int64_t capacity)
      : p_(program), body_(body), closure_(closure), capacity_(capacity) {
    for (int i = 0; i < p_.operand_count; ++i) {
      const OwOperand& operand = p_.operands[i];
      const int64_t step = operand.strides[p_.ndim - 1];
      Way way = IsDirect(p_, i) ? kRepeated : kBuffered;
      if (operand.role == OW_ROLE_PER_ROW || (way == kRepeated && step == 1)) way = kInPlace;
      routes_[i] = {way, static_cast<char*>(operand.data), ItemSize(operand), nullptr, 0, -1};
      stretch.reach[i] = way == kRepeated ? 0 : -1;
    }
  }

  // A stretch of the walker's row. Operands before `first` are the caller's to set.
  void Run(const Walker& walker, int64_t column, int64_t count, int first = 0,
           bool streams = false) {
    for (int i = first; i < p_.operand_count; ++i) {
      const Route& route = routes_[i];
      if (route.way == kInPlace) {
        stretch.data[i] = route.start + (walker.offsets[i] + column) * route.item;
      } else if (route.way == kRepeated) {
        Repeat(i, walker.offsets[i]);
      } else {
        Gather(walker, i, column, count);
      }
    }
    stretch.length = count;
    stretch.streamed_from = streams ? FirstAligned() : -1;
    stretch.spare.Reuse();
    body_(closure_, stretch);
    for (int i = first; i < p_.output_count; ++i) {
      if (routes_[i].way == kBuffered)
        CopyElements(walker.Address(i, column), walker.Step(i), stretch.data[i], 1, count,
                     routes_[i].item);
    }
  }

  // Several short rows as one stretch. It leaves the walker after them.
  void RunJoined(Walker& walker, int64_t rows) {
    const int64_t length = RowLength(p_);
    Walker behind = walker;
    for (int i = 0; i < p_.operand_count; ++i) {
      stretch.data[i] = Buffer(i);
      stretch.reach[i] = -1;
    }
    const auto part = [&](int i, int64_t row) {
      return stretch.data[i] + row * length * routes_[i].item;
    };
    for (int64_t row = 0; row < rows; ++row, walker.NextRow()) {
      for (int i = p_.output_count; i < p_.operand_count; ++i)
        Fill(walker, i, 0, length, part(i, row));
    }
    stretch.length = rows * length;
    stretch.spare.Reuse();
    body_(closure_, stretch);
    for (int64_t row = 0; row < rows; ++row, behind.NextRow()) {
      for (int i = 0; i < p_.output_count; ++i)
        CopyElements(behind.Address(i), behind.Step(i), part(i, row), 1, length,
                     ItemSize(p_.operands[i]));
    }
  }

  Stretch stretch;

 private:
  enum Way { kInPlace, kRepeated, kBuffered };
  struct Route {
    Way way;
    char* start;
    int64_t item;  // bytes
    char* buffer;
    int64_t held_offset;  // of the elements that the buffer has
    int64_t held_count;
  };

  char* Buffer(int i) {
    Route& route = routes_[i];
    if (!route.buffer)
      route.buffer = static_cast<char*>(memory_.Take(size_t(capacity_ * route.item)));
    return route.buffer;
  }

  template <class T>
  static void Spread(char* to, const void* from) {
    T value;
    memcpy(&value, from, sizeof value);
    for (int64_t lane = 0; lane < kMostAtOnce; ++lane)
      memcpy(to + lane * sizeof value, &value, sizeof value);
  }

  void Repeat(int i, int64_t offset) {
    const Route& route = routes_[i];
    char* const to = stretch.data[i] = repeated_[i];
    if (p_.operands[i].role == OW_ROLE_INDEX) return Spread<int64_t>(to, &offset);
    const char* const from = route.start + offset * route.item;
    if (route.item == 4) return Spread<uint32_t>(to, from);
    if (route.item == 2) return Spread<uint16_t>(to, from);
    return route.item == 8 ? Spread<uint64_t>(to, from) : Spread<uint8_t>(to, from);
  }

  // What is broadcast is often in the buffer already.
  void Gather(const Walker& walker, int i, int64_t column, int64_t count) {
    Route& route = routes_[i];
    stretch.data[i] = Buffer(i);
    const int64_t offset = walker.Offset(i, column);
    if (i < p_.output_count || (route.held_offset == offset && route.held_count >= count)) return;
    Fill(walker, i, column, count, route.buffer);
    route.held_offset = offset;
    route.held_count = count;
  }

  void Fill(const Walker& walker, int i, int64_t column, int64_t count, char* to) const {
    const int64_t step = walker.Step(i);
    const int64_t first = walker.Offset(i, column);
    if (p_.operands[i].role != OW_ROLE_INDEX)
      return CopyElements(to, 1, walker.Address(i, column), step, count, ItemSize(p_.operands[i]));
    for (int64_t j = 0; j < count; ++j) reinterpret_cast<int64_t*>(to)[j] = first + j * step;
  }

  // The first element at which every output starts a cache line, or -1.
  int64_t FirstAligned() const {
    int64_t first = -1;
    for (int i = 0; i < p_.output_count; ++i) {
      if (p_.operands[i].role != OW_ROLE_TENSOR) continue;
      const int64_t item = ItemSize(p_.operands[i]);
      const intptr_t address = reinterpret_cast<intptr_t>(stretch.data[i]);
      if (first < 0) first = (-address & (kLine - 1)) / item;
      if ((address + first * item) % kLine) return -1;
    }
    return first < stretch.length ? first : -1;
  }

  const OwProgram& p_;
  const Body body_;
  const void* const closure_;
  const int64_t capacity_;
  Spare memory_;
  Route routes_[OW_MAX_OPERANDS];
  alignas(kLine) char repeated_[OW_MAX_OPERANDS][kMostAtOnce * 8];
};

// Which inputs of a large step are fetched ahead of their use. The processor's own prefetcher
// stops at each page, and at the end of each row that is a part of a longer one.
class Lookahead {
 public:
  explicit Lookahead(const OwProgram& p) {
    if (RowCount(p) * RowLength(p) < 1 << 18) return;
    for (int i = p.output_count; i < p.operand_count && count_ < 2; ++i) {
      const OwOperand& input = p.operands[i];
      if (input.role != OW_ROLE_TENSOR || input.strides[p.ndim - 1] != 1) continue;
      const int64_t distance = Distance(p, input);
      if (distance == 0 || (count_ > 0 && ItemSize(input) != item_)) continue;
      item_ = ItemSize(input);
      inputs_[count_++] = {i, distance};
    }
    if (count_ == 1) inputs_[1] = inputs_[0];
  }

  void Aim(const Walker& walker, int64_t column, Stretch& stretch) const {
    if (!count_) return;
    stretch.ahead_item_size = item_;
    for (int i = 0; i < 2; ++i)
      stretch.ahead[i] = walker.Address(inputs_[i].operand, column) + inputs_[i].distance;
  }

 private:
  // To the next row, or in a map's long row to the next page. 0 if there is nothing to fetch.
  static int64_t Distance(const OwProgram& p, const OwOperand& input) {
    constexpr int64_t kPage = 4096;
    const int64_t next_row = p.ndim > 1 ? input.strides[p.ndim - 2] * ItemSize(input) : 0;
    const bool is_long = RowLength(p) * ItemSize(input) > 4 * kPage;
    return p.kind != OW_ROWS && is_long ? kPage : next_row;
  }

  struct Input {
    int operand;
    int64_t distance;  // bytes
  } inputs_[2];        // an only input takes both places
  int count_ = 0;
  int64_t item_ = 0;
};

// Whether rows should be written past the caches.
inline bool Streams(const OwProgram& p) {
  int64_t bytes = 0;
  for (int i = 0; i < p.output_count; ++i) {
    const OwOperand& output = p.operands[i];
    if (output.role != OW_ROLE_TENSOR) continue;
    for (int j = p.output_count; j < p.operand_count; ++j) {
      if (p.operands[j].data == output.data) return false;  // reading it has put it in the cache
    }
    if (output.strides[p.ndim - 1] != 1) return false;
    bytes += RowCount(p) * RowLength(p) * ItemSize(output);
  }
  return bytes >= kBeyondCaches && RowLength(p) >= kTile / 4;
}

inline void FinishStreaming() {
#ifdef __x86_64__
  asm volatile("sfence" ::: "memory");
#endif
}

// The stage of an `ow::rows` step, from one row on.
class RowStage {
 public:
  RowStage(const OwProgram& program, Body body, const void* closure, int64_t first_row)
      : p_(program), stage_(p_, body, closure, RowLength(p_)), walker_(p_, first_row) {}
  ~RowStage() {
    if (streams_) FinishStreaming();
  }

  void RunNext() {
    lookahead_.Aim(walker_, 0, stage_.stretch);
    stage_.Run(walker_, 0, RowLength(p_), 0, streams_);
    walker_.NextRow();
  }

 private:
  const OwProgram& p_;
  Stage stage_;
  Walker walker_;
  const Lookahead lookahead_{p_};
  const bool streams_ = Streams(p_);
};

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_STAGE_H_
