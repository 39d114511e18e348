// Which elements of its buffer an operand reaches.
#include <opwright/derive/tape.h>

#include <cstdlib>

namespace ow::derive {
namespace {

Sizes ShapeByRole(const Step& step, const Operand& operand) {
  Sizes shape = step.shape;
  if (operand.role == OW_ROLE_PER_ROW) shape.back() = 1;
  return shape;
}

Region WithIndexedAxis(const Step& step, Operand operand) {
  Sizes shape = step.shape;
  shape.push_back(step.extent);
  operand.strides.push_back(step.indexed_stride);
  return RegionOf(operand, shape);
}

struct Interval {
  int64_t first;
  int64_t last;
};

// Of the offsets. With a period, it leaves out the axes that move by whole periods.
Interval IntervalOf(const Region& region, int64_t period = 0) {
  Interval interval{region.operand.offset, region.operand.offset};
  for (size_t axis = 0; axis < region.shape.size(); ++axis) {
    const int64_t stride = region.operand.strides[axis];
    if (period && stride % period == 0) continue;
    (stride < 0 ? interval.first : interval.last) += (region.shape[axis] - 1) * stride;
  }
  return interval;
}

// Such as the two halves of each row, or its even and its odd elements.
bool AreApartInEachPeriod(const Region& first, const Region& second, int64_t period) {
  const Interval a = IntervalOf(first, period);
  const Interval b = IntervalOf(second, period);
  const int64_t distance = ((b.first - a.first) % period + period) % period;
  return a.last - a.first < distance && distance + (b.last - b.first) < period;
}

}  // namespace

int64_t Region::size() const {
  int64_t product = 1;
  for (const int64_t size : shape) product *= size;
  return product;
}

Sizes ShapeOfOutput(const Step& step, int output) {
  Sizes shape = ShapeByRole(step, step.outputs[output]);
  if (opwright::IsTopK(step.kind)) shape.back() = step.extent;
  return shape;
}

Sizes ShapeOfInput(const Step& step, int input) { return ShapeByRole(step, step.inputs[input]); }

Region RegionOfOutput(const Step& step, int output) {
  if (opwright::IsScatter(step.kind)) return WithIndexedAxis(step, step.outputs[output]);
  return RegionOf(step.outputs[output], ShapeOfOutput(step, output));
}

Region RegionOfInput(const Step& step, int input) {
  if (step.kind == OW_GATHER && input == 0) return WithIndexedAxis(step, step.inputs[input]);
  return RegionOf(step.inputs[input], ShapeOfInput(step, input));
}

Region RegionOf(const Operand& operand, const Sizes& shape) {
  Region region{{operand.buffer, operand.offset, {}}, {}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1 || operand.strides[axis] == 0) continue;
    region.shape.push_back(shape[axis]);
    region.operand.strides.push_back(operand.strides[axis]);
  }
  if (region.shape.empty()) return {{operand.buffer, operand.offset, {1}}, {1}};
  return region;
}

bool IsBroadcast(const Operand& operand, const Sizes& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && operand.strides[axis] == 0) return true;
  }
  return false;
}

bool MayOverlap(const Region& first, const Region& second) {
  if (first.operand.buffer != second.operand.buffer || !first.size() || !second.size())
    return false;
  const Interval a = IntervalOf(first);
  const Interval b = IntervalOf(second);
  if (a.last < b.first || b.last < a.first) return false;
  for (const Region* region : {&first, &second}) {
    for (const int64_t stride : region->operand.strides) {
      if (AreApartInEachPeriod(first, second, std::abs(stride))) return false;
    }
  }
  return true;
}

}  // namespace ow::derive
