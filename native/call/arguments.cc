// Turns the Python objects of a call into values.
#include "call/eager.h"
#include "call/values.h"

namespace opwright {
namespace {

// Its place, or -1.
int FindKeyword(const Signature& signature, PyObject* name) {
  for (const Signature::Keyword& keyword : signature.keywords) {
    if (keyword.name.get() == name) return keyword.place;  // names written in a call are interned
  }
  for (const Signature::Keyword& keyword : signature.keywords) {
    if (PyUnicode_Compare(keyword.name, name) == 0) return keyword.place;
  }
  return -1;
}

Ref ListOfNones(int count) {
  return Ref::Own(PySequence_List(Collect(count, [](int64_t) { return Ref::Borrow(Py_None); })));
}

}  // namespace

void EagerCall::Bind(PyObject* const* args, Py_ssize_t positional, PyObject* keywords,
                     Caller caller) {
  PyObject* const name = signature_.name;
  PyObject* const usage = signature_.text;
  const int most = caller == kUser ? signature_.positional_count : arg_count_;
  if (positional > most) {
    Raise(errors.argument, "%U: takes %d positional argument(s), got %zd. Call it as %U", name,
          most, positional, usage);
  }
  for (int i = 0; i < given_count(); ++i) given_[i] = i < positional ? args[i] : nullptr;

  PyObject* destinations = nullptr;  // those that were given under the results' older names
  const Py_ssize_t keyword_count = keywords ? PyTuple_Size(keywords) : 0;
  for (Py_ssize_t i = 0; i < keyword_count; ++i) {
    PyObject* const keyword = PyTuple_GetItem(keywords, i);
    PyObject* const value = args[positional + i];
    const int place = FindKeyword(signature_, keyword);
    if (place < 0) {
      const Ref hint = CallMethod(op_.bound, "keyword_hint", "O", keyword);
      Raise(errors.argument, "%U: has no argument %R. %U", name, keyword, hint.get());
    } else if (place >= given_count()) {
      if (!destinations) destinations = Hold(arena_, ListOfNones(result_count_));
      PyList_SetItem(destinations, place - given_count(), Py_NewRef(value));
    } else if (given_[place]) {
      Raise(errors.argument,
            "%U: %R was given twice, counting its position and other names. Call it as %U", name,
            keyword, usage);
    } else {
      given_[place] = value;
    }
  }
  if (destinations) {
    if (given_[out_place()]) {
      Raise(errors.argument, "%U: %U= was given, and so was a result's older name. Keep one.", name,
            signature_.out_keyword.get());
    }
    given_[out_place()] = result_count_ == 1 ? PyList_GetItem(destinations, 0) : destinations;
  }

  for (int i = 0; i < arg_count_; ++i) {
    if (!given_[i]) given_[i] = signature_.defaults[i];
    if (!given_[i]) Refuse({i, -1}, "is missing. Call it as %U", usage);
  }
}

Value EagerCall::ReadArgument(int slot, PyObject* given) {
  const Param& param = plan_.args[slot];
  if (given == Py_None && param.optional) return {};
  if (param.holds_tensors()) return ReadTensors(slot, given);
  try {
    return ReadAttribute(plan_, slot, given, arena_);
  } catch (const Raised&) {
    PendingError error;  // it may be a graph compiler's symbol
    if (IsTraced()) return {};
    error.Raise();
  }
}

bool EagerCall::IsTraced() {
  if (may_be_traced_) {
    may_be_traced_ = false;
    Ref tracer = CallFrameworks("tracer_of", Given());
    if (tracer.get() != Py_None) tracer_ = Hold(arena_, std::move(tracer));
  }
  return tracer_ != nullptr;
}

Ref EagerCall::Given() const {
  return Collect(given_count(),
                 [&](int64_t i) { return Ref::Borrow(given_[i] ? given_[i] : Py_None); });
}

Value EagerCall::ReadTensors(int slot, PyObject* given) {
  if (ParamAt(slot).kind == Kind::kTensor) {
    Tensor* const tensor = arena_.Array<Tensor>(1);
    ReadTensor({slot, 0}, given, *tensor);
    return Value::Span(Value::kTensor, tensor, 1);
  }
  Ref snapshot = Snapshot(given);
  if (!snapshot) Refuse({slot, -1}, "must be a list of tensors, got %U", TypeName(given).get());
  PyObject* const items = Hold(arena_, std::move(snapshot));
  const Py_ssize_t count = PyTuple_Size(items);
  Tensor* const tensors = arena_.Array<Tensor>(count);
  for (Py_ssize_t i = 0; i < count && !tracer_; ++i) {
    PyObject* const item = PyTuple_GetItem(items, i);
    if (item == Py_None && ParamAt(slot).optional_items) {
      tensors[i].SetAbsent();
      tensors[i].given = Py_None;
    } else {
      ReadTensor({slot, i}, item, tensors[i]);
    }
  }
  return Value::Span(Value::kTensors, tensors, count);
}

void EagerCall::ReadTensor(Place place, PyObject* given, Tensor& tensor) {
  const auto [framework, ordinary] = Framework::Of(given);
  if (framework && framework->traces_always() && may_be_traced_) {
    may_be_traced_ = false;
    tracer_ = framework->adapter();
    return;
  }
  const bool surely_eager =
      ordinary && (framework_ ? framework == framework_ : !framework->MayBeTracing());
  if (!surely_eager && IsTraced()) return;
  if (!framework) {
    Refuse(place, "must be a tensor (%s), %U", ParamAt(place.slot).text.c_str(),
           CallFrameworks("not_a_tensor", given).get());
  }
  if (!framework_) {
    framework_ = framework;
    framework_source_ = place;
  } else if (framework != framework_) {
    Refuse(place, "must be from %U, as %U is, got a tensor from %U. Convert one of them.",
           Attribute(framework_->adapter(), "name").get(), Label(framework_source_).get(),
           Attribute(framework->adapter(), "name").get());
  }

  if (ParamAt(place.slot).csr) {
    ReadCsr(place, given, tensor);
  } else if (ordinary && framework->ReadFast(given, tensor)) {
    tensor.object = given;
    tensor.ordinary = true;
  } else {
    if (IsTraced()) return;
    framework->ReadSlow(given, Subject(place), IsWritten(place.slot), tensor, arena_);
  }
  tensor.given = given;
  needs_gradient_ |= tensor.recording && !direct_;
}

void EagerCall::ReadDestinations(PyObject* given) {
  writes_ = true;
  // The destination of an only result need not be in a tuple.
  const bool is_sequence = PyTuple_Check(given) || PyList_Check(given);
  const bool bare = result_count_ == 1 && (!is_sequence || plan_.results[0].kind == Kind::kTensors);
  PyObject* const entries = !bare && is_sequence ? Hold(arena_, Snapshot(given)) : nullptr;
  if (!bare && (!entries || PyTuple_Size(entries) != result_count_)) {
    Raise(errors.argument,
          "%U: %U= must be a tuple with an entry for each of the %d result(s), and None where "
          "there is no destination, got %U",
          signature_.name.get(), signature_.out_keyword.get(), result_count_,
          CallFrameworks("describe", given).get());
  }
  for (int i = 0; i < result_count_ && !tracer_; ++i) {
    PyObject* const entry = bare ? given : PyTuple_GetItem(entries, i);
    if (entry == Py_None) continue;
    const int slot = arg_count_ + i;
    const Param& result = plan_.results[i];
    if (!result.holds_tensors() || result.sized_by_kernel())
      Refuse({slot, -1}, "must be None, since the kernel makes that result (%s)",
             result.text.c_str());
    slots_[slot] = ReadTensors(slot, entry);
  }
}

// It comes after the checks, which find the device that the tensors are on.
void EagerCall::ReadDeviceKeyword() {
  const Ref answer = CallFrameworks("find_device", signature_.name, given_[device_place()],
                                    framework_ ? framework_->adapter() : Py_None);
  PyObject* adapter;
  OwDevice named;
  Check(PyArg_ParseTuple(answer, "O(ii)", &adapter, &named.type, &named.id));
  if (device_source_.slot >= 0 && named != device_) {
    Refuse(device_source_, "must be on %U, which device= names, got %U. Move it there.",
           DeviceName(named).get(), DeviceName(device_).get());
  }
  if (adapter != Py_None) framework_ = Framework::For(adapter);
  device_ = named;
}

}  // namespace opwright
