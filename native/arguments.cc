// Turns the Python objects of a call into values.
#include "call.h"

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

// The items as a tuple, which no other thread can change. Null if `given` is no list or tuple.
Ref Snapshot(PyObject* given) {
  return PyTuple_Check(given) || PyList_Check(given) ? Ref::Own(PySequence_Tuple(given)) : Ref();
}

template <class Number>
Value ReadList(PyObject* given, Value::Tag tag, Arena& arena) {
  Ref items = Snapshot(given);
  if (!items) items = Snapshot(CallFrameworks("plain_list", given));
  if (!items) return {};
  const Py_ssize_t count = PyTuple_Size(items);
  Number* numbers = arena.Array<Number>(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!Read(PyTuple_GetItem(items, i), numbers[i])) return {};
  }
  return Value::Span(tag, numbers, count);
}

// Unknown if `given` is not of that kind.
Value ReadAttribute(Kind kind, PyObject* given, Arena& arena) {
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
      const Ref truth = Scalar(given);
      return PyBool_Check(truth.get()) ? Value::Int(truth.get() == Py_True) : Value();
    }
    case Kind::kStr: {
      Py_ssize_t size = 0;
      const char* text = PyUnicode_AsUTF8AndSize(given, &size);
      return text || Converted() ? Value::Span(Value::kString, text, size) : Value();
    }
    case Kind::kInts: return ReadList<int64_t>(given, Value::kInts, arena);
    case Kind::kFloats: return ReadList<double>(given, Value::kFloats, arena);
    default: {
      const int64_t index = AsInt(CallFrameworks("dtype_index", given));
      return index < 0 ? Value() : Value::Int(index);
    }
  }
}

int FindKeyword(const Plan& plan, PyObject* name) {
  for (const Plan::Keyword& keyword : plan.keywords) {
    if (keyword.name.get() == name) return keyword.index;  // names written in a call are interned
  }
  for (const Plan::Keyword& keyword : plan.keywords) {
    if (PyUnicode_Compare(keyword.name, name) == 0) return keyword.index;
  }
  return -1;
}

}  // namespace

Ref Call::Label(Place place) const {
  const Param& param = ParamAt(place.slot);
  const char* role = place.slot < arg_count_ ? "" : "the destination for ";
  if (param.kind != Kind::kTensors || place.index < 0)
    return Ref::Own(PyUnicode_FromFormat("%s'%U'", role, param.name.get()));
  return Ref::Own(
      PyUnicode_FromFormat("%s'%U[%zd]'", role, param.name.get(), Py_ssize_t(place.index)));
}

Ref Call::Subject(Place place) const {
  return Ref::Own(PyUnicode_FromFormat("%U: %U", plan_.name.get(), Label(place).get()));
}

void Call::Bind(PyObject* const* args, Py_ssize_t positional, PyObject* keywords) {
  PyObject *name = plan_.name, *signature = plan_.signature;
  if (positional > arg_count_) {
    Raise(errors.argument, "%U: takes %d positional argument(s), got %zd. Call it as %U", name,
          arg_count_, positional, signature);
  }
  for (int i = 0; i < arg_count_ + 2; ++i) given_[i] = i < positional ? args[i] : nullptr;
  for (Py_ssize_t i = 0, count = keywords ? PyTuple_Size(keywords) : 0; i < count; ++i) {
    PyObject* keyword = PyTuple_GetItem(keywords, i);
    const int index = FindKeyword(plan_, keyword);
    if (index < 0) {
      const Ref hint = Ref::Own(PyObject_CallMethod(op_.bound, "keyword_hint", "O", keyword));
      Raise(errors.argument, "%U: has no argument %R. %U", name, keyword, hint.get());
    }
    if (given_[index])
      Raise(errors.argument,
            "%U: %R was given twice, counting its position and other names. Call it as %U", name,
            keyword, signature);
    given_[index] = args[positional + i];
  }
  for (int i = 0; i < arg_count_; ++i) {
    if (!given_[i]) given_[i] = plan_.args[i].default_value;
    if (!given_[i]) Refuse({i, -1}, "is missing. Call it as %U", signature);
  }
}

Value Call::ReadArgument(int slot, PyObject* given) {
  const Param& param = plan_.args[slot];
  if (given == Py_None && param.optional) return {};
  if (param.holds_tensors()) return ReadTensors(slot, given);
  const Value value = ReadAttribute(param.kind, given, arena_);
  if (value.known()) return value;
  constexpr const char* kWanted[] = {"an int that fits in 64 bits",
                                     "a float",
                                     "True or False",
                                     "a str that UTF-8 can encode",
                                     "a list of ints",
                                     "a list of floats",
                                     "a dtype, or its full name such as 'float32'"};
  Refuse({slot, -1}, "must be %s, got %U", kWanted[int(param.kind) - int(Kind::kInt)],
         CallFrameworks("describe", given).get());
}

Value Call::ReadTensors(int slot, PyObject* given) {
  if (ParamAt(slot).kind == Kind::kTensor) {
    Tensor* tensor = arena_.Array<Tensor>(1);
    ReadTensor({slot, 0}, given, *tensor);
    return Value::Span(Value::kTensor, tensor, 1);
  }
  Ref items = Snapshot(given);
  if (!items) Refuse({slot, -1}, "must be a list of tensors, got %U", TypeName(given).get());
  PyObject* held = arena_.Hold(std::move(items));
  const Py_ssize_t count = PyTuple_Size(held);
  Tensor* tensors = arena_.Array<Tensor>(count);
  for (Py_ssize_t i = 0; i < count; ++i)
    ReadTensor({slot, i}, PyTuple_GetItem(held, i), tensors[i]);
  return Value::Span(Value::kTensors, tensors, count);
}

void Call::ReadTensor(Place place, PyObject* given, Tensor& tensor) {
  bool ordinary;
  Framework* framework = Framework::Of(given, ordinary);
  if (!framework) {
    Refuse(place, "must be a tensor (%U), %U", ParamAt(place.slot).text.get(),
           CallFrameworks("not_a_tensor", given).get());
  }
  if (!framework_) framework_ = framework, first_tensor_ = place;
  if (framework != framework_) {
    Refuse(place, "must be from %U, as %U is, got a tensor from %U. Convert one of them.",
           Attribute(framework_->adapter(), "name").get(), Label(first_tensor_).get(),
           Attribute(framework->adapter(), "name").get());
  }
  if (ordinary && framework->ReadFast(given, tensor)) {
    tensor.object = given;
    tensor.ordinary = true;
  } else {
    gradient_ |= framework->ReadSlow(given, Subject(place), Written(place.slot), tensor, arena_);
  }
}

void Call::ReadDestinations(PyObject* given) {
  writes_ = true;
  const bool several = PyTuple_Check(given) || PyList_Check(given);
  const bool bare = result_count_ == 1 && (!several || plan_.results[0].kind == Kind::kTensors);
  PyObject* entries = bare || !several ? nullptr : arena_.Hold(Snapshot(given));
  if (!bare && (!entries || PyTuple_Size(entries) != result_count_)) {
    Raise(errors.argument,
          "%U: %U= must be a tuple with an entry for each of the %d result(s), and None where "
          "there is no destination, got %U",
          plan_.name.get(), plan_.out_keyword.get(), result_count_,
          CallFrameworks("describe", given).get());
  }
  for (int i = 0; i < result_count_; ++i) {
    PyObject* entry = bare ? given : PyTuple_GetItem(entries, i);
    if (entry == Py_None) continue;
    const int slot = arg_count_ + i;
    if (!plan_.results[i].holds_tensors() || plan_.results[i].dynamic) {
      Refuse({slot, -1}, "must be None, since the kernel makes that result (%U)",
             plan_.results[i].text.get());
    }
    slots_[slot] = ReadTensors(slot, entry);
  }
}

}  // namespace opwright
