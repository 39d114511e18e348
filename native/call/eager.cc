#include "call/eager.h"

#include "call/eager_host.h"
#include "call/values.h"

namespace opwright {
namespace {

class ProfilerRange {
 public:
  ProfilerRange(Framework* framework, const Choice& choice) {
    if (!framework || !framework->IsProfiling()) return;
    range_ = CallMethod(framework->adapter(), "profiler_range", "s", choice.name.c_str());
    CallMethod(range_, "__enter__", nullptr);
  }
  ~ProfilerRange() {
    if (!range_) return;
    PendingError kernel_error;
    if (PyObject* done =
            PyObject_CallMethod(range_, "__exit__", "OOO", Py_None, Py_None, Py_None)) {
      Py_DECREF(done);
    } else {
      PyErr_WriteUnraisable(range_);
    }
    kernel_error.Restore();
  }

 private:
  Ref range_;
};

}  // namespace

EagerCall::EagerCall(Op& op, PyObject* const* args, Py_ssize_t positional, PyObject* keywords,
                     Caller caller)
    : Call(op.Load()),
      op_(op),
      signature_(op.signature()),
      given_(arena_.Array<PyObject*>(given_count())),
      direct_(caller == kDirect),
      may_be_traced_(!direct_) {
  Bind(args, positional, keywords, caller);
  for (int i = 0; i < arg_count_ && !tracer_; ++i) slots_[i] = ReadArgument(i, given_[i]);
  PyObject* const out = given_[out_place()];
  if (out && out != Py_None && !tracer_) ReadDestinations(out);
  if (!framework_ && may_be_traced_) {  // no tensor says whether a graph is being traced
    Ref tracer = CallMethod(op_.bound, "tracer", "(O)", Given().get());
    if (tracer.get() != Py_None) tracer_ = Hold(arena_, std::move(tracer));
  }
  if (!tracer_) SolveTypes();
}

Ref EagerCall::Run() {
  if (tracer_) return Trace();
  if (combination_ < 0 && framework_ && !direct_) {
    Ref results = CallMethod(op_.bound, "autocast", "OO", framework_->adapter(), Given().get());
    if (results.get() != Py_NotImplemented) return results;
  }
  ValidateOrRaise();
  const Choice& choice = op_.Choose(device_, combination_);
  if (writes_) AnnounceWrites();
  AllocateResults();
  if (choice.on_host) {
    staging_ = std::make_unique<Staging>();
    ForEachTensor(
        [&](Place place, Tensor& tensor) { staging_->Add(tensor, IsWritten(place.slot)); });
    staging_->Fetch();
  }
  const OwValue* packed;
  {
    const ProfilerRange range(framework_, choice);
    EagerHost host(*this, choice);
    host.Run();
    packed = host.packed_results();
  }
  if (staging_) staging_->Return();
  if (channels_last_) LayOutResults();
  WrapCsrResults();
  Ref results = Results(packed);
  if (needs_gradient_) return Record(std::move(results), packed);
  return results;
}

Ref EagerCall::Trace() const {
  static PyObject* const trace = PyUnicode_InternFromString("trace");
  const auto given = [&](int64_t i) { return Ref::Borrow(given_[i] ? given_[i] : Py_None); };
  return Ref::Own(
      PyObject_CallMethodObjArgs(tracer_, trace, op_.bound.get(), Collect(arg_count_, given).get(),
                                 given(out_place()).get(), given(device_place()).get(), nullptr));
}

Ref EagerCall::Describe() {
  ValidateOrRaise();
  const Ref shapes = Collect(result_count_, [&](int64_t i) { return ShapeToPython(shapes_[i]); });
  return Ref::Own(Py_BuildValue("(ii)iO", device_.type, device_.id, combination_, shapes.get()));
}

void EagerCall::ValidateOrRaise() {
  try {
    Validate();
  } catch (const Fault& fault) {
    Refuse(fault);
  }
  PyObject* const device = given_[device_place()];
  if (device && device != Py_None) ReadDeviceKeyword();
}

void EagerCall::SolveShapes() {
  if (plan_.infer) {
    InferShapes(op_.bound, plan_, slots_, shapes_, arena_);
  } else {
    Call::SolveShapes();
  }
}

bool EagerCall::Copy(Place place, Tensor& tensor) {
  const Ref copy = CallMethod(framework_->adapter(), "copy", "(O)", tensor.object);
  const bool recording = tensor.recording;
  framework_->ReadSlow(copy, Subject(place), false, tensor, arena_);
  tensor.recording = recording;
  if (!tensor.contiguous || !tensor.aligned)
    Refuse(place, "could not be copied into contiguous, aligned memory");
  return true;
}

void EagerCall::AnnounceWrites() {
  if (needs_gradient_) CheckRecordedWrites();
  ForEachTensor([&](Place place, const Tensor& tensor) {
    if (IsWritten(place.slot)) framework_->WillWrite(tensor);
  });
}

Framework& EagerCall::Allocator() {
  if (!framework_) {
    const Ref adapter = CallFrameworks("default_adapter", signature_.name, DeviceToPython(device_));
    framework_ = Framework::For(adapter);
  }
  return *framework_;
}

void EagerCall::Allocate(Place place, const int64_t* sizes, int ndim, Tensor& tensor) {
  const int result = place.slot - arg_count_;
  const Param& param = plan_.results[result];
  const DType dtype = plan_.DTypeOf(param, combination_);
  const OwDevice device = param.host ? kCpu : device_;

  // A framework allocates fastest after an argument of that dtype, and of that shape if one has it.
  const Tensor* model = nullptr;
  for (int i = 0; i < arg_count_; ++i) {
    if (!slots_[i].holds_tensors() || slots_[i].size == 0) continue;
    const Tensor& arg = slots_[i].tensors[0];
    if (!arg.ordinary || arg.dtype != dtype || arg.view.device != device) continue;
    model = &arg;
    if (arg.HasShape(sizes, ndim)) break;
  }
  PyObject* const subject = signature_.result_subjects[result];
  Allocator().Allocate(dtype, sizes, ndim, device, model, subject, tensor, arena_);
}

Ref EagerCall::Result(int number, const OwValue& packed) const {
  const Value& value = result(number);
  const auto object = [&](int64_t i) { return Ref::Borrow(value.tensors[i].object); };
  switch (value.tag) {
    case Value::kTensor: return object(0);
    case Value::kTensors: return Ref::Own(PySequence_List(Collect(value.size, object)));
    case Value::kFloat: return ToPython(Kind::kFloat, Value::Float(packed.v_float));
    case Value::kInt: return ToPython(plan_.results[number].kind, Value::Int(packed.v_int));
    default: return Ref::Borrow(Py_None);
  }
}

Ref EagerCall::Results(const OwValue* packed) const {
  if (result_count_ == 0) return Ref::Borrow(Py_None);
  if (result_count_ == 1) return Result(0, packed[0]);
  return Collect(result_count_, [&](int64_t i) { return Result(int(i), packed[i]); });
}

}  // namespace opwright
