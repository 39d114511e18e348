// The gradient of each buffer while a tape is gone through backwards.
//
// A buffer's shadow has its layout, so the gradient of a view is the same view of the shadow. A
// step writes there directly if nothing has yet, and a shadow is zeroed only if some of it would
// otherwise stay unwritten.
#ifndef OPWRIGHT_DERIVE_RULES_SHADOWS_H_
#define OPWRIGHT_DERIVE_RULES_SHADOWS_H_

#include <opwright/derive/tape.h>

namespace ow::derive {

class Shadows {
 public:
  explicit Shadows(Tape& tape) : tape_(tape) {}

  // The gradient of a buffer's last values comes in, in a buffer that is never written.
  void Seed(int buffer, int gradient);

  bool IsZero(int buffer) const { return !shadows_.count(buffer); }
  bool IsGated(int buffer) const { return shadows_.at(buffer).is_gated; }

  // The buffer that holds all that has been added so far.
  int Read(int buffer);
  // The same, in a buffer that the tape itself writes.
  int Result(int buffer);
  // A copy that takes its place, for a step to change. The steps so far may yet read the old one.
  int Writable(int buffer);
  // One step overwrote these regions of a buffer, so their earlier values start with no gradient.
  void Forget(int buffer, const std::vector<Region>& regions);

  // Where a step may write a gradient for `operand`. `Flush` then adds those that must be added.
  Operand Destination(const Operand& operand, const Sizes& shape, bool is_gated);
  void Flush();
  // The same in one go, for a map or a sum whose only value is the gradient at each of its places.
  void Contribute(Step step, const Operand& operand, bool is_gated);

  void Emit(const Step& step) { steps_.push_back(step); }
  std::vector<Step> Finish();

 private:
  struct Shadow {
    int buffer;
    bool is_seed = false;
    bool is_gated = false;
    bool is_complete = false;  // each element has a value
    std::vector<Region> written;
    std::vector<Region> forgotten = {};  // they count as zeros, but have not been zeroed
  };

  Shadow& Of(int buffer);

  Tape& tape_;
  std::map<int, Shadow> shadows_;
  std::vector<std::pair<Region, Operand>> sums_;  // a region of a buffer, and what to add to it
  std::vector<Step> zeroings_;
  std::vector<Step> steps_;
};

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_RULES_SHADOWS_H_
