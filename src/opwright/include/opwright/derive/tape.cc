// Making steps, and taking them apart.
#include <opwright/derive/tape.h>

#include <algorithm>
#include <cstdlib>

namespace ow::derive {

int TypeOf(DType dtype) {
  if (opwright::IsInexact(dtype)) return dtype == opwright::kFloat64 ? OW_FLOAT64 : OW_FLOAT32;
  if (dtype == opwright::kBool) return OW_BOOL;
  return dtype == opwright::kInt64 || dtype == opwright::kUInt32 ? OW_INT64 : OW_INT32;
}

DType DTypeOf(int type) {
  switch (type) {
    case OW_BOOL: return opwright::kBool;
    case OW_INT32: return opwright::kInt32;
    case OW_INT64: return opwright::kInt64;
    case OW_FLOAT32: return opwright::kFloat32;
    default: return opwright::kFloat64;
  }
}

Step Step::Blank(int new_kind) const {
  Step blank;
  blank.kind = new_kind;
  blank.shape = shape;
  blank.length_constant = length_constant;
  blank.origin = origin;
  return blank;
}

int Tape::Add(DType dtype, int64_t size, bool is_input) {
  buffers.push_back({dtype, size, is_input});
  return int(buffers.size()) - 1;
}

DType Tape::DTypeOf(const Operand& operand) const {
  return operand.role == OW_ROLE_INDEX ? opwright::kInt64 : buffers[operand.buffer].dtype;
}

Region Tape::Whole(int buffer) const { return {{buffer, 0, {1}}, {buffers[buffer].size}}; }

bool Tape::Covers(const Region& region) const {
  return region.size() >= buffers[region.operand.buffer].size;
}

Operand Tape::TemporaryLike(DType dtype, const Operand& model, const Sizes& shape) {
  std::multimap<int64_t, size_t> axes;  // the innermost comes first
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (model.strides[axis] != 0) axes.emplace(std::abs(model.strides[axis]), axis);
  }
  Operand made{kNone, 0, Sizes(shape.size()), model.role};
  int64_t stride = 1;
  int64_t size = 1;
  for (const auto& [ignored, axis] : axes) {
    made.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
    size *= shape[axis];
  }
  return made.In(Add(dtype, size));
}

Operand Tape::Temporary(DType dtype, const Sizes& shape) {
  return TemporaryLike(dtype, {kNone, 0, Sizes(shape.size(), 1)}, shape);
}

Operand Tape::TemporaryPerRow(DType dtype, const Sizes& shape) {
  Operand model{kNone, 0, Sizes(shape.size(), 1), OW_ROLE_PER_ROW};
  model.strides.back() = 0;
  return TemporaryLike(dtype, model, shape);
}

int Tape::Load(Step& step, const Operand& given) const {
  Operand operand = given;
  if (operand.role == OW_ROLE_PER_ROW && step.kind != OW_ROWS) operand.role = OW_ROLE_TENSOR;
  const auto known = std::find(step.inputs.begin(), step.inputs.end(), operand);
  Node load{OW_LOAD, TypeOf(DTypeOf(operand))};
  load.number = int(known - step.inputs.begin());
  load.level = operand.role == OW_ROLE_PER_ROW ? kPerRow : kPerElement;
  if (known == step.inputs.end()) step.inputs.push_back(operand);
  return step.graph.Add(load);
}

Step Tape::Copy(const Region& to, const Operand& from) const {
  Step step;
  step.shape = to.shape;
  step.outputs = {to.operand};
  step.values = {Load(step, from)};
  return step;
}

Step Tape::Zero(const Region& to) const {
  Step step;
  step.shape = to.shape;
  step.outputs = {to.operand};
  step.values = {step.graph.Literal(TypeOf(DTypeOf(to.operand)), 0)};
  return step;
}

Step Tape::Slice(const Step& step, int kind, const std::vector<int>& values,
                 const std::map<int, Operand>& stored) const {
  std::vector<bool> is_needed(step.graph.size());
  for (const int value : values) is_needed[value] = true;
  for (int i = step.graph.size() - 1; i >= 0; --i) {
    if (!is_needed[i] || stored.count(i)) continue;
    for (const int operand : {step.graph[i].a, step.graph[i].b, step.graph[i].c}) {
      if (operand != kNone) is_needed[operand] = true;
    }
  }
  Step slice = step.Blank(kind);
  std::vector<int> copies(step.graph.size(), kNone);
  for (int i = 0; i < step.graph.size(); ++i) {
    if (!is_needed[i]) continue;
    Node node = step.graph[i];
    if (stored.count(i)) {
      copies[i] = slice.graph.Cast(node.type, Load(slice, stored.at(i)));
    } else if (node.code == OW_LOAD) {
      copies[i] = Load(slice, step.inputs[node.number]);
    } else {
      for (int* operand : {&node.a, &node.b, &node.c}) {
        if (*operand != kNone) *operand = copies[*operand];
      }
      copies[i] = slice.graph.Add(node);
    }
  }
  for (const int value : values) slice.values.push_back(copies[value]);
  return slice;
}

Step Tape::Materialize(Step& step, int node) {
  const DType dtype = derive::DTypeOf(step.graph[node].type);
  const bool has_rows = step.kind == OW_ROWS;
  Step first = Slice(step, has_rows ? OW_ROWS : OW_MAP, {node});
  first.outputs = {has_rows && step.graph[node].level != kPerElement
                       ? TemporaryPerRow(dtype, step.shape)
                       : Temporary(dtype, step.shape)};
  Step rest = Slice(step, step.kind, step.values, {{node, first.outputs[0]}});
  rest.outputs = step.outputs;
  step = rest;
  return first;
}

std::map<int, int> Tape::Prune(const std::vector<int>& wanted, const KeepsWhole& keeps_whole) {
  std::map<int, int> live;
  for (const int buffer : wanted) live[buffer] = 0;
  std::vector<Step> kept;
  for (size_t number = steps.size(); number-- > 0;) {
    Step& step = steps[number];
    std::vector<Operand> outputs;
    std::vector<int> values;
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (!live.count(step.outputs[i].buffer)) continue;
      outputs.push_back(step.outputs[i]);
      if (step.HasFunctor()) values.push_back(step.values[i]);
    }
    if (outputs.empty()) continue;
    if (step.HasFunctor() && outputs.size() < step.outputs.size()) {
      Step pruned = Slice(step, step.kind, values);
      pruned.outputs = outputs;
      if (!keeps_whole || !keeps_whole(step, pruned)) step = pruned;
    }
    for (size_t i = 0; i < step.outputs.size() && !opwright::IsScatter(step.kind); ++i) {
      if (Covers(RegionOfOutput(step, int(i)))) live.erase(step.outputs[i].buffer);
    }
    for (const Operand& input : step.inputs) {
      if (input.role != OW_ROLE_INDEX) live[input.buffer] = step.origin;
    }
    kept.push_back(std::move(step));
  }
  steps.assign(kept.rbegin(), kept.rend());
  for (auto entry = live.begin(); entry != live.end();) {
    const Buffer& buffer = buffers[entry->first];
    entry = buffer.is_input && buffer.size > 0 ? std::next(entry) : live.erase(entry);
  }
  return live;
}

}  // namespace ow::derive
