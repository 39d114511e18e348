// Gives an elementwise op's results the layout of channels-last inputs. A kernel that reads no
// shape runs on their memory as it lies, and any other on copies. frameworks/common/elementwise.py
// says which ops those are, and has the same rule for fake tensors.
#include "call/eager.h"

namespace opwright {
namespace {

// The channels, which are axis 1, vary fastest.
void ChannelsLastStrides(const Tensor& tensor, int64_t* strides) {
  strides[1] = 1;
  int64_t step = tensor.shape[1];
  for (int axis = tensor.view.ndim - 1; axis > 1; --axis) {
    strides[axis] = step;
    step *= tensor.shape[axis];
  }
  strides[0] = step;
}

bool IsChannelsLast(const Tensor& tensor) {
  const int ndim = tensor.view.ndim;
  if (tensor.contiguous || !tensor.aligned || (ndim != 4 && ndim != 5)) return false;
  int64_t wanted[OW_MAX_RANK];
  ChannelsLastStrides(tensor, wanted);
  for (int axis = 0; axis < ndim; ++axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != wanted[axis]) return false;
  }
  return true;
}

}  // namespace

void EagerCall::KeepLayout() {
  if (!signature_.elementwise) return;
  // Such an op's tensors are `T[...]`, or else have no dimensions.
  const auto has_cases = [&](Place place) { return !ParamAt(place.slot).shape.empty(); };
  bool all_alike = true;
  ForEachTensor([&](Place place, const Tensor& tensor) {
    if (has_cases(place)) all_alike &= IsChannelsLast(tensor);
  });
  if (!all_alike) return;
  if (CallMethod(framework_->adapter(), "keeps_layout", "(O)", op_.bound.get()).get() != Py_True)
    return;
  channels_last_ = true;
  if (!signature_.ignores_shapes) return;
  ForEachTensor([&](Place place, Tensor& tensor) {
    if (!has_cases(place)) return;
    int64_t step = 1;
    for (int axis = tensor.view.ndim - 1; axis >= 0; --axis) {
      tensor.strides[axis] = step;
      step *= tensor.shape[axis];
    }
    tensor.contiguous = true;
  });
}

// They were allocated as contiguous, and the kernel has filled them in the order of what it read.
void EagerCall::LayOutResults() {
  const char* const method = signature_.ignores_shapes ? "with_strides" : "copy_with_strides";
  ForEachTensor([&](Place place, Tensor& tensor) {
    if (!IsResult(place.slot)) return;
    int64_t strides[OW_MAX_RANK];
    ChannelsLastStrides(tensor, strides);
    tensor.object = Hold(arena_, CallMethod(framework_->adapter(), method, "OO", tensor.object,
                                            IntTuple(strides, tensor.view.ndim).get()));
  });
}

}  // namespace opwright
