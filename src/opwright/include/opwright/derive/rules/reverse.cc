#include <opwright/derive/rules/adjoints.h>
#include <opwright/derive/rules/reverse.h>
#include <opwright/derive/rules/shadows.h>
#include <opwright/detail/failure.h>

namespace ow::derive {
namespace {

class Reversal {
 public:
  Reversal(Tape& tape, const std::map<int, int>& saved)
      : tape_(tape), forward_(tape.steps), saved_(saved), shadows_(tape) {}

  std::vector<int> Run(const std::map<int, int>& seeds, const std::vector<int>& wanted) {
    for (size_t i = 0; i < forward_.size();) {
      if (!StoreWhatIsCompared(i)) ++i;
    }
    std::vector<Step> steps;
    std::vector<std::vector<Operand>> values;
    for (size_t i = 0; i < forward_.size(); ++i) values.push_back(KeepInputs(i, steps));

    for (const auto& [buffer, gradient] : seeds) shadows_.Seed(buffer, gradient);
    for (size_t i = forward_.size(); i-- > 0;) GoBack(i, values[i]);
    std::vector<int> gradients;
    for (const int buffer : wanted) gradients.push_back(shadows_.Result(buffer));
    for (const Step& step : shadows_.Finish()) steps.push_back(step);
    tape_.steps = steps;
    return gradients;
  }

 private:
  bool IsReal(const Operand& operand) const { return opwright::IsInexact(tape_.DTypeOf(operand)); }

  // By the steps from `begin` up to `end`.
  bool IsWritten(const Region& region, size_t begin, size_t end = SIZE_MAX) const {
    for (size_t i = begin; i < end && i < forward_.size(); ++i) {
      for (size_t output = 0; output < forward_[i].outputs.size(); ++output) {
        if (MayOverlap(region, RegionOfOutput(forward_[i], int(output)))) return true;
      }
    }
    return false;
  }

  // Where an output of a step can be read without computing it, if anywhere.
  std::optional<Operand> Saved(size_t number, int output) const {
    const Operand& operand = forward_[number].outputs[output];
    if (!saved_.count(operand.buffer)) return std::nullopt;
    if (IsWritten(RegionOfOutput(forward_[number], output), number + 1)) return std::nullopt;
    return operand.In(saved_.at(operand.buffer));
  }

  // A maximum's gradient goes to the elements that equal it, so those must keep their bits. If it
  // returns true, it has put a step that stores them in front of this one.
  bool StoreWhatIsCompared(size_t number) {
    Step& step = forward_[number];
    int node = kNone;
    if (step.kind == OW_MAX_TO || step.kind == OW_MIN_TO) {
      if (step.graph[step.values[0]].code != OW_LOAD) node = step.values[0];
    } else if (step.kind == OW_ROWS) {
      std::vector<Known> outputs;
      for (size_t i = 0; i < step.outputs.size(); ++i) {
        // Any other tensor of its shape will do for the gradient, since the steps are thrown away.
        const Operand gradient = step.outputs[i].In(tape_.Add(opwright::kFloat32, 0));
        outputs.push_back({gradient, false, Saved(number, int(i))});
      }
      node = Differentiate(tape_, step, step.inputs, outputs).unstable;
    }
    if (node == kNone) return false;
    const Step first = tape_.Materialize(step, node);
    forward_.insert(forward_.begin() + long(number), first);
    return true;
  }

  // Adds a forward step to `steps`, and says where the values of its inputs will still be after the
  // last one. Those that get overwritten are copied first.
  std::vector<Operand> KeepInputs(size_t number, std::vector<Step>& steps) {
    Step step = forward_[number];
    std::vector<Operand> values = step.inputs;
    for (size_t i = 0; i < values.size(); ++i) {
      const int buffer = values[i].buffer;
      if (values[i].role == OW_ROLE_INDEX) continue;
      const Region region = RegionOfInput(step, int(i));
      if (IsWritten(region, number)) {
        values[i].buffer = tape_.Add(tape_.buffers[buffer].dtype, tape_.buffers[buffer].size);
        steps.push_back(
            tape_.Copy({region.operand.In(values[i].buffer), region.shape}, region.operand));
        steps.back().origin = step.origin;
      } else if (saved_.count(buffer)) {
        values[i].buffer = saved_.at(buffer);
        step.inputs[i] = values[i];
      }
    }
    steps.push_back(step);
    return values;
  }

  void GoBack(size_t number, const std::vector<Operand>& values) {
    const Step& step = forward_[number];
    std::vector<Known> outputs(step.outputs.size());
    bool has_gradient = false;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Operand& output = step.outputs[i];
      outputs[i].value = Saved(number, int(i));
      if (shadows_.IsZero(output.buffer)) continue;
      outputs[i].gradient = output.In(shadows_.Read(output.buffer));
      outputs[i].is_gated = shadows_.IsGated(output.buffer);
      has_gradient = true;
    }
    if (!has_gradient) return;
    std::map<int, std::vector<Region>> overwritten;  // by buffer
    for (size_t i = 0; i < outputs.size() && !opwright::IsScatter(step.kind); ++i) {
      const Region region = RegionOfOutput(step, int(i));
      if (tape_.buffers[region.operand.buffer].is_input || IsWritten(region, 0, number))
        overwritten[region.operand.buffer].push_back(region);
    }
    for (const auto& [buffer, regions] : overwritten) shadows_.Forget(buffer, regions);
    if (step.kind == OW_MAP || step.kind == OW_ROWS || step.kind == OW_SUM_TO)
      return ThroughFunctor(step, Differentiate(tape_, step, values, outputs));
    if (!outputs[0].gradient || step.inputs.empty() || !IsReal(step.inputs[0])) return;
    switch (step.kind) {
      case OW_GATHER: return ThroughGather(step, values[1], outputs[0]);
      case OW_SCATTER:
      case OW_SCATTER_ADD: return ThroughScatter(step, values[1], outputs[0]);
      case OW_CUMSUM: return ThroughCumsum(step, outputs[0]);
      case OW_MAX_TO:
      case OW_MIN_TO: return ThroughExtreme(step, values[0], outputs[0]);
      default: return ThroughTopK(number, outputs);
    }
  }

  // One step of the forward step's own kind writes the gradients that need no sum across rows. It
  // also keeps what it has reduced from each row, for the sums that give the other gradients.
  void ThroughFunctor(const Step& forward, const Adjoints& adjoints) {
    const Step& all = adjoints.step;
    std::vector<int> main_values;
    std::vector<Operand> main_outputs;
    std::map<int, Operand> kept;
    std::vector<int> others;
    for (size_t i = 0; i < forward.inputs.size(); ++i) {
      const auto [node, is_gated] = adjoints.of_inputs[i];
      if (node == kNone) continue;
      const Operand& input = forward.inputs[i];
      const Sizes shape = ShapeOfInput(forward, int(i));
      const Level level = input.role == OW_ROLE_PER_ROW ? kPerRow : kPerElement;
      if (IsShared(forward, int(i)) || all.graph[node].level != level) {
        others.push_back(int(i));
        KeepReduced(all, node, kept);
      } else {
        main_values.push_back(node);
        main_outputs.push_back(shadows_.Destination(input, shape, is_gated));
      }
    }
    for (const auto& [node, operand] : kept) {
      main_values.push_back(node);
      main_outputs.push_back(operand);
    }
    Step main = tape_.Slice(all, all.kind, main_values);
    main.outputs = main_outputs;
    if (!main_outputs.empty()) shadows_.Emit(main);
    shadows_.Flush();
    for (const int input : others) {
      const auto [node, is_gated] = adjoints.of_inputs[input];
      Step sum = tape_.Slice(all, IsShared(forward, input) ? OW_SUM_TO : OW_MAP, {node}, kept);
      sum.shape = ShapeOfInput(forward, input);
      shadows_.Contribute(sum, forward.inputs[input], is_gated);
    }
  }

  // Whether an input is broadcast, or would be in a larger batch. So a batch of one gets the
  // programs that the build has compiled.
  bool IsShared(const Step& step, int number) const {
    const Operand& input = step.inputs[number];
    if (IsBroadcast(input, ShapeOfInput(step, number))) return true;
    const Buffer& own = tape_.buffers[input.buffer];
    for (const Operand& other : step.inputs) {
      if (other.buffer == kNone || !own.is_input) continue;
      if (tape_.buffers[other.buffer].leading_ones > own.leading_ones) return true;
    }
    return false;
  }

  // Finds the last values of each row that `root` needs, and that take a reduction to compute.
  void KeepReduced(const Step& step, int root, std::map<int, Operand>& kept) {
    const auto is_reduction = [](const Node& node) { return opwright::IsRowReduction(node.code); };
    std::vector<bool> is_needed(root + 1);
    is_needed[root] = true;
    for (int i = root; i >= 0; --i) {
      const Node node = step.graph[i];
      if (!is_needed[i] || kept.count(i)) continue;
      if (node.level == kPerRow && step.graph.Count(i, is_reduction) > 0) {
        kept[i] = tape_.TemporaryPerRow(DTypeOf(node.type), step.shape);
        continue;
      }
      for (const int operand : {node.a, node.b, node.c}) {
        if (operand != kNone) is_needed[operand] = true;
      }
    }
  }

  // Adds `from` to the gradient of an input, which may have been broadcast to `shape`.
  void Deliver(const Step& forward, const Operand& from, const Sizes& shape, const Operand& input,
               bool is_gated) {
    Step step = forward.Blank(OW_MAP);
    step.shape = shape;
    step.values = {tape_.Load(step, from)};
    shadows_.Contribute(step, input, is_gated);
  }

  DType WideDType(const Operand& operand) const {
    return opwright::ComputeType(tape_.DTypeOf(operand));
  }

  // Adds `gradient` at `indices` along the last axis of `shape`, and hands that to `input`. The
  // step's own axes are the others, along which `input` may be broadcast too.
  void Scatter(Step step, const Known& gradient, const Operand& indices, const Operand& input,
               const Sizes& shape) {
    // A scatter's output may have the stride 0 along one axis alone, so the longest gets it.
    const size_t count = step.shape.size();
    size_t folded = count;
    for (size_t axis = 0; axis < count; ++axis) {
      if (input.strides[axis] == 0 && (folded == count || shape[axis] > shape[folded]))
        folded = axis;
    }
    Operand model = input;
    for (int64_t& stride : model.strides) stride = stride ? stride : INT64_MAX;
    Sizes sums_shape = shape;
    if (folded < count) {
      model.strides[folded] = 0;
      sums_shape[folded] = 1;
    }
    const Operand sums = tape_.TemporaryLike(WideDType(input), model, sums_shape);
    const bool is_direct =
        !IsBroadcast(input, sums_shape) && WideDType(input) == tape_.DTypeOf(input);
    const Operand target =
        is_direct ? shadows_.Destination(input, sums_shape, gradient.is_gated) : sums;
    shadows_.Emit(tape_.Zero(RegionOf(target, sums_shape)));
    step.kind = OW_SCATTER_ADD;
    step.extent = shape.back();
    step.indexed_stride = target.strides.back();
    step.outputs = {target};
    step.outputs[0].strides.pop_back();
    step.inputs = {*gradient.gradient, indices};
    shadows_.Emit(step);
    shadows_.Flush();
    if (!is_direct) Deliver(step, sums, sums_shape, input, gradient.is_gated);
  }

  void ThroughGather(const Step& forward, const Operand& indices, const Known& out) {
    Operand source = forward.inputs[0];
    source.strides.push_back(forward.indexed_stride);
    Sizes shape = forward.shape;
    shape.push_back(forward.extent);
    Scatter(forward.Blank(OW_SCATTER_ADD), out, indices, source, shape);
  }

  void ThroughTopK(size_t number, const std::vector<Known>& outputs) {
    const Step& forward = forward_[number];
    Operand indices = outputs[1].value.value_or(forward.outputs[1]);
    if (!outputs[1].value && IsWritten(RegionOfOutput(forward, 1), number + 1)) {
      detail::Fail(nullptr, 0, nullptr, "step ", forward.origin,
                   " (ow::top_k) has indices that a later step overwrites. Give that a temporary.");
    }
    Step step = forward.Blank(OW_SCATTER_ADD);
    step.shape = ShapeOfOutput(forward, 0);
    Operand input = forward.inputs[0];
    input.strides.insert(input.strides.end() - 1, 0);
    Sizes shape = step.shape;
    shape.push_back(forward.shape.back());
    Scatter(step, outputs[0], indices, input, shape);
  }

  // The values that were there before keep their gradient, unless they were assigned to.
  void ThroughScatter(const Step& forward, const Operand& indices, const Known& out) {
    Step step = forward.Blank(OW_GATHER);
    step.extent = forward.extent;
    step.indexed_stride = forward.indexed_stride;
    step.inputs = {*out.gradient, indices};
    step.outputs = {tape_.Temporary(tape_.DTypeOf(*out.gradient), step.shape)};
    shadows_.Emit(step);
    if (forward.kind == OW_SCATTER) ZeroAt(forward, indices);
    Deliver(forward, step.outputs[0], step.shape, forward.inputs[0], out.is_gated);
  }

  void ZeroAt(const Step& scatter, const Operand& indices) {
    const int shadow = shadows_.Writable(scatter.outputs[0].buffer);
    const int zero = tape_.Add(tape_.buffers[shadow].dtype, 1);
    shadows_.Emit(tape_.Zero(tape_.Whole(zero)));
    Step step = scatter;
    step.outputs[0].buffer = shadow;
    step.inputs = {{zero, 0, Sizes(step.shape.size())}, indices};
    shadows_.Emit(step);
  }

  void ThroughCumsum(const Step& forward, const Known& out) {
    const auto backwards = [&](Operand operand) {
      operand.offset += (forward.shape.back() - 1) * operand.strides.back();
      operand.strides.back() *= -1;
      return operand;
    };
    const Operand totals = tape_.Temporary(WideDType(*out.gradient), forward.shape);
    Step step = forward.Blank(OW_CUMSUM);
    step.inputs = {backwards(*out.gradient)};
    step.outputs = {backwards(totals)};
    shadows_.Emit(step);
    Deliver(forward, totals, step.shape, forward.inputs[0], out.is_gated);
  }

  // Ties share the gradient. The output may have been rounded, so the extreme is found again.
  void ThroughExtreme(const Step& forward, const Operand& input, const Known& out) {
    const auto reduced = [&](Step step, int kind, int value) {
      step = tape_.Slice(step, kind, {value});
      step.outputs = {tape_.TemporaryLike(WideDType(input), forward.outputs[0], step.shape)};
      shadows_.Emit(step);
      return step.outputs[0];
    };
    Step step = forward.Blank(OW_MAP);
    Graph& graph = step.graph;
    const int value = tape_.Load(step, input);
    const int extreme = tape_.Load(step, reduced(step, forward.kind, value));
    const int is_extreme = graph.Apply(OW_EQUAL, value, extreme);
    const int counted = graph.OrZero(is_extreme, graph.LiteralLike(value, 1));
    const int ties = tape_.Load(step, reduced(step, OW_SUM_TO, counted));
    const int gradient = graph.Cast(graph[value].type, tape_.Load(step, *out.gradient));
    const int share = graph.OrZero(is_extreme, graph.Apply(OW_DIVIDE, gradient, ties));
    shadows_.Contribute(tape_.Slice(step, OW_MAP, {share}), forward.inputs[0], true);
  }

  Tape& tape_;
  std::vector<Step> forward_;
  const std::map<int, int>& saved_;
  Shadows shadows_;
};

}  // namespace

std::vector<int> Reverse(Tape& tape, const std::map<int, int>& seeds,
                         const std::map<int, int>& saved, const std::vector<int>& wanted) {
  return Reversal(tape, saved).Run(seeds, wanted);
}

}  // namespace ow::derive
