// Moving through a program's shape, for loops.cc and indexed.cc.
#ifndef OPWRIGHT_PORTABLE_CPU_WALK_H_
#define OPWRIGHT_PORTABLE_CPU_WALK_H_

#include <opwright/dtypes.h>
#include <opwright/portable/cpu/loops.h>
#include <opwright/portable/scalar.h>

namespace ow::detail {

inline constexpr int64_t kGrain = 16384;  // elements that repay waking a thread

inline int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }

inline int64_t Product(const int64_t* begin, const int64_t* end) {
  int64_t product = 1;
  while (begin < end) product *= *begin++;
  return product;
}

inline int64_t RowCount(const OwProgram& p) { return Product(p.shape, p.shape + p.ndim - 1); }
inline int64_t RowLength(const OwProgram& p) { return p.shape[p.ndim - 1]; }
inline int64_t ItemSize(const OwOperand& operand) { return operand.dtype.bits / 8; }

// Where each operand's current row starts.
struct Walker {
  Walker(const OwProgram& program, int64_t row) : p(program) {
    for (int i = 0; i < p.operand_count; ++i) offsets[i] = 0;
    for (int axis = p.ndim - 2; axis >= 0; --axis) {
      const bool divides = axis > 0 && row != 0;  // an empty shape has only the row 0
      at[axis] = divides ? row % p.shape[axis] : row;
      row = divides ? row / p.shape[axis] : 0;
      for (int i = 0; i < p.operand_count; ++i)
        offsets[i] += at[axis] * p.operands[i].strides[axis];
    }
  }

  void NextRow() {
    for (int axis = p.ndim - 2; axis >= 0; --axis) {
      const int64_t move = ++at[axis] < p.shape[axis] ? 1 : 1 - std::exchange(at[axis], 0);
      for (int i = 0; i < p.operand_count; ++i) offsets[i] += move * p.operands[i].strides[axis];
      if (at[axis]) return;
    }
  }

  // Up to the end of the axis before the last, the rows are evenly spaced.
  int64_t EvenRowsLeft() const { return p.shape[p.ndim - 2] - at[p.ndim - 2]; }
  void SkipEvenRows(int64_t count) {
    at[p.ndim - 2] += count - 1;
    for (int i = 0; i < p.operand_count; ++i)
      offsets[i] += (count - 1) * p.operands[i].strides[p.ndim - 2];
    NextRow();
  }

  int64_t Step(int i) const { return p.operands[i].strides[p.ndim - 1]; }
  int64_t Offset(int i, int64_t column) const { return offsets[i] + column * Step(i); }
  char* Address(int i, int64_t column = 0) const {
    return static_cast<char*>(p.operands[i].data) + Offset(i, column) * ItemSize(p.operands[i]);
  }

  const OwProgram& p;
  int64_t at[OW_MAX_RANK];
  int64_t offsets[OW_MAX_OPERANDS];
};

// Copies `count` elements of `size` bytes. The steps are in elements.
void CopyElements(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count,
                  int64_t size);

// Calls fn(static_cast<T*>(nullptr)) for the C++ type T of a dtype.
template <class Fn>
void WithType(OwDataType dtype, Fn fn) {
  const auto call = [&](auto* type) {
    if constexpr (!std::is_same_v<decltype(type), void*>) fn(type);
  };
  switch (dtype.code * 256 + dtype.bits) {
#define OW_DETAIL_ROW(id, name, portable, code, bits, ...) \
  case code * 256 + bits: return call(static_cast<portable*>(nullptr));
    OW_FOR_EACH_DTYPE(OW_DETAIL_ROW)
#undef OW_DETAIL_ROW
  }
}

inline bool IsFloating(OwDataType dtype) {
  return dtype.code != opwright::kIntCode && dtype.code != opwright::kUIntCode &&
         dtype.code != opwright::kBoolCode;
}

// Between any dtype and W, which is double or int64_t. indexed.cc defines them.
template <class W>
void ReadElements(W* to, const char* from, OwDataType dtype, int64_t step, int64_t count);
template <class W>
void WriteElements(char* to, OwDataType dtype, int64_t step, const W* from, int64_t count);

void NeedCpu(const Context& ctx);

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_CPU_WALK_H_
