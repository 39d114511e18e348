#include "launch.h"

#include "python.h"

namespace opwright {

// On the CPU, a program is interpreted in Python.
int32_t LaunchProgram(OwCall* call, const OwProgram* program) {
  const std::string error = TryPython([&] {
    const Ref module = Ref::Own(PyImport_ImportModule("opwright.runtime.interpreter"));
    const Ref fault = Ref::Own(PyObject_CallMethod(module, "run", "K", program));
    if (fault.get() != Py_None) Raise(errors.kernel, "%U", fault.get());
  });
  if (!error.empty())
    call->host->fail(call, nullptr, 0, error.c_str() + (error.rfind("KernelError: ", 0) ? 0 : 13));
  return !error.empty();
}

}  // namespace opwright
