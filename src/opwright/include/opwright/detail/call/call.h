// The call core: all that happens between a caller's arguments and a kernel, for every caller.
//
// It has three fronts: eager calls and graph nodes in the call module, and the TVM-FFI export. A
// front derives from Call, puts the arguments in their slots, and then takes these steps:
//
//   SolveTypes, Validate, choose a kernel, AllocateResults, run it under a Host (host.h)
//
// The core needs no Python, and is all in headers so that an exported module can compile it.
#ifndef OPWRIGHT_DETAIL_CALL_CALL_H_
#define OPWRIGHT_DETAIL_CALL_CALL_H_

#include <opwright/detail/call/overlap.h>
#include <opwright/detail/call/shapes.h>

namespace opwright {

class Call {
 public:
  Call(const Call&) = delete;

  const Plan& plan() const { return plan_; }
  Arena& arena() { return arena_; }
  int combination() const { return combination_; }
  OwDevice device() const { return device_; }
  const Value& argument(int number) const { return slots_[number]; }
  const Value& result(int number) const { return slots_[arg_count_ + number]; }
  const Value& result_shape(int number) const { return shapes_[number]; }

  static constexpr const char* kAllocatedAlready = " after it had been allocated already";

  // Allocates a dense result whose sizes the kernel gives. Returns null, or as SolveDynamic does.
  const char* AllocateDynamic(int result, const int64_t* sizes, int count) {
    if (slots_[arg_count_ + result].known()) return kAllocatedAlready;
    const Value& declared = shapes_[result];
    int64_t shape[OW_MAX_RANK];
    if (const char* why =
            SolveDynamic(plan_.results[result], declared, sizes, count, slots_, shape))
      return why;
    AllocateResult(result, Value::Ints(shape, declared.size));
    return nullptr;
  }

 protected:
  explicit Call(const Plan& plan)
      : plan_(plan),
        arg_count_(int(plan.args.size())),
        result_count_(int(plan.results.size())),
        slots_(arena_.Array<Value>(plan.slot_count)),
        shapes_(arena_.Array<Value>(result_count_)),
        deciding_count_(arg_count_),
        writes_(plan.writes) {
    std::fill_n(slots_, plan.slot_count, Value());
  }
  ~Call() = default;

  // Makes `tensor` a new, contiguous one for the result at `place`, or throws.
  virtual void Allocate(Place place, const int64_t* sizes, int ndim, Tensor& tensor) = 0;

  // Puts a contiguous, aligned copy in the place of an input. False if this front copies nothing.
  virtual bool Copy(Place, Tensor&) { return false; }

  // Comes before any input is copied. A front may here present some as contiguous.
  virtual void KeepLayout() {}

  // A front that has Python overrides it for the ops that `infer` their shapes.
  virtual void SolveShapes() {
    ShapeSolver solver(plan_, slots_, arena_);
    solver.BindSizes(deciding_count_);
    solver.CheckRequirements();
    for (int i = 0; i < result_count_; ++i) shapes_[i] = solver.ShapeOf(plan_.results[i]);
  }

  // If none fits, the combination is -1. Validate then refuses the call.
  void SolveTypes() { combination_ = FindCombination(plan_, slots_, deciding_count_); }

  // Finds the device and the results' shapes, or throws a Fault. It writes to no tensor.
  void Validate() {
    if (combination_ < 0) ThrowDTypeFault();
    bool all_dense = true;
    ForEachTensor([&](Place place, const Tensor& tensor) {
      CheckDevice(place, tensor.view.device);
      all_dense &= tensor.contiguous && tensor.aligned;
    });
    if (!writes_ && !all_dense) KeepLayout();
    if (writes_ || !all_dense)
      ForEachTensor([&](Place place, Tensor& tensor) { CheckLayout(place, tensor); });
    SolveShapes();
    if (!writes_) return;
    for (int i = 0; i < result_count_; ++i) CheckDestination(i);
    CheckOverlaps();
  }

  // All but those that have a destination, and those that the kernel allocates.
  void AllocateResults() {
    for (int i = 0; i < result_count_; ++i) {
      const Param& param = plan_.results[i];
      Value& slot = slots_[arg_count_ + i];
      if (!param.holds_tensors()) {
        slot = param.kind == Kind::kFloat ? Value::Float(0) : Value::Int(0);
      } else if (shapes_[i].known() && !slot.known() && !param.sized_by_kernel()) {
        AllocateResult(i, shapes_[i]);
      }
    }
  }

  const Param& ParamAt(int slot) const {
    return IsResult(slot) ? plan_.results[slot - arg_count_] : plan_.args[slot];
  }
  Tensor& TensorAt(Place place) const { return slots_[place.slot].tensors[place.index]; }
  bool IsResult(int slot) const { return slot >= arg_count_; }
  bool IsWritten(int slot) const { return IsResult(slot) || plan_.args[slot].mut; }

  // The shape that a tensor of a result must have.
  const Value& ShapeAt(Place place) const {
    const Value& shape = shapes_[place.slot - arg_count_];
    return shape.tag == Value::kShapes ? shape.shapes[place.index] : shape;
  }

  // Calls visit(place, tensor) for the arguments, and for the results that there are so far.
  template <class Visit>
  void ForEachTensor(Visit visit) {
    for (int slot = 0; slot < arg_count_ + result_count_; ++slot) {
      const Value& value = slots_[slot];
      if (!value.holds_tensors()) continue;
      for (int64_t i = 0; i < value.size; ++i) {
        if (!value.tensors[i].absent()) visit(Place{slot, i}, value.tensors[i]);
      }
    }
  }

  const Plan& plan_;
  const int arg_count_;
  const int result_count_;
  Arena arena_;
  Value* const slots_;
  Value* const shapes_;  // for each result: its sizes, a list of such, or unknown
  int deciding_count_;   // the slots that decide types and sizes: usually just the arguments
  bool writes_;          // there is a `mut` argument or a destination
  int combination_ = 0;
  OwDevice device_ = kCpu;
  Place device_source_;  // the tensor that decided the device, if one did

 private:
  [[noreturn]] __attribute__((cold)) void ThrowDTypeFault() const {
    int slot = 0;
    while (FindCombination(plan_, slots_, slot + 1) >= 0) ++slot;
    throw Fault{Fault::kDType, {slot, -1}};
  }

  // The first tensor that is not declared `host` decides the call's device.
  void CheckDevice(Place place, OwDevice device) {
    if (ParamAt(place.slot).host) {
      if (device != kCpu) throw Fault{Fault::kNotOnHost, place};
    } else if (device_source_.slot < 0) {
      device_source_ = place;
      device_ = device;
    } else if (device != device_) {
      throw Fault{Fault::kOtherDevice, place, device_source_};
    }
  }

  void CheckLayout(Place place, Tensor& tensor) {
    if (tensor.parts) return;  // reading a sparse matrix has laid out its parts
    const bool strided = ParamAt(place.slot).strided;
    const bool written = IsWritten(place.slot);
    if (!written && !strided) {
      if ((tensor.contiguous && tensor.aligned) || Copy(place, tensor)) return;
    }
    if (!tensor.aligned) throw Fault{Fault::kMisaligned, place};
    if (written && tensor.readonly) throw Fault{Fault::kReadOnly, place};
    if (!strided && !tensor.contiguous) throw Fault{Fault::kNotContiguous, place};
    if (written && OverlapsItself(tensor)) throw Fault{Fault::kOverlapsItself, place};
  }

  void CheckDestination(int result) const {
    const int slot = arg_count_ + result;
    const Value& given = slots_[slot];
    if (!given.known()) return;
    const Param& param = plan_.results[result];
    if (!shapes_[result].known()) throw Fault{Fault::kNoSuchResult, {slot, -1}};
    if (param.kind == Kind::kTensors && given.size != shapes_[result].size)
      throw Fault{Fault::kDestinationCount, {slot, -1}};
    const DType dtype = plan_.DTypeOf(param, combination_);
    for (int64_t i = 0; i < given.size; ++i) {
      const Tensor& tensor = given.tensors[i];
      const Value& shape = ShapeAt({slot, i});
      if (tensor.dtype != dtype || !tensor.HasShape(shape.ints, int(shape.size)))
        throw Fault{Fault::kDestinationMismatch, {slot, i}};
    }
  }

  // An input that shares memory with a `mut` argument is copied, so the kernel reads its old
  // values.
  void CheckOverlaps() {
    ForEachTensor([&](Place place, const Tensor& written) {
      if (!IsWritten(place.slot)) return;
      ForEachTensor([&](Place other_place, Tensor& other) {
        if (&other == &written || !Overlap(written, other)) return;
        const bool may_copy = !IsResult(place.slot) && !IsWritten(other_place.slot) &&
                              !ParamAt(other_place.slot).strided && !other.parts;
        if (!may_copy || !Copy(other_place, other))
          throw Fault{Fault::kOverlap, place, other_place};
      });
    });
  }

  void AllocateResult(int result, const Value& shape) {
    const int slot = arg_count_ + result;
    const bool is_list = shape.tag == Value::kShapes;
    const int64_t count = is_list ? shape.size : 1;
    Tensor* const tensors = arena_.Array<Tensor>(count);
    for (int64_t i = 0; i < count; ++i) {
      const Value& sizes = is_list ? shape.shapes[i] : shape;
      Allocate({slot, i}, sizes.ints, int(sizes.size), tensors[i]);
    }
    slots_[slot] = Value::Span(is_list ? Value::kTensors : Value::kTensor, tensors, count);
  }
};

}  // namespace opwright

#endif  // OPWRIGHT_DETAIL_CALL_CALL_H_
