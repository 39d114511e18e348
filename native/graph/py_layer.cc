#include "graph/py_layer.h"

#include "graph/py_layer_node.h"

namespace opwright {
namespace {

// These are set once, and never freed.
PyObject* spare_context;  // it belongs to no call
PyObject* tape_name;
PyObject* container_name;
PyObject* materialize_name;

struct Application {
  const Handover& given;
  Ref context;
};
thread_local Application* application;

// Does what `save_for_backward` does. True if a hook has packed the tensors, so that the context
// does not hold the tuple itself.
bool Save(PyObject* context, PyObject* tensors) {
  // After packing, Paddle releases a reference to the tuple that it never took.
  Py_INCREF(tensors);
  const Py_ssize_t before = Py_REFCNT(tensors);
  const int status = PyObject_SetAttr(context, container_name, tensors);
  const Py_ssize_t after = Py_REFCNT(tensors);
  if (after >= before) Py_DECREF(tensors);
  Check(status == 0);
  return after <= before;
}

PyObject* Forward(PyObject*, PyObject* const* args, Py_ssize_t count) {
  return Guarded([&] {
    Application* const current = std::exchange(application, nullptr);
    if (!current || count < 1) Raise(PyExc_TypeError, "%s", "no call is being recorded");
    PyObject* const context = args[0];
    const Handover& given = current->given;
    current->context = Ref::Borrow(context);
    Check(PyObject_SetAttr(context, tape_name, given.tape) == 0);
    if (given.saved && PyTuple_Size(given.saved) > 0) Save(context, given.saved);
    if (!given.materialize_grads) Check(PyObject_SetAttr(context, materialize_name, Py_False) == 0);
    return Ref::Borrow(given.outputs);
  });
}

PyObject* Apply(PyObject*, PyObject* const* args, Py_ssize_t count) {
  return Guarded([&] {
    if (count != 6 || !PyTuple_Check(args[1]) || !PyTuple_Check(args[3]) || !PyTuple_Check(args[4]))
      Raise(PyExc_TypeError, "%s", "py_layer_apply takes six arguments, as its stub says");
    ApplyPyLayer(args[0], args[1], {args[2], args[3], args[4], args[5] == Py_True});
    return Ref::Borrow(Py_None);
  });
}

PyObject* Packs(PyObject*, PyObject*) {
  return Guarded([] { return Ref::Borrow(PaddlePacksSavedTensors() ? Py_True : Py_False); });
}

PyObject* Needed(PyObject*, PyObject* input_count) {
  return Guarded([&] {
    Ref needed = Ref::Own(PyList_New(0));
    for (int64_t input = 0; input < AsInt(input_count); ++input) {
      if (IsInputNeeded(input))
        Check(PyList_Append(needed, Ref::Own(PyLong_FromLongLong(input))) == 0);
    }
    return needed;
  });
}

PyObject* Connect(PyObject*, PyObject* args) {
  return Guarded([&] {
    PyObject* context;
    PyObject* found;
    Check(PyArg_ParseTuple(args, "OO", &context, &found));
    tape_name = Ref::Own(PyUnicode_InternFromString("tape")).release();
    container_name = Ref::Own(PyUnicode_InternFromString("container")).release();
    materialize_name = Ref::Own(PyUnicode_InternFromString("materialize_grads")).release();
    spare_context = Py_NewRef(context);
    if (found != Py_None) SetNodeLayout(found, spare_context);
    return Ref::Borrow(Py_None);
  });
}

PyMethodDef functions[] = {
    {"py_layer_connect", &Connect, METH_VARARGS, nullptr},
    {"py_layer_apply", AsMethod(&Apply), METH_FASTCALL, nullptr},
    {"py_layer_forward", AsMethod(&Forward), METH_FASTCALL, nullptr},
    {"py_layer_packs", &Packs, METH_NOARGS, nullptr},
    {"py_layer_needed", &Needed, METH_O, nullptr},
    {},
};

}  // namespace

void ApplyPyLayer(PyObject* apply, PyObject* arguments, const Handover& given) {
  Application current{given, {}};
  Application* const outer = std::exchange(application, &current);  // a finalizer may record too
  PyObject* const applied = PyObject_Call(apply, arguments, nullptr);
  application = outer;
  Ref::Own(applied);
  if (current.context) OverrideNodeMethods(current.context);
}

// Paddle does not say, but saving shows it. ((),) gives a hook nothing to pack.
bool PaddlePacksSavedTensors() {
  const Ref empty = Ref::Own(PyTuple_New(0));
  return Save(spare_context, Ref::Own(PyTuple_Pack(1, empty.get())));
}

void AddPyLayers(PyObject* module) { Check(PyModule_AddFunctions(module, functions) == 0); }

}  // namespace opwright
