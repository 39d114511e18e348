// Types and shapes on the call path: the twin of opwright/schema/solver.py.
#ifndef OPWRIGHT_DETAIL_CALL_SHAPES_H_
#define OPWRIGHT_DETAIL_CALL_SHAPES_H_

#include <opwright/detail/call/fault.h>
#include <opwright/detail/call/plan.h>

#include <algorithm>

namespace opwright {

inline bool HasTypesOf(const Plan& plan, int combination, const Param& param, const Value& value) {
  if (!value.known()) return plan.DefaultFits(param, combination);
  if (param.kind == Kind::kDType) return value.integer == plan.DTypeOf(param, combination);
  if (!param.holds_tensors()) return true;
  if (param.csr && value.tensors->parts->dtype != plan.IndexDTypeOf(param, combination))
    return false;
  const DType wanted = plan.DTypeOf(param, combination);
  for (int64_t i = 0; i < value.size; ++i) {
    if (!value.tensors[i].absent() && value.tensors[i].dtype != wanted) return false;
  }
  return true;
}

// The first declared combination of types that the first `count` slots agree with, or -1.
inline int FindCombination(const Plan& plan, const Value* slots, int count) {
  int combination = 0;
  int slot = 0;
  while (slot < count) {
    const Param& param = plan.ParamAt(slot);
    const int tried = combination;
    while (!HasTypesOf(plan, combination, param, slots[slot])) {
      if (++combination == plan.combination_count) return -1;
    }
    // The earlier slots must agree with the new combination too.
    slot = combination == tried || slot == 0 ? slot + 1 : 0;
  }
  return combination;
}

// Gives the names of sizes their values, in their slots. It throws a Fault.
class ShapeSolver {
 public:
  ShapeSolver(const Plan& plan, Value* slots, Arena& arena)
      : plan_(plan), slots_(slots), arena_(arena) {}

  // Matches the tensors in the first `count` slots with their declared shapes.
  void BindSizes(int count) {
    for (int slot = 0; slot < count; ++slot) {
      if (!slots_[slot].holds_tensors()) continue;
      for (int64_t index = 0; index < slots_[slot].size; ++index) {
        if (slots_[slot].tensors[index].absent()) continue;
        const Place place{slot, index};
        if (!Match(place)) waiting_tensors_.Append(place, arena_);
      }
    }
    // Bare names bind first, and an expression is solved only when none is left to bind.
    while (waiting_tensors_.first || equations_.first) {
      progress_ = false;
      Retry(waiting_tensors_);
      if (!progress_) Retry(equations_);
      if (!progress_) break;
    }
  }

  // One that reads an absent optional is skipped.
  void CheckRequirements() {
    for (const Requirement& requirement : plan_.require) {
      const Value holds = ValueOf(requirement.test);
      if (holds.known() && !Truth(holds))
        throw Fault{Fault::kRequirement, {}, {}, requirement.text.c_str()};
    }
  }

  // It has -1 for a `?` size, and is unknown if the call makes no such tensor.
  Value ShapeOf(const Param& result) {
    if (!result.holds_tensors()) return {};
    if (result.condition) {
      const Value is_made = ValueOf(*result.condition);
      if (!is_made.known() || !Truth(is_made)) return {};
    }
    int64_t* const sizes = arena_.Array<int64_t>(OW_MAX_RANK);
    int64_t rank = 0;
    for (const Item& item : result.shape) {
      const bool dynamic = item.dim == Dim::kDynamic;
      const Value value = dynamic ? Value::Int(-1) : ValueOf(item);
      if (!value.known()) ThrowUndefined("a result needs a size that nothing gives");
      const int64_t* const own = item.is_run() ? value.ints : &value.integer;
      const int64_t count = item.is_run() ? value.size : 1;
      if (rank + count > OW_MAX_RANK) ThrowUndefined("a result has too many dimensions");
      for (int64_t i = 0; i < count; ++i) {
        if (own[i] < 0 && !dynamic) ThrowUndefined("a result has a negative size");
        sizes[rank++] = own[i];
      }
    }
    return Value::Ints(sizes, rank);
  }

 private:
  // An item's expression must equal the sizes that the tensor at `place` has there.
  struct Equation {
    Place place;
    const Item* item;
    Value actual;
  };

  template <class Task>
  struct Queue {
    struct Node {
      Task task;
      Node* next;
    };
    Node* first = nullptr;
    Node** end = &first;

    void Append(const Task& task, Arena& arena) {
      *end = arena.Copy(Node{task, nullptr});
      end = &(*end)->next;
    }
  };

  template <class Task>
  void Retry(Queue<Task>& queue) {
    auto* node = std::exchange(queue.first, nullptr);
    queue.end = &queue.first;
    for (; node; node = node->next) {
      if (!Match(node->task)) queue.Append(node->task, arena_);
    }
  }

  [[noreturn]] static void ThrowUndefined(const char* reason) {
    throw Fault{Fault::kUndefined, {}, {}, reason};
  }

  [[noreturn]] static void ThrowMismatch(Place place) { throw Fault{Fault::kShape, place}; }

  Value ValueOf(const Expression& expression) {
    const Value value = Evaluate(expression, slots_, arena_);
    if (value.tag == Value::kUndefined) ThrowUndefined(value.text);
    return value;
  }

  Value ValueOf(const Item& item) {
    if (item.is_name()) return slots_[item.slot];
    return item.is_expression() ? ValueOf(item.expression) : Value();
  }

  // False if it must wait, since the lengths of two of its runs are still unknown.
  bool Match(Place place) {
    const Tensor& tensor = slots_[place.slot].tensors[place.index];
    const std::vector<Item>& items = plan_.ParamAt(place.slot).shape;

    constexpr int64_t kOpen = -1;
    int64_t* const lengths = arena_.Array<int64_t>(items.size());
    int64_t spare_axes = tensor.view.ndim;
    int open_runs = 0;
    for (size_t i = 0; i < items.size(); ++i) {
      lengths[i] = 1;
      if (items[i].is_run()) {
        const Value run = ValueOf(items[i]);
        lengths[i] = run.known() ? run.size : kOpen;
      }
      if (lengths[i] == kOpen) {
        ++open_runs;
      } else {
        spare_axes -= lengths[i];
      }
    }
    if (open_runs > 1) return false;
    if (spare_axes < 0 || (spare_axes > 0 && open_runs == 0)) ThrowMismatch(place);

    const int64_t* sizes = tensor.shape;
    for (size_t i = 0; i < items.size(); ++i) {
      const Item& item = items[i];
      const int64_t length = lengths[i] == kOpen ? spare_axes : lengths[i];
      const Value actual = item.is_run() ? Value::Ints(sizes, length) : Value::Int(*sizes);
      sizes += length;
      if (item.is_name()) {
        BindName(item.slot, actual, place);
      } else if (item.is_expression()) {
        equations_.Append({place, &item, actual}, arena_);
      }
    }
    progress_ = true;
    return true;
  }

  void BindName(int slot, const Value& actual, Place place) {
    if (slots_[slot].known()) {
      if (!Equal(slots_[slot], actual)) ThrowMismatch(place);
    } else if (slot >= int(plan_.args.size())) {  // an absent attribute stays absent
      slots_[slot] = actual;
    }
  }

  // Checks it, or solves it for the one name that it lacks. False if it must wait.
  bool Match(const Equation& equation) {
    const Item& item = *equation.item;
    const Value value = ValueOf(item);
    if (value.known()) {
      if (!Equal(value, equation.actual)) ThrowMismatch(equation.place);
      return true;
    }
    const int64_t missing = value.integer;
    if (!std::count(item.linear_in.begin(), item.linear_in.end(), missing)) return false;

    // It is linear in that name, so its values at 0 and 1 give the whole line.
    const auto value_at = [&](int64_t trial) {
      slots_[missing] = Value::Int(trial);
      const Value outcome = ValueOf(item);
      slots_[missing] = Value();
      return outcome;
    };
    const Value at_zero = value_at(0);
    if (!at_zero.known()) return false;
    const Value at_one = value_at(1);
    if (!at_one.known()) return false;

    const Int128 slope = Int128(at_one.integer) - at_zero.integer;
    const Int128 rise = Int128(equation.actual.integer) - at_zero.integer;
    if (slope == 0 && rise == 0) return false;
    const bool fits = slope == int64_t(slope) && rise == int64_t(rise);
    if (!fits || slope == 0 || rise % slope != 0 || rise / slope < 0) ThrowMismatch(equation.place);
    slots_[missing] = Value::Int(int64_t(rise / slope));
    progress_ = true;
    return true;
  }

  const Plan& plan_;
  Value* const slots_;
  Arena& arena_;
  Queue<Place> waiting_tensors_;
  Queue<Equation> equations_;
  bool progress_ = false;
};

// Fills `shape` from a result's `declared` one and the `sizes` that its kernel asks for. Returns
// null, or the end of a sentence that says what is wrong with them.
inline const char* SolveDynamic(const Param& result, const Value& declared, const int64_t* sizes,
                                int count, Value* slots, int64_t* shape) {
  const bool whole = count == declared.size;
  if (!whole && count != std::count(declared.ints, declared.ints + declared.size, -1))
    return ". Give its whole shape, or only its '?' sizes.";
  const Item* item = result.shape.data();
  for (int axis = 0; axis < declared.size; ++axis) {
    const bool open = declared.ints[axis] < 0;
    shape[axis] = whole || open ? *sizes++ : declared.ints[axis];
    if (shape[axis] < 0 || (!open && shape[axis] != declared.ints[axis]))
      return ", which do not fit the declaration";
    if (!open) continue;

    // Another result may share this `?` size.
    while (item->dim != Dim::kDynamic) ++item;
    Value& named = slots[item->slot];
    ++item;
    if (named.known() && named.integer != shape[axis])
      return ", but that '?' size has another value already";
    named = Value::Int(shape[axis]);
  }
  return nullptr;
}

}  // namespace opwright

#endif  // OPWRIGHT_DETAIL_CALL_SHAPES_H_
