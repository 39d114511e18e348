// A node of torch's eager graphs, for a call whose only result exists before it is applied.
#pragma once

#include "python.h"

namespace opwright {

struct TorchHandover {
  PyObject* tape;
  PyObject* saved;  // a tuple of tensors
  PyObject* result;
};

// Makes the result a function of the tensors in `inputs`. `apply` is that of an autograd function
// whose `forward` is `torch_forward`.
void ApplyTorchFunction(PyObject* apply, PyObject* inputs, const TorchHandover& given);

// Adds `torch_forward`.
void AddTorchFunctions(PyObject* module);

}  // namespace opwright
