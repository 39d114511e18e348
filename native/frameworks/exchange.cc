// The fast paths of torch and Paddle, over DLPack's C exchange API.
//
// That API also hands out tensors that a kernel must not take as they are: ones that record
// gradients, lazy negations, ones being traced. The guards here find those.
#include <map>

#include "devices/plugin.h"
#include "frameworks/framework.h"
#include "frameworks/torch_allocator.h"

namespace opwright {
namespace {

// Version 1.3 of DLPackExchangeAPI. The adapters check the version.
struct ExchangeApi {
  uint32_t major;
  uint32_t minor;
  void* older;
  void* unused[3];  // these allocate, and convert to and from tensors that DLPack owns
  int (*view)(void* object, OwTensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

bool IsTrue(PyObject* answer) { return Ref::Own(answer).get() != Py_False; }

// A property of a C class, read without searching the instance and its bases each time.
class Property {
 public:
  Property(PyObject* type, const char* name)
      : descriptor_(Attribute(type, name)),
        get_(reinterpret_cast<descrgetfunc>(
            PyType_GetSlot(Py_TYPE(descriptor_.get()), Py_tp_descr_get))) {
    if (!get_) Raise(PyExc_TypeError, "%R has no property '%s'", type, name);
  }
  bool Of(PyObject* object) const {
    return IsTrue(get_(descriptor_, object, reinterpret_cast<PyObject*>(Py_TYPE(object))));
  }

 private:
  Ref descriptor_;
  descrgetfunc get_;
};

// A method of a C class that needs no arguments. After the first time it is called as plain C.
class Predicate {
 public:
  Predicate(PyObject* type, const char* name) : method_(Attribute(type, name)) {}

  bool Of(PyObject* object) {
    if (!is_known_) Learn(object);
    if (flags_ == METH_NOARGS) return IsTrue(function_(object, nullptr));
    if (flags_ == (METH_VARARGS | METH_KEYWORDS)) {
      const auto with_keywords =
          reinterpret_cast<PyCFunctionWithKeywords>(reinterpret_cast<void*>(function_));
      return IsTrue(with_keywords(object, no_arguments_, nullptr));
    }
    return IsTrue(PyObject_CallFunctionObjArgs(method_, object, nullptr));
  }

 private:
  // The limited API gives the C function only of a bound method.
  void Learn(PyObject* object) {
    const Ref bound = CallMethod(method_, "__get__", "(O)", object);
    if (PyCFunction_Check(bound.get())) {
      function_ = PyCFunction_GetFunction(bound);
      flags_ = PyCFunction_GetFlags(bound);
    }
    is_known_ = true;
  }

  Ref method_;
  Ref no_arguments_ = Ref::Own(PyTuple_New(0));
  bool is_known_ = false;
  PyCFunction function_ = nullptr;
  int flags_ = 0;
};

PyObject* CallWith(PyObject* function, PyObject* argument) {
  return PyObject_CallFunctionObjArgs(function, argument, nullptr);
}

class Exchange : public Framework {
 public:
  explicit Exchange(PyObject* adapter)
      : Framework(adapter),
        tensor_class_(Attribute(adapter, "tensor_class")),
        grad_enabled_(Attribute(adapter, "grad_enabled")),
        api_(static_cast<ExchangeApi*>(PyCapsule_GetPointer(
            Attribute(tensor_class_, "__dlpack_c_exchange_api__"), "dlpack_exchange_api"))) {
    Check(api_);
  }

  void* Stream(OwDevice device) override {
    void* stream = nullptr;
    Check(api_->current_stream(device.type, device.id, &stream) == 0);
    return stream;
  }

 protected:
  bool View(PyObject* object, Tensor& tensor) {
    OwTensor view;
    if (api_->view(object, &view) != 0) {
      PyErr_Clear();  // the adapter looks again, and says what is wrong with it
      return false;
    }
    const DType dtype = FromDLPack(view.dtype);
    if (dtype == kOtherDType || view.ndim < 0 || view.ndim > OW_MAX_RANK || !view.data)
      return false;
    // Paddle's build for ROCm reports its GPUs as CUDA's.
    if (view.device.type == OW_DEVICE_CUDA) view.device.type = gpu_type_;
    tensor.Set(static_cast<char*>(view.data) + view.byte_offset, view.device, dtype, view.ndim,
               view.shape, view.strides, 1);
    return !tensor.empty;
  }

  bool GradEnabled() const { return IsTrue(PyObject_CallNoArgs(grad_enabled_)); }

  Ref tensor_class_;
  Ref grad_enabled_;
  const ExchangeApi* api_;
  const int32_t gpu_type_ = int32_t(AsInt(Attribute(adapter_, "gpu_type")));
};

class Torch : public Exchange {
 public:
  explicit Torch(PyObject* adapter) : Exchange(adapter) { open_mp_ = OpenMpOf("libtorch_cpu.so"); }

  // Whether a dispatch mode, torch.func, forward-mode differentiation or torch.jit.trace is active.
  bool MayBeTracing() override {
    return PyDict_GetItemWithError(dispatch_globals_, in_dispatch_mode_) != Py_False ||
           IsInForwardAd() || IsTrue(PyObject_CallNoArgs(is_tracing_)) ||
           IsTrue(PyObject_CallNoArgs(is_transforming_));
  }

  bool IsProfiling() override {
    return PyDict_GetItemWithError(profiler_globals_, profiling_) == Py_True;
  }

  bool ReadFast(PyObject* object, Tensor& tensor) override {
    if (!View(object, tensor) || is_neg_.Of(object) ||
        (IsComplex(tensor.dtype) && is_conj_.Of(object)))
      return false;
    tensor.recording = requires_grad_.Of(object) && GradEnabled();
    return true;
  }

 private:
  bool IsInForwardAd() const {
    PyObject* level = PyDict_GetItemWithError(forward_ad_globals_, forward_ad_level_);
    return !level || AsInt(level) >= 0;
  }

  // Not through the exchange API, whose tensors can never be resized.
  Ref AllocateFast(DType dtype, const int64_t* sizes, int ndim, OwDevice device,
                   const Tensor* model, Tensor& tensor) override {
    if (Ref made = allocator_.Allocate(dtype, sizes, ndim, device, tensor)) return made;
    if (!model) return {};
    const bool alike = model->contiguous && model->HasShape(sizes, ndim);
    Ref made = Ref::Own(alike ? CallWith(empty_like_, model->object)
                              : PyObject_CallFunctionObjArgs(new_empty_, model->object,
                                                             IntTuple(sizes, ndim).get(), nullptr));
    const bool plain = reinterpret_cast<PyObject*>(Py_TYPE(made.get())) == tensor_class_.get();
    return plain && View(made, tensor) ? std::move(made) : Ref();
  }

  TorchAllocator allocator_{Attribute(adapter_, "c_interface")};
  Property requires_grad_{tensor_class_, "requires_grad"};
  Predicate is_neg_{tensor_class_, "is_neg"};
  Predicate is_conj_{tensor_class_, "is_conj"};
  Ref new_empty_ = Attribute(tensor_class_, "new_empty");
  Ref empty_like_ = Attribute(adapter_, "empty_like");
  Ref is_tracing_ = Attribute(adapter_, "is_tracing");
  Ref is_transforming_ = Attribute(adapter_, "is_transforming");
  Ref dispatch_globals_ = Attribute(adapter_, "dispatch_globals");
  Ref forward_ad_globals_ = Attribute(adapter_, "forward_ad_globals");
  Ref profiler_globals_ = Attribute(adapter_, "profiler_globals");
  Ref profiling_ = Ref::Own(PyUnicode_InternFromString("_is_profiler_enabled"));
  Ref in_dispatch_mode_ = Ref::Own(PyUnicode_InternFromString("_is_in_torch_dispatch_mode"));
  Ref forward_ad_level_ = Ref::Own(PyUnicode_InternFromString("_current_level"));
};

class Paddle : public Exchange {
 public:
  using Exchange::Exchange;

  // Paddle has no tracer in static mode.
  bool MayBeTracing() override {
    return Ref::Own(PyObject_GetAttr(thread_state_, tracer_)).get() == Py_None;
  }

  bool ReadFast(PyObject* object, Tensor& tensor) override {
    if (!is_dense_.Of(object) || !View(object, tensor)) return false;
    tensor.recording = !stop_gradient_.Of(object) && IsInexact(tensor.dtype) && GradEnabled();
    return true;
  }

 private:
  // Not through the exchange API, whose tensors only borrow their memory. Paddle does not track
  // that across streams or share it between processes, and can deadlock in freeing it.
  Ref AllocateFast(DType dtype, const int64_t* sizes, int ndim, OwDevice device, const Tensor*,
                   Tensor& tensor) override {
    if (!checks_nan_ || *checks_nan_ || IsPlugged(device)) return {};
    PyObject* const made = PyObject_Call(empty_, Arguments(dtype, sizes, ndim, device), nullptr);
    if (!made) {
      PyErr_Clear();  // the adapter tries again, and words the error
      return {};
    }
    Ref owned = Ref::Own(made);
    return View(owned, tensor) ? std::move(owned) : Ref();
  }

  // Those of `empty_`. A result is often like the one before it.
  Ref Arguments(DType dtype, const int64_t* sizes, int ndim, OwDevice device) {
    if (!last_arguments_ || last_.dtype != dtype || last_.view.device != device ||
        !last_.HasShape(sizes, ndim)) {
      last_arguments_ = Ref::Own(PyTuple_Pack(3, IntTuple(sizes, ndim).get(),
                                              PyTuple_GetItem(dtypes_, dtype), PlaceOf(device)));
      last_.Set(nullptr, device, dtype, ndim, sizes, nullptr, 1);
    }
    return Ref::Borrow(last_arguments_);
  }

  PyObject* PlaceOf(OwDevice device) {
    const std::pair key{device.type, device.id};
    if (const auto known = places_.find(key); known != places_.end()) return known->second;
    Ref place = CallMethod(adapter_, "place", "((ii))", device.type, device.id);
    return places_.emplace(key, std::move(place)).first->second;
  }

  Ref empty_ = Attribute(adapter_, "empty_op");
  Ref dtypes_ = Attribute(adapter_, "dtypes");
  std::map<std::pair<int32_t, int32_t>, Ref> places_;
  Tensor last_;
  Ref last_arguments_;
  const bool* checks_nan_ =
      reinterpret_cast<const bool*>(AsInt(Attribute(adapter_, "nan_check_address")));
  Property stop_gradient_{tensor_class_, "stop_gradient"};
  Predicate is_dense_{tensor_class_, "is_dense"};
  Ref thread_state_ = Attribute(adapter_, "thread_state");
  Ref tracer_ = Ref::Own(PyUnicode_InternFromString("_dygraph_tracer_"));
};

}  // namespace

std::unique_ptr<Framework> MakeTorch(PyObject* adapter) { return std::make_unique<Torch>(adapter); }
std::unique_ptr<Framework> MakePaddle(PyObject* adapter) {
  return std::make_unique<Paddle>(adapter);
}

}  // namespace opwright
