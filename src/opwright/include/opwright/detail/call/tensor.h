// A tensor during a call.
#ifndef OPWRIGHT_DETAIL_CALL_TENSOR_H_
#define OPWRIGHT_DETAIL_CALL_TENSOR_H_

#include <opwright/dtypes.h>

#include <algorithm>

typedef struct _object PyObject;  // as in Python.h, which an exported module does not have

inline bool operator==(OwDevice a, OwDevice b) { return a.type == b.type && a.id == b.id; }
inline bool operator!=(OwDevice a, OwDevice b) { return !(a == b); }

namespace opwright {

inline constexpr OwDevice kCpu = {OW_DEVICE_CPU, 0};

// The device whose kernels can use such memory.
inline OwDevice ComputeDevice(OwDevice memory) {
  constexpr int32_t kPinnedHost = 3;  // DLPack's numbers
  constexpr int32_t kManaged = 13;
  if (memory.type == OW_DEVICE_CPU || memory.type == kPinnedHost) return kCpu;
  if (memory.type == kManaged) return {OW_DEVICE_CUDA, memory.id};
  return memory;
}

// It holds its own shape and strides, since another thread may change the framework's while the
// kernel runs. `view` points into the struct, so it must not be moved.
struct Tensor {
  OwTensor view;
  Tensor* parts;  // of a CSR matrix: its row offsets, columns and values. Otherwise null
  DType dtype;
  bool empty;
  bool contiguous;
  bool aligned;
  bool readonly;

  // Only eager calls use these four.
  bool recording;    // using it now must be recorded for a gradient
  bool ordinary;     // read by a fast path, so the framework's allocators can take it as a model
  PyObject* object;  // alive until the call ends
  PyObject* given;   // what the caller passed, of which `object` may be a copy

  int64_t shape[OW_MAX_RANK];
  int64_t strides[OW_MAX_RANK];

  // Describes a dense, writable tensor. `given_strides` may be null for contiguous data, and
  // `stride_unit` is the number of its steps in one element.
  void Set(void* data, OwDevice device, DType type, int ndim, const int64_t* sizes,
           const int64_t* given_strides, int64_t stride_unit) {
    const DType sized = type == kOtherDType ? kUInt8 : type;  // such a tensor reaches no kernel
    view = {data, ComputeDevice(device), ndim, kDTypes[sized].dlpack, shape, strides, 0};
    parts = nullptr;
    dtype = type;
    empty = false;
    contiguous = true;
    readonly = false;
    recording = false;

    // Frameworks report any stride for a size of one and in an empty tensor. Those get dense ones.
    uint64_t dense = 1;
    for (int i = ndim - 1; i >= 0; --i) {
      shape[i] = sizes[i];
      strides[i] = int64_t(dense);
      empty |= sizes[i] == 0;
      contiguous &= sizes[i] == 1 || !given_strides ||
                    uint64_t(given_strides[i]) == dense * uint64_t(stride_unit);
      dense *= uint64_t(std::max<int64_t>(sizes[i], 1));
    }
    contiguous |= empty;
    aligned = empty || (reinterpret_cast<intptr_t>(data) & (ScalarSize(sized) - 1)) == 0;
    if (contiguous) return;

    for (int i = 0; i < ndim; ++i) {
      if (sizes[i] == 1) continue;
      strides[i] = given_strides[i] / stride_unit;
      aligned &= given_strides[i] % stride_unit == 0;
    }
  }

  // From a DLTensor that has at most OW_MAX_RANK dimensions.
  void Set(const OwTensor& from) {
    Set(static_cast<char*>(from.data) + from.byte_offset, from.device, FromDLPack(from.dtype),
        from.ndim, from.shape, from.strides, 1);
  }

  // For a None in a list. Nothing else of it may then be read.
  void SetAbsent() {
    view = {};
    view.ndim = OW_ABSENT_RANK;
    ordinary = false;
  }
  bool absent() const { return view.ndim == OW_ABSENT_RANK; }

  bool HasShape(const int64_t* sizes, int ndim) const {
    if (ndim != view.ndim) return false;
    for (int i = 0; i < ndim; ++i) {
      if (sizes[i] != shape[i]) return false;
    }
    return true;
  }
};

}  // namespace opwright

#endif  // OPWRIGHT_DETAIL_CALL_TENSOR_H_
