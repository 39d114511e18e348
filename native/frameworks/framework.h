// How the call path reads and makes a framework's tensors.
//
// The base class does it all through the framework's Python adapter. NumPy, torch and Paddle add
// fast paths for ordinary tensors, and leave every odd one to the adapter, which converts or
// refuses it.
#pragma once

#include <opwright/detail/call/tensor.h>

#include <memory>

#include "call/pool.h"
#include "python.h"

namespace opwright {

class Framework {
 public:
  explicit Framework(PyObject* adapter) : adapter_(Ref::Borrow(adapter)) {}
  virtual ~Framework() = default;

  struct Owner {
    Framework* framework;  // null for what is no tensor
    bool ordinary;         // the object's class is one that the fast path knows
  };
  static Owner Of(PyObject* object);
  static Framework* For(PyObject* adapter);

  PyObject* adapter() const { return adapter_; }

  // The framework's own pool of threads, or null.
  const OpenMp* open_mp() const { return open_mp_.parallel ? &open_mp_ : nullptr; }

  // Whether the framework may be tracing or transforming. Its adapter then has the last word.
  virtual bool MayBeTracing() { return false; }

  // Whether its adapter makes every call, as JAX's does.
  bool traces_always() const { return traces_always_; }

  // Whether the framework's profiler is on. Its adapter then gives a range for each call.
  virtual bool IsProfiling() { return false; }

  // Reads an ordinary tensor. False, with no error set, for any other.
  virtual bool ReadFast(PyObject*, Tensor&) { return false; }

  // Reads any dense tensor through the adapter. `subject` starts the message of a refusal.
  void ReadSlow(PyObject* object, PyObject* subject, bool written, Tensor& tensor, Arena& arena);

  // Allocates a contiguous tensor. `model` is null, or an ordinary tensor of that dtype and device.
  void Allocate(DType dtype, const int64_t* sizes, int ndim, OwDevice device, const Tensor* model,
                PyObject* subject, Tensor& tensor, Arena& arena);

  // A kernel's scratch memory on a GPU, which `arena` keeps.
  void* Scratch(uint64_t bytes, OwDevice device, PyObject* subject, Arena& arena);

  // Tells the framework's autograd that a tensor changes.
  virtual void WillWrite(const Tensor& tensor);

  virtual void* Stream(OwDevice device);

 protected:
  // Returns null, with no error set, to leave it to the adapter.
  virtual Ref AllocateFast(DType, const int64_t*, int, OwDevice, const Tensor*, Tensor&) {
    return {};
  }

  OpenMp open_mp_{};
  Ref adapter_;
  Ref will_write_ = Attribute(adapter_, "will_write");
  Ref exact_scratch_ = Attribute(adapter_, "exact_scratch");
  const bool traces_always_ = Attribute(adapter_, "traces_always").get() == Py_True;
};

std::unique_ptr<Framework> MakeNumPy(PyObject* adapter);
std::unique_ptr<Framework> MakeTorch(PyObject* adapter);
std::unique_ptr<Framework> MakePaddle(PyObject* adapter);

// Calls a function of opwright.frameworks.
Ref CallFrameworks(const char* function, PyObject* first, PyObject* second = nullptr,
                   PyObject* third = nullptr);

}  // namespace opwright
