// Makes small torch tensors on the CPU through torch's stable C interface. That skips the argument
// parser and the dispatcher, which are most of the time of `torch.empty_like`.
#pragma once

#include <opwright/detail/call/tensor.h>

#include <memory>

#include "python.h"

namespace opwright {

class TorchAllocator {
 public:
  // `given` is opwright.frameworks.torch.compat.CInterface, or None.
  explicit TorchAllocator(PyObject* given) {
    if (given == Py_None) return;
    const auto find = [&](auto& function, const char* name) {
      function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(
          AsInt(Attribute(given, name)));
    };
    find(empty_strided_, "empty_strided");
    find(data_of_, "data_of");
    find(wrap_, "wrap");
    find(release_, "release");
    const Ref codes = Attribute(given, "dtype_codes");
    for (int i = 0; i < kDTypeCount; ++i)
      dtype_codes_[i] = int32_t(AsInt(PyTuple_GetItem(codes, i)));
  }

  // Returns null, with no error set, for a tensor that it does not make.
  Ref Allocate(DType dtype, const int64_t* sizes, int ndim, OwDevice device, Tensor& tensor) const {
    if (!wrap_ || device != kCpu || dtype_codes_[dtype] < 0) return {};
    tensor.Set(nullptr, device, dtype, ndim, sizes, nullptr, 1);
    const int64_t count = ndim ? tensor.shape[0] * tensor.strides[0] : 1;
    void* handle;
    if (tensor.empty || count > kMostElements ||
        empty_strided_(ndim, tensor.shape, tensor.strides, dtype_codes_[dtype], kTorchCpu, 0,
                       &handle) != 0)
      return {};
    const std::unique_ptr<void, int32_t (*)(void*)> owner(handle, release_);
    return data_of_(handle, &tensor.view.data) == 0 ? Ref::Own(wrap_(handle)) : Ref();
  }

 private:
  // That interface prints its errors, and a large tensor may not fit in memory.
  static constexpr int64_t kMostElements = 1 << 18;
  static constexpr int32_t kTorchCpu = 0;

  int32_t (*empty_strided_)(int64_t ndim, const int64_t* sizes, const int64_t* strides,
                            int32_t dtype, int32_t device_type, int32_t device_index,
                            void** handle) = nullptr;
  int32_t (*data_of_)(void* handle, void** data) = nullptr;
  PyObject* (*wrap_)(void* handle) = nullptr;
  int32_t (*release_)(void* handle) = nullptr;
  int32_t dtype_codes_[kDTypeCount] = {};  // -1 for one that torch lacks
};

}  // namespace opwright
