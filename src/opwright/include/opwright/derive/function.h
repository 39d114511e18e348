// An op as a tape, and its gradient op and its jvp op as others.
#ifndef OPWRIGHT_DERIVE_FUNCTION_H_
#define OPWRIGHT_DERIVE_FUNCTION_H_

#include <opwright/derive/kernel.h>
#include <opwright/derive/tape.h>

namespace ow::derive {

// The buffers of one value's tensors. An attribute has none.
struct Port {
  std::vector<int> inputs;
  std::vector<int> outputs;
};

struct Function {
  // Those of every port.
  std::vector<int> Outputs() const;

  Tape tape;
  std::vector<Port> ports;
};

// It has a port for each wire, and is not pruned. An absent gradient's wire must be kUnused.
Function Derive(Function parent, bool is_forward_mode, const std::vector<Wire>& wires);

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_FUNCTION_H_
