// opwright._native: the functions that Python sees. src/opwright/_native.pyi documents them.
#include <opwright/detail/library.h>
#include <pthread.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "call/eager.h"
#include "call/pool.h"
#include "call/values.h"
#include "devices/device_array.h"
#include "devices/sealed.h"
#include "graph/graph.h"
#include "graph/py_layer.h"
#include "graph/torch_function.h"
#include "graph/xla.h"
#include "observe/trace.h"
#include "observe/watch.h"

namespace opwright {
namespace {

// Each op's function is bound to a module object of its own, which holds its state. Python treats
// such a function as a plain one: it prints, pickles and shows its signature like any other.
PyModuleDef op_holder = {PyModuleDef_HEAD_INIT,
                         "opwright._op",
                         nullptr,
                         sizeof(Op*),
                         nullptr,
                         nullptr,
                         nullptr,
                         nullptr,
                         nullptr};

Op*& OpIn(PyObject* holder) { return *static_cast<Op**>(PyModule_GetState(holder)); }

template <EagerCall::Caller kCaller>
PyObject* CallOp(PyObject* holder, PyObject* const* args, Py_ssize_t positional,
                 PyObject* keywords) {
  return Guarded(
      [&] { return EagerCall(*OpIn(holder), args, positional, keywords, kCaller).Run(); });
}

PyObject* MakeOp(PyObject*, PyObject* args) {
  return Guarded([&] {
    const char* name;
    PyObject* module;
    const char* doc;
    PyObject* loader;
    Check(PyArg_ParseTuple(args, "sUsO", &name, &module, &doc, &loader));
    const Ref holder = Ref::Own(PyModule_Create(&op_holder));
    OpIn(holder) = new Op;
    Op& op = *OpIn(holder);
    op.name = name;
    op.doc = doc;
    op.loader = Ref::Borrow(loader);
    op.definition = {op.name.c_str(), AsMethod(&CallOp<EagerCall::kUser>),
                     METH_FASTCALL | METH_KEYWORDS, op.doc.c_str()};
    op.definition_by_position = op.definition;
    op.definition_by_position.ml_meth = AsMethod(&CallOp<EagerCall::kOpwright>);
    op.function = Ref::Own(PyCFunction_NewEx(&op.definition, holder, module));
    return Ref::Borrow(op.function);
  });
}

PyObject* BoundOp(PyObject*, PyObject* function) {
  return Guarded([&] {
    Op* op = OpOf(function);
    if (op) op->Load();
    return Ref::Borrow(op ? op->bound.get() : Py_None);
  });
}

Op& OpFirst(PyObject* const* args, Py_ssize_t positional) {
  Op* op = positional ? OpOf(args[0]) : nullptr;
  if (!op) Raise(PyExc_TypeError, "%s", "the first argument must be an op");
  return *op;
}

PyObject* ByPosition(PyObject*, PyObject* function) {
  return Guarded([&] {
    Op& op = OpFirst(&function, 1);
    return Ref::Own(PyCFunction_NewEx(&op.definition_by_position, PyCFunction_GetSelf(function),
                                      Attribute(function, "__module__")));
  });
}

template <Ref (EagerCall::*kAction)()>
PyObject* Direct(PyObject*, PyObject* const* args, Py_ssize_t positional, PyObject* keywords) {
  return Guarded([&] {
    EagerCall call(OpFirst(args, positional), args + 1, positional - 1, keywords,
                   EagerCall::kDirect);
    return (call.*kAction)();
  });
}

PyObject* PlainAttribute(PyObject*, PyObject* args) {
  return Guarded([&] {
    PyObject* function;
    PyObject* given;
    unsigned slot;
    Check(PyArg_ParseTuple(args, "OIO", &function, &slot, &given));
    const Plan& plan = OpFirst(&function, 1).Load();
    if (slot >= plan.args.size() || plan.args[slot].holds_tensors())
      Raise(PyExc_IndexError, "argument %u is no attribute", slot);
    const Param& param = plan.args[slot];
    if (given == Py_None && param.optional) return Ref::Borrow(given);
    Arena arena;
    return ToPython(param.kind, ReadAttribute(plan, int(slot), given, arena));
  });
}

PyObject* GraphApi(PyObject*, PyObject* gpu_type) {
  return Guarded([&] {
    const OwGraphApi* api = AsInt(gpu_type) == OW_DEVICE_ROCM ? &kRocmGraphApi : &kGraphApi;
    return Ref::Own(PyLong_FromVoidPtr(const_cast<OwGraphApi*>(api)));
  });
}

PyObject* XlaHandler(PyObject*, PyObject* args) {
  return Guarded([&] {
    const char* platform;
    Check(PyArg_ParseTuple(args, "s", &platform));
    void* const handler = XlaHandlerFor(platform);
    if (!handler)
      Raise(PyExc_ValueError, "XLA's platform must be cpu, CUDA or ROCM, got '%s'", platform);
    return Ref::Own(PyCapsule_New(handler, nullptr, nullptr));
  });
}

PyObject* LoadLibrary(PyObject*, PyObject* args) {
  return Guarded([&] {
    const char* path;
    Check(PyArg_ParseTuple(args, "y", &path));
    const OpenedLibrary library = OpenLibrary(path);
    if (!library.table) Raise(PyExc_OSError, "%s", library.error.c_str());
    const Ref kernels = Ref::Own(PyList_New(0));
    for (const OwKernel* kernel : library.kernels) {
      const Ref entry = Ref::Own(Py_BuildValue("KyK", kernel, kernel->op, kernel->signature));
      Check(PyList_Append(kernels, entry) == 0);
    }
    return Ref::Own(Py_BuildValue("KO", library.table, kernels.get()));
  });
}

PyObject* Configure(PyObject*, PyObject* args) {
  int threads;
  int exact;
  if (!PyArg_ParseTuple(args, "ip", &threads, &exact)) return nullptr;
  SetThreadCount(threads, exact);
  return Py_NewRef(Py_None);
}

PyObject* ForgetChoices(PyObject*, PyObject*) {
  ++Op::generation;
  return Py_NewRef(Py_None);
}

PyObject* CpuRegisters(PyObject*, PyObject*) {
  unsigned basic = 0;
  unsigned structured = 0;
  unsigned extended = 0;
  unsigned enabled = 0;
#ifdef __x86_64__
  unsigned eax;
  unsigned ebx;
  unsigned ecx;
  unsigned edx;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx)) basic = ecx;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) structured = ebx;
  if (__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx)) extended = ecx;
  if (basic & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(enabled), "=d"(edx) : "c"(0));
#endif
  return Py_BuildValue("IIII", basic, structured, extended, enabled);
}

// A child may have other CPUs than its parent, so it chooses and counts threads again.
void AfterFork() {
  ForgetThreadsAfterFork();
  Thread::ForgetOthersAfterFork();
  trace::ForgetAfterFork();
  Plugin::CloseAll(true);
  ++Op::generation;
}

PyMethodDef methods[] = {
    {"make_op", &MakeOp, METH_VARARGS, nullptr},
    {"bound_op", &BoundOp, METH_O, nullptr},
    {"by_position", &ByPosition, METH_O, nullptr},
    {"describe", AsMethod(&Direct<&EagerCall::Describe>), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {"call_direct", AsMethod(&Direct<&EagerCall::Run>), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {"plain_attribute", &PlainAttribute, METH_VARARGS, nullptr},
    {"graph_api", &GraphApi, METH_O, nullptr},
    {"xla_handler", &XlaHandler, METH_VARARGS, nullptr},
    {"open_library", &LoadLibrary, METH_VARARGS, nullptr},
    {"configure", &Configure, METH_VARARGS, nullptr},
    {"forget_choices", &ForgetChoices, METH_NOARGS, nullptr},
    {"cpu_registers", &CpuRegisters, METH_NOARGS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                          "opwright._native",
                          nullptr,
                          -1,
                          methods,
                          nullptr,
                          nullptr,
                          nullptr,
                          nullptr};

}  // namespace

Op* OpOf(PyObject* function) {
  PyObject* holder = PyCFunction_Check(function) ? PyCFunction_GetSelf(function) : nullptr;
  return holder && PyModule_Check(holder) && PyModule_GetDef(holder) == &op_holder ? OpIn(holder)
                                                                                   : nullptr;
}

}  // namespace opwright

PyMODINIT_FUNC PyInit__native() {
  using namespace opwright;
  return Guarded([] {
    const Ref classes = Ref::Own(PyImport_ImportModule("opwright.errors"));
    errors = {Attribute(classes, "ArgumentError").release(),
              Attribute(classes, "KernelError").release(),
              Attribute(classes, "UnavailableError").release(),
              Attribute(classes, "DeviceError").release(),
              Attribute(classes, "DeviceMemoryError").release()};
    if (pthread_atfork(nullptr, nullptr, &AfterFork) != 0) throw std::bad_alloc();
    Ref module = Ref::Own(PyModule_Create(&definition));
    AddDevices(module);
    AddSealedDevice(module);
    AddPyLayers(module);
    AddTorchFunctions(module);
    AddWatching(module);
    return module;
  });
}
