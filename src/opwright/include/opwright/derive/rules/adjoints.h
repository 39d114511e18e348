// The chain rule within one functor.
#ifndef OPWRIGHT_DERIVE_RULES_ADJOINTS_H_
#define OPWRIGHT_DERIVE_RULES_ADJOINTS_H_

#include <opwright/derive/tape.h>

#include <optional>

namespace ow::derive {

// A value's gradient. It is gated if a `where` or its kin may have made it 0.
struct Adjoint {
  int node = kNone;
  bool is_gated = false;
};

// What the backward pass can read of a step's output.
struct Known {
  std::optional<Operand> gradient;
  bool is_gated = false;
  std::optional<Operand> value;
};

struct Adjoints {
  Step step;  // its graph computes them. It has no outputs
  std::vector<Adjoint> of_inputs;
  // A node of the forward step that must first be stored, if it is not kNone. A row's maximum is
  // found again by comparing, and a row that is computed twice may be rounded in two ways.
  int unstable = kNone;
};

// `values` says where each input of `forward` can still be read.
Adjoints Differentiate(const Tape& tape, const Step& forward, const std::vector<Operand>& values,
                       const std::vector<Known>& outputs);

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_RULES_ADJOINTS_H_
