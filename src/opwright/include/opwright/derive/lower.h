// From a tape's steps to recorded programs that a device can run.
#ifndef OPWRIGHT_DERIVE_LOWER_H_
#define OPWRIGHT_DERIVE_LOWER_H_

#include <opwright/derive/kernel.h>
#include <opwright/derive/tape.h>

#include <optional>

namespace ow::derive {

inline constexpr int kMostNodes = 480;  // each may be a constant, of which a program has 512

struct Lowered {
  struct Constant {
    int number;  // among the call's, or kNone for `literal`
    OwConstant literal;
    bool is_length;  // of a row
  };

  OwProgram program;  // without its addresses, instructions and constants
  std::vector<Operand> operands;
  std::vector<OwInstruction> instructions;
  std::vector<Constant> constants;
  uint64_t digest;  // of all that decides its compiled code
};

// Steps that do the work of `step`, within the limits of a recorded program. With `only_maps`, each
// that is not a small map only reduces, sorts or moves values of 32 or 64 bits.
std::vector<Step> Fit(Tape& tape, const Step& step, bool only_maps);

bool HasWork(const Step& step);
// Of a step that `Fit` has given.
Lowered Lower(const Tape& tape, const Step& step);
// That of any step, if it makes one program.
std::optional<uint64_t> DigestOf(const Tape& tape, const Step& step);

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_LOWER_H_
