#include "graph/torch_function.h"

namespace opwright {
namespace {

// These are set once, and never freed.
PyObject* tape_name;
PyObject* saved_name;
PyObject* materialize_name;

thread_local const TorchHandover* handover;

PyObject* Forward(PyObject*, PyObject* const* args, Py_ssize_t count) {
  return Guarded([&] {
    const TorchHandover* const given = std::exchange(handover, nullptr);
    if (!given || count < 1) Raise(PyExc_TypeError, "%s", "no call is being recorded");
    PyObject* const context = args[0];
    Check(PyObject_SetAttr(context, tape_name, given->tape) == 0);
    Check(PyObject_SetAttr(context, saved_name, given->saved) == 0);
    Check(PyObject_SetAttr(context, materialize_name, Py_False) == 0);
    return Ref::Borrow(given->result);
  });
}

PyMethodDef functions[] = {
    {"torch_forward", AsMethod(&Forward), METH_FASTCALL, nullptr},
    {},
};

}  // namespace

void ApplyTorchFunction(PyObject* apply, PyObject* inputs, const TorchHandover& given) {
  // The collector may run a finalizer that records another call before `Forward` is reached.
  const TorchHandover* const outer = std::exchange(handover, &given);
  PyObject* const applied = PyObject_Call(apply, inputs, nullptr);
  handover = outer;
  Ref::Own(applied);
}

void AddTorchFunctions(PyObject* module) {
  tape_name = Ref::Own(PyUnicode_InternFromString("tape")).release();
  saved_name = Ref::Own(PyUnicode_InternFromString("to_save")).release();
  materialize_name = Ref::Own(PyUnicode_InternFromString("materialize_grads")).release();
  Check(PyModule_AddFunctions(module, functions) == 0);
}

}  // namespace opwright
