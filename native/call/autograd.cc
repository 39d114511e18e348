// Hands a finished call to its framework's autograd.
#include "call/eager.h"
#include "call/values.h"
#include "graph/py_layer.h"
#include "graph/torch_function.h"

namespace opwright {

// For an op with one result and no lists. It lists each argument's value or shape, and then a mask
// of those that record, which `inputs` gets. The last item is left for the framework.
Ref EagerCall::PlainTape(PyObject** inputs, int64_t& input_count) const {
  Ref tape = Ref::Own(PyList_New(arg_count_ + 2));
  int64_t recording_mask = 0;
  for (int slot = 0; slot < arg_count_; ++slot) {
    if (slots_[slot].tag != Value::kTensor) {
      PyList_SetItem(tape, slot, ToPython(plan_.args[slot].kind, slots_[slot]).release());
      continue;
    }
    const Tensor& tensor = *slots_[slot].tensors;
    PyList_SetItem(tape, slot, IntTuple(tensor.shape, tensor.view.ndim).release());
    if (tensor.recording) {
      recording_mask |= int64_t(1) << slot;
      inputs[input_count++] = tensor.given;
    }
  }
  PyList_SetItem(tape, arg_count_, Ref::Own(PyLong_FromLongLong(recording_mask)).release());
  PyList_SetItem(tape, arg_count_ + 1, Py_NewRef(Py_None));
  return tape;
}

void EagerCall::RecordPlainCall(const Op::Recorder& recorder, PyObject* result) {
  PyObject** const inputs = arena_.Array<PyObject*>(arg_count_);
  int64_t input_count = 0;
  const Ref tape = PlainTape(inputs, input_count);
  const int64_t saved_count = int64_t(recorder.saved.size());
  const Ref saved = Collect(saved_count, [&](int64_t i) {
    const Value& value = slots_[recorder.saved[i]];
    if (IsResult(recorder.saved[i])) return Ref::Borrow(result);
    return Ref::Borrow(value.known() ? value.tensors->given : Py_None);
  });
  const Ref all = Collect(input_count, [&](int64_t i) { return Ref::Borrow(inputs[i]); });
  if (!recorder.is_paddles) return ApplyTorchFunction(recorder.apply, all, {tape, saved, result});

  // Paddle does not check the versions of what a PyLayer has saved.
  static PyObject* const version_name = PyUnicode_InternFromString("inplace_version");
  Ref versions = Collect(saved_count, [&](int64_t i) {
    PyObject* const tensor = PyTuple_GetItem(saved, i);
    if (tensor == Py_None) return Ref::Own(PyLong_FromLong(0));
    return Ref::Own(PyObject_GetAttr(tensor, version_name));
  });
  PyList_SetItem(tape, arg_count_ + 1, versions.release());
  const Ref outputs = Ref::Own(PyTuple_Pack(1, result));
  ApplyPyLayer(recorder.apply, all, {tape, saved, outputs, true});
}

// It comes before the kernel, so that a refusal leaves the tensors as they were.
void EagerCall::CheckRecordedWrites() {
  PyObject* const out = given_[out_place()];
  const bool has_backward = Attribute(Attribute(op_.bound, "op"), "backward").get() != Py_None;
  if (!has_backward || (out && out != Py_None)) RefuseToRecord();
  ForEachTensor([&](Place place, const Tensor& tensor) {
    if (!IsWritten(place.slot)) return;
    CallMethod(framework_->adapter(), "check_recorded_write", "OO", tensor.given,
               Subject(place).get());
  });
}

void EagerCall::RefuseToRecord() {
  Place first;
  ForEachTensor([&](Place place, const Tensor& tensor) {
    if (tensor.recording && first.slot < 0) first = place;
  });
  const Ref name = IsResult(first.slot) ? Ref::Borrow(signature_.out_keyword)
                                        : Format("%s", ParamAt(first.slot).name.c_str());
  CallMethod(op_.bound, "refuse_to_record", "OO", framework_->adapter(), name.get());
  Raise(PyExc_SystemError, "%U: a gradient was not refused", signature_.name.get());
}

// An argument is the caller's own tensor, and never a copy of it.
Ref EagerCall::ValueForAutograd(int slot, const OwValue* packed) const {
  const Value& value = slots_[slot];
  const auto tensor = [&](int64_t i) {
    return Ref::Borrow(IsResult(slot) ? value.tensors[i].object : value.tensors[i].given);
  };
  if (value.tag == Value::kTensor) return tensor(0);
  if (value.tag == Value::kTensors) return Collect(value.size, tensor);
  if (IsResult(slot)) return Result(slot - arg_count_, packed[slot - arg_count_]);
  return ToPython(plan_.args[slot].kind, value);
}

// opwright.frameworks.common.adapter.Recorder describes the arguments.
Ref EagerCall::Record(Ref results, const OwValue* packed) {
  const Op::Recorder& recorder = op_.RecorderFor(framework_->adapter());
  if (recorder.apply && !(recorder.is_paddles && PaddlePacksSavedTensors())) {
    const Value& result = slots_[arg_count_];
    if (result.tag == Value::kTensor && IsInexact(result.tensors->dtype))
      RecordPlainCall(recorder, results);
    return results;
  }
  const Ref values = Collect(arg_count_ + result_count_,
                             [&](int64_t slot) { return ValueForAutograd(int(slot), packed); });
  const Ref inputs = Ref::Own(PyList_New(0));
  const Ref outputs = Ref::Own(PyList_New(0));
  const Ref places = Ref::Own(PyList_New(0));
  const auto add = [&](PyObject* list, Place place, const Tensor& tensor) {
    Check(PyList_Append(list, IsResult(place.slot) ? tensor.object : tensor.given) == 0);
    const int64_t numbers[] = {place.slot, place.index};
    const Ref at = IntTuple(numbers, 2);
    const Ref shape = IntTuple(tensor.shape, tensor.view.ndim);
    Check(PyList_Append(places, Ref::Own(PyTuple_Pack(2, at.get(), shape.get()))) == 0);
  };
  ForEachTensor([&](Place place, const Tensor& tensor) {
    if (!IsResult(place.slot) && tensor.recording) add(inputs, place, tensor);
  });
  ForEachTensor([&](Place place, const Tensor& tensor) {
    if (IsWritten(place.slot) && IsInexact(tensor.dtype)) add(outputs, place, tensor);
  });
  if (PyList_Size(outputs) == 0) return results;
  Ref replaced = Ref::Own(PyObject_CallFunctionObjArgs(
      recorder.function, values.get(), inputs.get(), outputs.get(), places.get(), nullptr));
  return replaced.get() == Py_None ? std::move(results) : std::move(replaced);
}

}  // namespace opwright
