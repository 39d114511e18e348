#include "call/values.h"

#include "frameworks/framework.h"

namespace opwright {
namespace {

// Lets a wrong type or range become our own message, and any other exception pass.
bool Converted() {
  if (!PyErr_Occurred()) return true;
  Check(PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_OverflowError) ||
        PyErr_ExceptionMatches(PyExc_ValueError));
  PyErr_Clear();
  return false;
}

// A NumPy scalar as Python's own. Tensors are no attributes: reading one would lose its gradient.
Ref Scalar(PyObject* given) {
  if (PyLong_Check(given) || PyFloat_Check(given)) return Ref::Borrow(given);
  return CallFrameworks("plain_number", given);
}

bool Read(PyObject* given, int64_t& value) {
  const Ref number = Scalar(given);
  if (!PyLong_Check(number.get()) || PyBool_Check(number.get())) return false;
  value = PyLong_AsLongLong(number);
  return value != -1 || Converted();
}

bool Read(PyObject* given, double& value) {
  const Ref number = PyFloat_CheckExact(given) ? Ref::Borrow(given) : Scalar(given);
  if (number.get() == Py_None || PyBool_Check(number.get())) return false;
  value = PyFloat_AsDouble(number);
  return value != -1 || Converted();
}

bool ReadBool(PyObject* given, int64_t& value) {
  const Ref truth = Scalar(given);
  value = truth.get() == Py_True;
  return PyBool_Check(truth.get());
}

// The text lasts as long as `given`.
bool ReadText(PyObject* given, OwSpan& text) {
  Py_ssize_t size = 0;
  text.data = PyUnicode_AsUTF8AndSize(given, &size);
  text.size = size_t(size);
  return text.data || Converted();
}

template <class Item>
Value ReadList(PyObject* given, Value::Tag tag, bool (*read)(PyObject*, Item&), Arena& arena) {
  Ref items = Snapshot(given);
  if (!items) items = Snapshot(CallFrameworks("plain_list", given));
  if (!items) return {};
  const Py_ssize_t count = PyTuple_Size(items);
  Item* values = arena.Array<Item>(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!read(PyTuple_GetItem(items, i), values[i])) return {};
  }
  if (tag == Value::kStrings) Hold(arena, std::move(items));  // another thread may empty the list
  return Value::Span(tag, values, count);
}

// Unknown if `given` is not of that kind.
Value ReadAs(Kind kind, PyObject* given, Arena& arena) {
  switch (kind) {
    case Kind::kInt: {
      int64_t integer;
      return Read(given, integer) ? Value::Int(integer) : Value();
    }
    case Kind::kFloat: {
      double real;
      return Read(given, real) ? Value::Float(real) : Value();
    }
    case Kind::kBool: {
      int64_t truth;
      return ReadBool(given, truth) ? Value::Int(truth) : Value();
    }
    case Kind::kStr: {
      OwSpan text;
      return ReadText(given, text) ? Value::Span(Value::kString, text.data, text.size) : Value();
    }
    case Kind::kInts: return ReadList<int64_t>(given, Value::kInts, &Read, arena);
    case Kind::kFloats: return ReadList<double>(given, Value::kFloats, &Read, arena);
    case Kind::kBools: return ReadList(given, Value::kInts, &ReadBool, arena);
    case Kind::kStrs: return ReadList(given, Value::kStrings, &ReadText, arena);
    default: {
      const int64_t index = AsInt(CallFrameworks("dtype_index", given));
      return index < 0 ? Value() : Value::Int(index);
    }
  }
}

// The fields of opwright.schema.evaluate.TensorInfo.
Ref TensorInfo(const Tensor& tensor) {
  if (tensor.absent()) return Ref::Borrow(Py_None);
  const auto name = [](const Tensor& of) {
    return of.dtype == kOtherDType ? CallFrameworks("dtype_name", of.object)
                                   : Ref::Own(PyUnicode_FromString(kDTypes[of.dtype].name));
  };
  const Ref index = tensor.parts ? name(*tensor.parts) : Ref::Own(PyUnicode_FromString(""));
  return Ref::Own(Py_BuildValue(
      "OOOKO", name(tensor).get(), IntTuple(tensor.shape, tensor.view.ndim).get(),
      IntTuple(tensor.strides, tensor.view.ndim).get(),
      static_cast<unsigned long long>(reinterpret_cast<uintptr_t>(tensor.view.data)), index.get()));
}

Ref SolveInPython(PyObject* bound, const Plan& plan, const Value* slots) {
  const Ref values = Collect(int64_t(plan.args.size() + plan.results.size()), [&](int64_t i) {
    return ToPython(plan.ParamAt(int(i)).kind, slots[i]);
  });
  return CallMethod(bound, "solve", "(O)", values.get());
}

const char* Wanted(Kind attribute) {
  switch (attribute) {
    case Kind::kInt: return "an int that fits in 64 bits";
    case Kind::kFloat: return "a float";
    case Kind::kBool: return "True or False";
    case Kind::kStr: return "a str that UTF-8 can encode";
    case Kind::kInts: return "a list of ints";
    case Kind::kFloats: return "a list of floats";
    case Kind::kBools: return "a list of bools";
    case Kind::kStrs: return "a list of strs that UTF-8 can encode";
    default: return "a dtype, or its full name such as 'float32'";
  }
}

}  // namespace

Value ReadAttribute(const Plan& plan, int slot, PyObject* given, Arena& arena) {
  const Param& param = plan.args[slot];
  const Value value = ReadAs(param.kind, given, arena);
  if (value.known()) return value;
  Raise(errors.argument, "%s: '%s' must be %s, got %U", plan.name.c_str(), param.name.c_str(),
        Wanted(param.kind), CallFrameworks("describe", given).get());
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
    case Kind::kBools:
      return Collect(value.size,
                     [&](int64_t i) { return Ref::Own(PyBool_FromLong(value.ints[i])); });
    case Kind::kStrs:
      return Collect(value.size, [&](int64_t i) {
        const OwSpan& text = value.strings[i];
        return Ref::Own(
            PyUnicode_FromStringAndSize(static_cast<const char*>(text.data), text.size));
      });
    default: return Ref::Own(PyUnicode_FromString(kDTypes[value.integer].name));
  }
}

Ref DeviceToPython(OwDevice device) {
  return Ref::Own(Py_BuildValue("(ii)", device.type, device.id));
}

Ref DeviceName(OwDevice device) { return CallFrameworks("device_name", DeviceToPython(device)); }

Value ReadShape(PyObject* shape, Arena& arena) {
  if (shape == Py_None) return {};
  const Py_ssize_t count = PySequence_Size(shape);
  if (PyList_Check(shape)) {
    Value* const shapes = arena.Array<Value>(count);
    for (Py_ssize_t i = 0; i < count; ++i) shapes[i] = ReadShape(PyList_GetItem(shape, i), arena);
    return Value::Span(Value::kShapes, shapes, count);
  }
  int64_t* const sizes = arena.Array<int64_t>(count);
  for (Py_ssize_t i = 0; i < count; ++i) sizes[i] = AsInt(PyTuple_GetItem(shape, i));
  return Value::Ints(sizes, count);
}

Ref ShapeToPython(const Value& shape) {
  if (shape.tag != Value::kShapes) return ToPython(Kind::kInts, shape);
  const Ref shapes = Collect(shape.size, [&](int64_t i) { return ShapeToPython(shape.shapes[i]); });
  return Ref::Own(PySequence_List(shapes));
}

void InferShapes(PyObject* bound, const Plan& plan, const Value* slots, Value* shapes,
                 Arena& arena) {
  const Ref solved = SolveInPython(bound, plan, slots);
  for (size_t i = 0; i < plan.results.size(); ++i)
    shapes[i] = ReadShape(PyTuple_GetItem(solved, i), arena);
}

void RaiseFromPythonSolver(PyObject* bound, const Plan& plan, const Value* slots) {
  SolveInPython(bound, plan, slots);
  Raise(PyExc_SystemError, "%s: opwright's two solvers disagree about this call. Please report it.",
        plan.name.c_str());
}

}  // namespace opwright
