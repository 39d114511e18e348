#include <opwright/derive/lower.h>
#include <opwright/portable/plan.h>

namespace ow::derive {
namespace {

// With only the instructions of program.h, and with each value of the type that is stored or
// folded.
Step Expanded(const Tape& tape, Step step) {
  if (!step.HasFunctor()) return step;
  Graph& graph = step.graph;
  std::vector<int> copies(graph.size());
  for (size_t i = 0; i < copies.size(); ++i) {
    Node node = graph[int(i)];
    for (int* operand : {&node.a, &node.b, &node.c}) {
      if (*operand != kNone) *operand = copies[*operand];
    }
    if (node.code != kStrongMultiply) {
      copies[i] = graph.Add(node);
      continue;
    }
    const int zero = graph.Literal(node.type, 0);
    const int has_zero = graph.Apply(OW_OR, graph.Apply(OW_EQUAL, node.a, zero),
                                     graph.Apply(OW_EQUAL, node.b, zero));
    copies[i] = graph.Where(has_zero, zero, graph.Times(node.a, node.b));
  }
  for (size_t i = 0; i < step.values.size(); ++i) {
    const int value = copies[step.values[i]];
    const int stored = TypeOf(tape.DTypeOf(step.outputs[i]));
    const int folded = IsReal(graph[value].type) ? graph[value].type : OW_INT64;
    step.values[i] = graph.Cast(opwright::IsReduction(step.kind) ? folded : stored, value);
  }
  Step expanded = tape.Slice(step, step.kind, step.values);
  expanded.outputs = step.outputs;
  return expanded;
}

bool IsWithin(const Step& step, int most_nodes) {
  return step.graph.size() <= most_nodes &&
         step.outputs.size() + step.inputs.size() <= OW_MAX_OPERANDS;
}

class Fitter {
 public:
  Fitter(Tape& tape, bool only_maps) : tape_(tape), only_maps_(only_maps) {}

  void Add(Step step) {
    if (only_maps_ && step.kind == OW_ROWS) return AddWithoutRows(step);
    if (only_maps_ && step.kind != OW_MAP) return AddWithPlainTypes(step);
    const int most = only_maps_ ? kMostInterpretedNodes : kMostNodes;
    while (!IsWithin(step, most)) {
      const int node = FirstLargeNode(step, most);
      if (node == kNone) return AddEachOutput(step);
      Add(tape_.Materialize(step, node));
    }
    steps.push_back(step);
  }

  std::vector<Step> steps;

 private:
  // An instruction has at most three operands, so what this finds still fits.
  static int FirstLargeNode(const Step& step, int most) {
    const auto any = [](const Node&) { return true; };
    const auto is_load = [](const Node& node) { return node.code == OW_LOAD; };
    for (int i = 0; i < step.graph.size(); ++i) {
      if (step.graph.Count(i, any) > most / 4 || step.graph.Count(i, is_load) > 4) return i;
    }
    return kNone;
  }

  // All are computed before any is written, since an output may be an input too.
  void AddEachOutput(const Step& step) {
    std::vector<Step> copies;
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      Step single = tape_.Slice(step, step.kind, {step.values[i]});
      const Sizes shape = ShapeOfOutput(step, int(i));
      single.outputs = {
          tape_.TemporaryLike(tape_.DTypeOf(step.outputs[i]), step.outputs[i], shape)};
      Add(single);
      copies.push_back(tape_.Copy(RegionOfOutput(step, int(i)), RegionOfOutput(single, 0).operand));
    }
    for (const Step& copy : copies) Add(copy);
  }

  Step Fold(const Step& step, const Node& node, Operand totals) const {
    const int kind = node.code == OW_ROW_SUM   ? OW_SUM_TO
                     : node.code == OW_ROW_MAX ? OW_MAX_TO
                                               : OW_MIN_TO;
    Step reduction = tape_.Slice(step, kind, {node.a});
    totals.role = OW_ROLE_TENSOR;
    reduction.outputs = {totals};
    return reduction;
  }

  // As the first of top_k, for which NaN is the largest. An empty row has no place to find.
  Step Search(const Step& step, const Node& node, Operand places) {
    places.role = OW_ROLE_TENSOR;
    Step keys = tape_.Slice(step, OW_MAP, {node.a});
    const int type = keys.graph[keys.values[0]].type;
    if (step.shape.back() == 0) {
      Step none = tape_.Zero(tape_.Whole(places.buffer));
      none.values[0] = none.graph.Apply(OW_NOT, none.values[0]);
      return none;
    }
    if (node.code == OW_ROW_ARGMIN)
      keys.values[0] = keys.graph.Apply(IsReal(type) ? OW_NEGATE : OW_NOT, keys.values[0]);
    keys.outputs = {tape_.Temporary(DTypeOf(type), step.shape)};
    Add(keys);
    Step top = step.Blank(OW_LARGEST);
    top.extent = 1;
    top.inputs = keys.outputs;
    top.outputs = {places.In(tape_.Add(DTypeOf(type), tape_.buffers[places.buffer].size)), places};
    return top;
  }

  void AddWithoutRows(Step step) {
    for (int i = 0; i < step.graph.size(); ++i) {
      const Node node = step.graph[i];
      if (!opwright::IsRowReduction(node.code)) continue;
      const Operand totals = tape_.TemporaryPerRow(DTypeOf(node.type), step.shape);
      Add(opwright::IsRowSearch(node.code) ? Search(step, node, totals) : Fold(step, node, totals));
      Step rest = tape_.Slice(step, OW_ROWS, step.values, {{i, totals}});
      rest.outputs = step.outputs;
      return Add(rest);
    }
    for (const Operand& output : step.outputs) {
      if (output.role != step.outputs[0].role) return AddEachOutput(step);
    }
    Step map = tape_.Slice(step, OW_MAP, step.values);
    map.shape = ShapeOfOutput(step, 0);
    map.outputs = step.outputs;
    for (Operand& output : map.outputs) output.role = OW_ROLE_TENSOR;
    Add(map);
  }

  // Its first input and its outputs are converted to and from the types that gpu.cc has code for.
  void AddWithPlainTypes(Step step) {
    if (step.kind == OW_GATHER || step.kind == OW_SCATTER) return steps.push_back(step);
    const int type =
        step.HasFunctor() ? step.graph[step.values[0]].type : TypeOf(tape_.DTypeOf(step.inputs[0]));
    DType dtype = DTypeOf(IsReal(type) ? type : OW_INT64);
    if (step.kind == OW_SCATTER_ADD) dtype = tape_.DTypeOf(step.outputs[0]);
    if (step.HasFunctor()) {
      step.values[0] = step.graph.Cast(TypeOf(dtype), step.values[0]);
      const bool is_plain = step.graph.size() == 1 && step.inputs.size() == 1 &&
                            step.inputs[0].role == OW_ROLE_TENSOR &&
                            tape_.DTypeOf(step.inputs[0]) == dtype;
      if (!is_plain) Add(tape_.Materialize(step, step.values[0]));
    } else if (tape_.DTypeOf(step.inputs[0]) != dtype) {
      const Operand converted = tape_.TemporaryLike(dtype, step.inputs[0], step.shape);
      Add(tape_.Copy(RegionOf(converted, step.shape), RegionOfInput(step, 0).operand));
      step.inputs[0] = converted;
    }
    std::vector<Step> copies;
    for (int i = 0; i < int(step.outputs.size()); ++i) {
      const DType wanted = i == 0 ? dtype : opwright::kInt64;
      if (tape_.DTypeOf(step.outputs[i]) == wanted) continue;
      const Region region = RegionOfOutput(step, i);
      step.outputs[i] = tape_.TemporaryLike(wanted, step.outputs[i], ShapeOfOutput(step, i));
      copies.push_back(tape_.Copy(region, RegionOfOutput(step, i).operand));
    }
    steps.push_back(step);
    for (const Step& copy : copies) Add(copy);
  }

  Tape& tape_;
  const bool only_maps_;
};

void LowerAxes(const Tape& tape, const Step& step, Lowered& lowered) {
  OwProgram& p = lowered.program;
  for (size_t axis = 0; axis < step.shape.size(); ++axis) {
    if (step.shape[axis] == 1 && axis + 1 < step.shape.size()) continue;
    if (p.ndim == OW_MAX_RANK)
      detail::Fail(nullptr, 0, nullptr, "the gradient of step ", step.origin, " has too many axes");
    for (int i = 0; i < p.operand_count; ++i)
      p.operands[i].strides[p.ndim] = lowered.operands[i].strides[axis];
    p.shape[p.ndim++] = step.shape[axis];
  }
  for (int i = 0; i < p.operand_count; ++i) {
    p.operands[i].dtype = opwright::kDTypes[tape.DTypeOf(lowered.operands[i])].dlpack;
    p.operands[i].role = lowered.operands[i].role;
  }
  p.extent = step.HasFunctor() ? 0 : step.extent;
  p.step = step.indexed_stride;
  detail::Arrange(p);
}

void LowerGraph(const Step& step, Lowered& lowered) {
  const auto emit = [&](int code, int type, int a, int b = 0, int c = 0) {
    const auto field = [](int number) { return uint16_t(number == kNone ? 0 : number); };
    lowered.instructions.push_back({uint8_t(code), uint8_t(type), field(a), field(b), field(c)});
  };
  for (int i = 0; i < step.graph.size(); ++i) {
    const Node node = step.graph[i];
    if (node.code == OW_LOAD) {
      emit(OW_LOAD, node.type, int(step.outputs.size()) + node.number);
    } else if (node.a != kNone) {
      emit(node.code, node.type, node.a, node.b, node.c);
    } else {
      emit(OW_CONSTANT, node.type, int(lowered.constants.size()));
      Lowered::Constant& constant = lowered.constants.emplace_back();
      constant.is_length = node.code == kLength;
      constant.number = node.code == kLiteral ? kNone : node.number;
      constant.literal.real = node.literal;  // an integer's only literal is 0, which has these bits
    }
  }
  for (size_t i = 0; i < step.values.size(); ++i)
    emit(OW_STORE, step.graph[step.values[i]].type, int(i), step.values[i]);
}

// FNV-1a.
uint64_t DigestOf(const Lowered& lowered) {
  uint64_t digest = 0xcbf29ce484222325;
  const auto add = [&](const auto& value) {
    for (size_t i = 0; i < sizeof value; ++i)
      digest = (digest ^ reinterpret_cast<const uint8_t*>(&value)[i]) * 0x100000001b3;
  };
  const OwProgram& p = lowered.program;
  add(p.kind);
  for (int i = 0; i < p.operand_count; ++i) {
    add(p.operands[i].dtype);
    add(p.operands[i].role);
  }
  for (const OwInstruction& instruction : lowered.instructions) add(instruction);
  for (const Lowered::Constant& constant : lowered.constants) {
    add(constant.number == kNone);
    add(constant.literal);
  }
  return digest;
}

}  // namespace

std::vector<Step> Fit(Tape& tape, const Step& step, bool only_maps) {
  Fitter fitter(tape, only_maps);
  fitter.Add(Expanded(tape, step));
  return fitter.steps;
}

bool HasWork(const Step& step) {
  const auto is_empty = [](const Sizes& shape) { return Region{{}, shape}.size() == 0; };
  if (opwright::IsReduction(step.kind)) return RegionOfOutput(step, 0).size() > 0;
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    if (!is_empty(ShapeOfOutput(step, int(i)))) return true;
  }
  return false;
}

std::optional<uint64_t> DigestOf(const Tape& tape, const Step& step) {
  const Step expanded = Expanded(tape, step);
  if (!IsWithin(expanded, kMostNodes)) return std::nullopt;
  return Lower(tape, expanded).digest;
}

Lowered Lower(const Tape& tape, const Step& step) {
  Lowered lowered{};
  lowered.operands = step.outputs;
  lowered.operands.insert(lowered.operands.end(), step.inputs.begin(), step.inputs.end());
  OwProgram& p = lowered.program;
  p.size = sizeof p;
  p.kind = step.kind;
  p.operand_count = int32_t(lowered.operands.size());
  p.output_count = int32_t(step.outputs.size());
  LowerAxes(tape, step, lowered);
  LowerGraph(step, lowered);
  p.instruction_count = int32_t(lowered.instructions.size());
  p.constant_count = int32_t(lowered.constants.size());
  p.instructions = lowered.instructions.data();
  p.version = opwright::VersionFor(p);
  p.instructions = nullptr;
  lowered.digest = DigestOf(lowered);
  return lowered;
}

}  // namespace ow::derive
