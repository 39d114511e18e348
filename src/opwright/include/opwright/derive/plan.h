// The programs that one call of a derived op runs, and where their buffers are.
#ifndef OPWRIGHT_DERIVE_PLAN_H_
#define OPWRIGHT_DERIVE_PLAN_H_

#include <opwright/derive/capture.h>
#include <opwright/derive/lower.h>

namespace ow::derive {

struct Planned {
  Lowered lowered;
  const Compiled* compiled;
  int origin;    // the number of the forward step, or 0
  int sums = 0;  // the launches after this one that run in one pass with it
};

// Where a buffer is: in a tensor of the call, or in one of the blocks of scratch memory.
struct Home {
  int value = kNone;
  int index = kNone;
};

struct Plan {
  std::vector<Planned> launches;
  std::vector<Home> homes;  // by buffer
  Sizes blocks;             // their bytes
};

inline Span<OwTensor> TensorsIn(const OwValue& value) {
  Span<OwTensor> tensors;
  if (value.kind == OW_VALUE_TENSOR) {
    tensors.data = value.v_tensor;
    tensors.size = 1;
  } else if (value.kind == OW_VALUE_TENSORS) {
    tensors.data = static_cast<const OwTensor*>(value.v_span->data);
    tensors.size = value.v_span->size;
  }
  return tensors;
}

Plan MakePlan(const Derived& derived, const OwCall& call, const Capture& capture);

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_PLAN_H_
