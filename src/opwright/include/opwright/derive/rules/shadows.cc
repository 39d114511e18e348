#include <opwright/derive/rules/shadows.h>

#include <algorithm>

namespace ow::derive {

void Shadows::Seed(int buffer, int gradient) {
  shadows_[buffer] = {gradient, true, false, true, {tape_.Whole(buffer)}};
}

// A temporary's gradient is not rounded to the temporary's own dtype.
Shadows::Shadow& Shadows::Of(int buffer) {
  if (IsZero(buffer)) {
    const Buffer own = tape_.buffers[buffer];
    const DType dtype = own.is_input ? own.dtype : opwright::ComputeType(own.dtype);
    shadows_[buffer] = {tape_.Add(dtype, own.size), false, false, false, {}};
  }
  return shadows_.at(buffer);
}

int Shadows::Read(int buffer) {
  Shadow& shadow = Of(buffer);
  int64_t written = 0;
  for (const Region& region : shadow.written) written += region.size();
  if (!shadow.is_complete && written < tape_.buffers[buffer].size)
    zeroings_.push_back(tape_.Zero(tape_.Whole(shadow.buffer)));
  shadow.is_complete = true;
  for (const Region& region : shadow.forgotten)
    Emit(tape_.Zero({region.operand.In(shadow.buffer), region.shape}));
  shadow.forgotten.clear();
  return shadow.buffer;
}

int Shadows::Writable(int buffer) {
  const int source = Read(buffer);
  const bool is_gated = IsGated(buffer);
  shadows_.erase(buffer);
  Shadow& shadow = Of(buffer);
  shadow = {shadow.buffer, false, is_gated, true, {tape_.Whole(buffer)}};
  Emit(tape_.Copy(tape_.Whole(shadow.buffer), tape_.Whole(source).operand));
  return shadow.buffer;
}

int Shadows::Result(int buffer) {
  if (Of(buffer).is_seed) Writable(buffer);
  return Read(buffer);
}

// The step that overwrote it has yet to read the shadow, so that is left as it is.
void Shadows::Forget(int buffer, const std::vector<Region>& regions) {
  if (IsZero(buffer)) return;
  int64_t size = 0;
  for (const Region& region : regions) size += region.size();
  if (size >= tape_.buffers[buffer].size) {
    shadows_.erase(buffer);
    return;
  }
  Writable(buffer);
  Of(buffer).forgotten = regions;
}

Operand Shadows::Destination(const Operand& operand, const Sizes& shape, bool is_gated) {
  if (Of(operand.buffer).is_seed) Writable(operand.buffer);
  Shadow& shadow = Of(operand.buffer);
  shadow.is_gated |= is_gated;
  const Region region = RegionOf(operand, shape);
  for (auto other = shadow.forgotten.begin(); other != shadow.forgotten.end(); ++other) {
    if (!(*other == region)) continue;
    shadow.forgotten.erase(other);
    return operand.In(shadow.buffer);
  }
  const auto overlaps = [&](const Region& other) { return MayOverlap(region, other); };
  if (std::none_of(shadow.written.begin(), shadow.written.end(), overlaps)) {
    shadow.written.push_back(region);
    return operand.In(shadow.buffer);
  }
  const Operand term = tape_.TemporaryLike(DTypeOf(TypeOf(tape_.DTypeOf(operand))), operand, shape);
  sums_.emplace_back(region, RegionOf(term, shape).operand);
  return term;
}

void Shadows::Flush() {
  for (const auto& [region, term] : sums_) {
    const Operand total = region.operand.In(Read(region.operand.buffer));
    Step step = tape_.Copy({total, region.shape}, total);
    step.values[0] = step.graph.Plus(step.values[0], tape_.Load(step, term));
    Emit(step);
    Of(region.operand.buffer).written.push_back(region);
  }
  sums_.clear();
}

void Shadows::Contribute(Step step, const Operand& operand, bool is_gated) {
  Operand spread = operand;
  spread.role = OW_ROLE_TENSOR;
  if (IsBroadcast(spread, step.shape)) step.kind = OW_SUM_TO;
  step.outputs = {Destination(spread, step.shape, is_gated)};
  Emit(step);
  Flush();
}

std::vector<Step> Shadows::Finish() {
  steps_.insert(steps_.begin(), zeroings_.begin(), zeroings_.end());
  return steps_;
}

}  // namespace ow::derive
