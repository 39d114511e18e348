// A tape is the steps of one call, with numbered buffers in place of addresses.
#ifndef OPWRIGHT_DERIVE_TAPE_H_
#define OPWRIGHT_DERIVE_TAPE_H_

#include <opwright/derive/graph.h>
#include <opwright/dtypes.h>

#include <functional>

namespace ow::derive {

using opwright::DType;
using Sizes = std::vector<int64_t>;

// The type of the values that a tensor of a dtype gives, and the dtype that holds such values.
int TypeOf(DType dtype);
DType DTypeOf(int type);

// A contiguous tensor of the call, or a temporary one.
struct Buffer {
  DType dtype;
  int64_t size;
  bool is_input = false;  // it has values before the first step
  int leading_ones = 0;   // the axes of size 1 that an argument's shape starts with
};

// A view of a buffer along a step's axes. An OW_ROLE_INDEX has no buffer.
struct Operand {
  int buffer = kNone;
  int64_t offset = 0;
  Sizes strides;
  int role = OW_ROLE_TENSOR;

  Operand In(int other) const { return {other, offset, strides, role}; }
  bool operator==(const Operand& other) const {
    return buffer == other.buffer && offset == other.offset && strides == other.strides &&
           role == other.role;
  }
};

// As an OwProgram, except that a reduction's axes may come in any order.
struct Step {
  int kind = OW_MAP;
  Sizes shape;
  int64_t extent = 0;
  int64_t indexed_stride = 0;
  std::vector<Operand> outputs;
  std::vector<Operand> inputs;
  Graph graph;
  std::vector<int> values;      // the node that each output gets, if the kind has a functor
  int length_constant = kNone;  // for OW_ROWS
  int origin = 0;               // the number of the kernel's own step that this comes from

  bool HasFunctor() const {
    return kind == OW_MAP || kind == OW_ROWS || opwright::IsReduction(kind);
  }
  // One that has this one's axes and origin, and nothing else.
  Step Blank(int new_kind) const;
};

// The distinct elements that an operand reaches. No stride is 0, and there is at least one axis.
struct Region {
  Operand operand;
  Sizes shape;

  int64_t size() const;
  bool operator==(const Region& other) const {
    return operand == other.operand && shape == other.shape;
  }
};

Sizes ShapeOfOutput(const Step& step, int output);
Sizes ShapeOfInput(const Step& step, int input);
Region RegionOfOutput(const Step& step, int output);
Region RegionOfInput(const Step& step, int input);
Region RegionOf(const Operand& operand, const Sizes& shape);
bool IsBroadcast(const Operand& operand, const Sizes& shape);
// It may say true of regions that interleave in an unusual way.
bool MayOverlap(const Region& first, const Region& second);

struct Tape {
  int Add(DType dtype, int64_t size, bool is_input = false);
  DType DTypeOf(const Operand& operand) const;
  Region Whole(int buffer) const;
  bool Covers(const Region& region) const;

  // A new buffer with an element for each place in `shape`.
  Operand Temporary(DType dtype, const Sizes& shape);
  Operand TemporaryPerRow(DType dtype, const Sizes& shape);
  // One whose axes lie in the order of `model`'s, and are broadcast where those are.
  Operand TemporaryLike(DType dtype, const Operand& model, const Sizes& shape);

  // The node of `step` that has an operand's value.
  int Load(Step& step, const Operand& operand) const;
  Step Copy(const Region& to, const Operand& from) const;
  Step Zero(const Region& to) const;

  // The part of `step` that computes `values`, with only the inputs that those need. The nodes in
  // `stored` are loaded and not computed. The caller gives it outputs.
  Step Slice(const Step& step, int kind, const std::vector<int>& values,
             const std::map<int, Operand>& stored = {}) const;
  // Makes `step` load a node's value from a temporary, and returns the step that fills that.
  Step Materialize(Step& step, int node);

  // Whether to leave a step whole, though only the outputs of `pruned` are needed.
  using KeepsWhole = std::function<bool(const Step& whole, const Step& pruned)>;
  // Drops all that `wanted` does not need. It returns the inputs that are still read, each with
  // the origin of a step that reads it.
  std::map<int, int> Prune(const std::vector<int>& wanted, const KeepsWhole& keeps_whole = {});

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
};

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_TAPE_H_
