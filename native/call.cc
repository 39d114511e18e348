#include "call.h"

#include <algorithm>

#include "host.h"
#include "shapes.h"

namespace opwright {
namespace {

template <class Make>
Ref Collect(int64_t count, Make make) {
  Ref tuple = Ref::Own(PyTuple_New(count));
  for (int64_t i = 0; i < count; ++i) PyTuple_SetItem(tuple, i, make(i).release());
  return tuple;
}

// The fields of opwright.schema.evaluate.TensorInfo.
Ref TensorInfo(const Tensor& tensor) {
  const Ref dtype = tensor.dtype == kOtherDType
                        ? CallFrameworks("dtype_name", tensor.object)
                        : Ref::Own(PyUnicode_FromString(kDTypes[tensor.dtype].name));
  return Ref::Own(Py_BuildValue(
      "OOOK", dtype.get(), IntTuple(tensor.shape, tensor.view.ndim).get(),
      IntTuple(tensor.strides, tensor.view.ndim).get(),
      static_cast<unsigned long long>(reinterpret_cast<uintptr_t>(tensor.view.data))));
}

Ref ToPython(Kind kind, const Value& value) {
  if (!value.known()) return Ref::Borrow(Py_None);
  switch (kind) {
    case Kind::kTensor: return TensorInfo(*value.tensors);
    case Kind::kTensors:
      return Collect(value.size, [&](int64_t i) { return TensorInfo(value.tensors[i]); });
    case Kind::kInt: return Ref::Own(PyLong_FromLongLong(value.integer));
    case Kind::kFloat: return Ref::Own(PyFloat_FromDouble(value.real));
    case Kind::kBool: return Ref::Own(PyBool_FromLong(value.integer));
    case Kind::kStr: return Ref::Own(PyUnicode_FromStringAndSize(value.text, value.size));
    case Kind::kInts: return IntTuple(value.ints, value.size);
    case Kind::kFloats:
      return Collect(value.size,
                     [&](int64_t i) { return Ref::Own(PyFloat_FromDouble(value.floats[i])); });
    default: return Ref::Own(PyUnicode_FromString(kDTypes[value.integer].name));
  }
}

// A shape from the Python solver: None, a tuple of sizes, or a list of such tuples.
Value ReadShape(PyObject* shape, Arena& arena) {
  if (shape == Py_None) return {};
  const Py_ssize_t count = PySequence_Size(shape);
  if (PyList_Check(shape)) {
    Value* runs = arena.Array<Value>(count);
    for (Py_ssize_t i = 0; i < count; ++i) runs[i] = ReadShape(PyList_GetItem(shape, i), arena);
    return Value::Span(Value::kTensors, runs, count);
  }
  int64_t* sizes = arena.Array<int64_t>(count);
  for (Py_ssize_t i = 0; i < count; ++i) sizes[i] = AsInt(PyTuple_GetItem(shape, i));
  return Value::Span(Value::kInts, sizes, count);
}

Ref ShapeToPython(const Value& shape) {
  if (shape.tag != Value::kTensors) return ToPython(Kind::kInts, shape);
  return Ref::Own(PySequence_List(
      Collect(shape.size, [&](int64_t i) { return ShapeToPython(shape.runs[i]); })));
}

}  // namespace

Call::Call(Op& op, PyObject* const* args, Py_ssize_t positional, PyObject* keywords)
    : op_(op),
      plan_(op.Load()),
      arg_count_(int(plan_.args.size())),
      result_count_(int(plan_.results.size())),
      writes_(plan_.writes) {
  given_ = arena_.Array<PyObject*>(arg_count_ + 2);
  slots_ = arena_.Array<Value>(plan_.slot_count);
  shapes_ = arena_.Array<Value>(result_count_);
  std::fill_n(slots_, plan_.slot_count, Value());
  Bind(args, positional, keywords);
  for (int i = 0; i < arg_count_; ++i) slots_[i] = ReadArgument(i, given_[i]);
  if (PyObject* out = given_[arg_count_]; out && out != Py_None) ReadDestinations(out);
  combination_ = SolveTypes(plan_, slots_);
  if (combination_ < 0) Reject();
  FindDevice();
  FixLayouts();
  Solve();
  if (!writes_) return;
  CheckDestinations();
  CheckOverlaps();
}

Ref Call::SolveInPython() {
  const Ref values = Collect(arg_count_ + result_count_,
                             [&](int64_t i) { return ToPython(ParamAt(int(i)).kind, slots_[i]); });
  return Ref::Own(PyObject_CallMethod(op_.bound, "solve", "(O)", values.get()));
}

void Call::Reject() {
  SolveInPython();
  Raise(PyExc_SystemError, "%U: opwright's two solvers disagree about this call. Please report it.",
        plan_.name.get());
}

void Call::Solve() {
  if (!plan_.infer) {
    if (!SolveShapes(plan_, slots_, shapes_, arena_)) Reject();
    return;
  }
  const Ref shapes = SolveInPython();
  for (int i = 0; i < result_count_; ++i)
    shapes_[i] = ReadShape(PyTuple_GetItem(shapes, i), arena_);
}

Ref Call::Describe() const {
  const Ref shapes = Collect(result_count_, [&](int64_t i) { return ShapeToPython(shapes_[i]); });
  return Ref::Own(Py_BuildValue("(ii)iO", device_.type, device_.id, combination_, shapes.get()));
}

Framework& Call::Allocator() {
  if (!framework_)
    framework_ = Framework::For(CallFrameworks(
        "default_adapter", plan_.name, Ref::Own(Py_BuildValue("(ii)", device_.type, device_.id))));
  return *framework_;
}

void Call::Allocate(int result, const int64_t* sizes, int ndim, Tensor& tensor) {
  const Param& param = plan_.results[result];
  const DType dtype = plan_.DTypeOf(param, combination_);
  const OwDevice device = param.host ? kCpu : device_;
  const Tensor* model = nullptr;
  for (int i = 0; i < arg_count_ && !(model && model->HasShape(sizes, ndim)); ++i) {
    const Tensor* arg =
        slots_[i].tag >= Value::kTensor && slots_[i].size ? slots_[i].tensors : nullptr;
    if (arg && arg->ordinary && arg->dtype == dtype && arg->view.device == device) model = arg;
  }
  Allocator().Allocate(dtype, sizes, ndim, device, model, param.subject, tensor, arena_);
}

void Call::AllocateResult(int result) {
  const Value& shape = shapes_[result];
  const bool list = shape.tag == Value::kTensors;
  const int64_t count = list ? shape.size : 1;
  Tensor* tensors = arena_.Array<Tensor>(count);
  for (int64_t i = 0; i < count; ++i) {
    const Value& sizes = list ? shape.runs[i] : shape;
    Allocate(result, sizes.ints, int(sizes.size), tensors[i]);
  }
  slots_[arg_count_ + result] =
      Value::Span(list ? Value::kTensors : Value::kTensor, tensors, count);
}

OwValue Call::Pack(const Param& param, const Value& value) {
  constexpr int32_t kKinds[] = {OW_VALUE_TENSOR, OW_VALUE_TENSORS, OW_VALUE_INT,  OW_VALUE_FLOAT,
                                OW_VALUE_BOOL,   OW_VALUE_STRING,  OW_VALUE_INTS, OW_VALUE_FLOATS};
  OwValue packed{};
  if (!value.known()) return packed;
  packed.kind = kKinds[int(param.kind)];
  if (value.tag == Value::kTensor) {
    packed.v_tensor = &value.tensors->view;
  } else if (value.tag == Value::kTensors) {
    OwTensor* views = arena_.Array<OwTensor>(value.size);
    for (int64_t i = 0; i < value.size; ++i) views[i] = value.tensors[i].view;
    packed.v_span = arena_.Copy(OwSpan{views, size_t(value.size)});
  } else if (value.tag == Value::kInt) {
    packed.v_int = value.integer;
  } else if (value.tag == Value::kFloat) {
    packed.v_float = value.real;
  } else {
    packed.v_span = arena_.Copy(OwSpan{value.text, size_t(value.size)});
  }
  return packed;
}

Ref Call::Result(int result, const OwValue& packed) const {
  const Kind kind = plan_.results[result].kind;
  const Value& value = slots_[arg_count_ + result];
  if (value.tag == Value::kTensor) return Ref::Borrow(value.tensors->object);
  if (value.tag == Value::kTensors) {
    return Ref::Own(PySequence_List(
        Collect(value.size, [&](int64_t i) { return Ref::Borrow(value.tensors[i].object); })));
  }
  return ToPython(kind, !value.known()         ? value
                        : kind == Kind::kFloat ? Value::Float(packed.v_float)
                                               : Value::Int(packed.v_int));
}

// The adapter calls the op again from inside the framework's autograd, where nothing is recorded.
Ref Call::Intercept() {
  const Ref given = Collect(
      arg_count_ + 2, [&](int64_t i) { return Ref::Borrow(given_[i] ? given_[i] : Py_None); });
  return Ref::Own(PyObject_CallMethod(op_.bound, "call_recording", "OOO", op_.function.get(),
                                      framework_->adapter(), given.get()));
}

Ref Call::Run() {
  const Choice& choice = op_.Choose(device_, combination_);
  if (gradient_) return Intercept();
  if (writes_) {
    ForEachTensor([&](Place place, const Tensor& tensor) {
      if (Written(place.slot)) framework_->WillWrite(tensor);
    });
  }
  OwValue* const values = arena_.Array<OwValue>(arg_count_ + result_count_);
  int count = 0;
  for (int i = 0; i < arg_count_; ++i) {
    if (plan_.args[i].kind != Kind::kDType) values[count++] = Pack(plan_.args[i], slots_[i]);
  }
  OwValue* const results = values + count;
  for (int i = 0; i < result_count_; ++i) {
    const Param& result = plan_.results[i];
    Value& slot = slots_[arg_count_ + i];
    if (!result.holds_tensors())
      slot = result.kind == Kind::kFloat ? Value::Float(0) : Value::Int(0);
    if (shapes_[i].known() && !slot.known() && !result.dynamic) AllocateResult(i);
    results[i] = Pack(result, slot);
    if (shapes_[i].known() && result.dynamic)
      results[i].kind = OW_VALUE_DYNAMIC, results[i].v_int = i;
  }
  Host(*this, choice, values, count + result_count_).Invoke();
  if (result_count_ <= 1) return result_count_ ? Result(0, results[0]) : Ref::Borrow(Py_None);
  return Collect(result_count_, [&](int64_t i) { return Result(int(i), results[i]); });
}

}  // namespace opwright
