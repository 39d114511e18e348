// Reverse-mode differentiation of a tape. Forward mode and higher orders apply it again.
#ifndef OPWRIGHT_DERIVE_RULES_REVERSE_H_
#define OPWRIGHT_DERIVE_RULES_REVERSE_H_

#include <opwright/derive/tape.h>

namespace ow::derive {

// Appends the steps that compute the gradients of the `wanted` inputs, and returns their buffers.
// `seeds` maps a buffer to one with the gradient of its last values, and `saved` maps a buffer to
// one that already holds those values. The forward steps stay, for `Tape::Prune` to drop.
std::vector<int> Reverse(Tape& tape, const std::map<int, int>& seeds,
                         const std::map<int, int>& saved, const std::vector<int>& wanted);

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_RULES_REVERSE_H_
