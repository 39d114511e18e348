// Where one GPU thread reads and writes.
#ifndef OPWRIGHT_PORTABLE_SIMT_PLACE_H_
#define OPWRIGHT_PORTABLE_SIMT_PLACE_H_

#include <opwright/portable/simt/thread.h>

namespace ow::detail {

// Packed operands get lanes that make one 16-byte load of the widest tensor. Any others get one
// lane.
template <class Step>
inline constexpr int kPackedLanes = Step::kWidestElement == 1 ? 8 : 16 / Step::kWidestElement;

// One piece of a row: a thread's lanes of each operand.
template <class Step, int kLanes>
struct SimtPlace {
  using Backend = Simt<typename Step::Real, kLanes>;

  template <class T, int kRole>
  OW_FN Value<Loaded<T>, Backend> Load(int operand) const {
    return {{},
            Backend::template Cast<Loaded<T>, T>(
                start.template Load<T, kLanes, kRole>(operand, column))};
  }

  template <class T, int kRole, int kOperand>
  OW_FN auto Read() const {
    return Load<T, kRole>(kOperand);
  }

  template <class T, int kOperand, class V>
  OW_FN void Write(const V& value) const {
    if (!(per_row >> kOperand & 1))
      start.Store(kOperand, column, Backend::template Cast<T, Loaded<T>>(value.raw));
  }

  const RowStart<Step::kOperands>& start;
  int64_t column;
  int piece = 0;         // among those that the thread holds
  unsigned per_row = 0;  // the outputs to leave alone
};

}  // namespace ow::detail

#endif  // OPWRIGHT_PORTABLE_SIMT_PLACE_H_
