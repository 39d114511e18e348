// The kernel of every derived op. It captures the forward kernel's steps on each call, and derives
// and plans them once for each structure.
#include <opwright/derive/capture.h>
#include <opwright/derive/lower.h>

#include <algorithm>

namespace ow::derive {
namespace {

constexpr size_t kMostPlans = 256;  // for each thread

struct Launch {
  Lowered lowered;
  const Compiled* compiled;
};

// Where a buffer is: in a tensor of the call, or in one of the blocks of scratch memory.
struct Home {
  int value = kNone;
  int index = kNone;
};

struct Plan {
  std::vector<Launch> launches;
  std::vector<Home> homes;  // by buffer
  Sizes blocks;             // their bytes
};

Span<OwTensor> TensorsIn(const OwValue& value) {
  Span<OwTensor> tensors;
  if (value.kind == OW_VALUE_TENSOR) {
    tensors.data = value.v_tensor;
    tensors.size = 1;
  } else if (value.kind == OW_VALUE_TENSORS) {
    tensors.data = static_cast<const OwTensor*>(value.v_span->data);
    tensors.size = value.v_span->size;
  }
  return tensors;
}

void AppendSizes(TensorType& type, const int64_t* begin, const int64_t* end) {
  if (type.ndim + (end - begin) > OW_MAX_RANK)
    detail::Fail(nullptr, 0, nullptr, "a shape has at most ", OW_MAX_RANK, " sizes");
  for (; begin < end; ++begin) {
    if (*begin < 0) detail::Fail(nullptr, 0, nullptr, "a shape cannot have the size ", *begin);
    type.shape[type.ndim++] = *begin;
  }
}

Given Describe(const Origin& origin, const OwCall& call) {
  Given given{origin.traits, {}, {}};
  const bool is_tensor = origin.traits & (kIsInput | kIsOutput);
  if (origin.value != kNone) given.value = call.values[origin.value];
  if (!is_tensor || (origin.value != kNone && given.value.kind == OW_VALUE_NONE)) return given;

  const TensorType blank{origin.dtypes.data[call.combination], 0, {}, nullptr};
  if (origin.shape.size > 0 || origin.value == kNone) {
    TensorType& type = given.tensors.emplace_back(blank);
    for (const Piece& piece : origin.shape) {
      const OwTensor& from = *call.values[piece.value].v_tensor;
      AppendSizes(type, from.shape + piece.begin + (piece.begin < 0 ? from.ndim : 0),
                  from.shape + piece.end + (piece.end <= 0 ? from.ndim : 0));
    }
  } else if (given.value.kind == OW_VALUE_INTS) {
    const int64_t* const sizes = static_cast<const int64_t*>(given.value.v_span->data);
    AppendSizes(given.tensors.emplace_back(blank), sizes, sizes + given.value.v_span->size);
  } else {
    for (const OwTensor& from : TensorsIn(given.value)) {
      TensorType& type = given.tensors.emplace_back(blank);
      AppendSizes(type, from.shape, from.shape + from.ndim);
      if (origin.traits & kIsHost) type.host_data = from.data;
    }
  }
  given.value.kind = origin.traits & kIsList ? OW_VALUE_TENSORS : OW_VALUE_TENSOR;
  return given;
}

class Planner {
 public:
  Planner(const Derived& derived, const OwCall& call) : derived_(derived), call_(call) {}

  Plan Run(const Capture& capture) {
    function_ = capture.AsFunction();
    const std::vector<std::vector<Wire>> wires = PresentWires();
    for (size_t order = 0; order < wires.size(); ++order) {
      if (order > 0) function_.tape.Prune(function_.Outputs());
      function_ = Derive(function_, derived_.orders.data[order].is_forward_mode, wires[order]);
    }
    Prune(Bind());
    Tape& tape = function_.tape;
    for (const Step& whole : tape.steps) {
      for (const Step& step : Fit(tape, whole, InterpretsOnlyMaps() && !IsCompiled(whole))) {
        if (!HasWork(step)) continue;
        const Lowered lowered = Lower(tape, step);
        plan_.launches.push_back({lowered, CompiledFor(lowered.digest)});
      }
    }
    PlaceTemporaries();
    return plan_;
  }

 private:
  // Each order takes all the arguments of its parent, so those that are absent show in the call.
  std::vector<std::vector<Wire>> PresentWires() const {
    std::vector<bool> is_absent;
    for (int i = 0; i < call_.value_count; ++i)
      is_absent.push_back(call_.values[i].kind == OW_VALUE_NONE);
    std::vector<std::vector<Wire>> all(derived_.orders.size);
    for (size_t order = all.size(); order-- > 0;) {
      std::vector<Wire>& wires = all[order];
      wires.assign(derived_.orders.data[order].wires.begin(),
                   derived_.orders.data[order].wires.end());
      std::vector<bool> in_parent(order > 0 ? derived_.orders.data[order - 1].wires.size : 0);
      for (size_t i = 0; i < wires.size(); ++i) {
        if (order > 0 && wires[i].role == kValue) in_parent[wires[i].parent] = is_absent[i];
        if (is_absent[i] && wires[i].role == kIncoming) wires[i].role = kUnused;
      }
      is_absent = in_parent;
    }
    return all;
  }

  // It returns the buffers of the results that are asked for.
  std::vector<int> Bind() {
    const Tape& tape = function_.tape;
    plan_.homes.resize(tape.buffers.size());
    std::vector<int> needed;
    for (int value = 0; value < call_.value_count; ++value) {
      const Port& port = function_.ports[value];
      const std::vector<int>& buffers = port.outputs.empty() ? port.inputs : port.outputs;
      const Span<OwTensor> tensors = TensorsIn(call_.values[value]);
      for (size_t i = 0; i < tensors.size; ++i) {
        const Region whole{
            {}, Sizes(tensors.data[i].shape, tensors.data[i].shape + tensors.data[i].ndim)};
        if (i >= buffers.size() || whole.size() != tape.buffers[buffers[i]].size) {
          detail::Fail(nullptr, 0, nullptr, "its tensor number ", value + 1,
                       " does not fit the others. Call it through a framework's autograd.");
        }
        plan_.homes[buffers[i]] = {value, int(i)};
        if (!port.outputs.empty()) needed.push_back(buffers[i]);
      }
    }
    return needed;
  }

  // The origin of a step that reads an input which the call does not have, or kNone.
  int FirstUnsaved(const std::map<int, int>& read) const {
    for (const auto& [buffer, origin] : read) {
      if (plan_.homes[buffer].value == kNone) return origin;
    }
    return kNone;
  }

  // A compiled step with an output to spare is quicker than an interpreted one without.
  void Prune(const std::vector<int>& needed) {
    Tape& tape = function_.tape;
    const Tape unpruned = tape;
    const auto keeps_whole = [&](const Step& whole, const Step& pruned) {
      return IsCompiled(whole) && !IsCompiled(pruned);
    };
    tape.Prune(function_.Outputs(), keeps_whole);
    if (FirstUnsaved(tape.Prune(needed, keeps_whole)) == kNone) return;
    tape = unpruned;
    if (const int origin = FirstUnsaved(tape.Prune(needed)); origin != kNone) {
      detail::Fail(
          nullptr, 0, nullptr, "step ", origin, " of ", derived_.forward,
          " needs a tensor that was not saved, since none of the build's sample calls took "
          "this path. Name the values that lead here under 'require', as in 'mode in [0, "
          "7]', and build again.");
    }
  }

  const Compiled* CompiledFor(uint64_t digest) const {
    for (const Compiled& compiled : derived_.compiled) {
      if (compiled.digest == digest) return &compiled;
    }
    return nullptr;
  }

  bool IsCompiled(const Step& step) const {
    const std::optional<uint64_t> digest = DigestOf(function_.tape, step);
    return digest && CompiledFor(*digest);
  }

  // Scratch memory lasts until the kernel returns, so a block serves again once its buffer is done.
  void PlaceTemporaries() {
    const std::vector<Buffer>& buffers = function_.tape.buffers;
    plan_.homes.resize(buffers.size());
    std::vector<size_t> last_use(buffers.size());
    for (size_t i = 0; i < plan_.launches.size(); ++i) {
      for (const Operand& operand : plan_.launches[i].lowered.operands) {
        if (operand.buffer != kNone) last_use[operand.buffer] = i;
      }
    }
    std::vector<size_t> busy_until;  // by block
    for (size_t i = 0; i < plan_.launches.size(); ++i) {
      for (const Operand& operand : plan_.launches[i].lowered.operands) {
        if (operand.buffer == kNone || plan_.homes[operand.buffer].index != kNone) continue;
        const Buffer& buffer = buffers[operand.buffer];
        const int64_t bytes = std::max<int64_t>(buffer.size * opwright::ItemSize(buffer.dtype), 1);
        size_t block = 0;
        while (block < busy_until.size() &&
               (busy_until[block] >= i || plan_.blocks[block] != bytes))
          ++block;
        if (block == busy_until.size()) {
          busy_until.emplace_back();
          plan_.blocks.push_back(bytes);
        }
        busy_until[block] = last_use[operand.buffer];
        plan_.homes[operand.buffer].index = int(block);
      }
    }
  }

  const Derived& derived_;
  const OwCall& call_;
  Function function_;
  Plan plan_;
};

void Execute(const Plan& plan, const std::vector<OwConstant>& given, OwCall* call) {
  Context ctx(call);
  std::vector<char*> blocks;
  for (const int64_t bytes : plan.blocks) blocks.push_back(ctx.scratch<char>(bytes));
  std::vector<OwConstant> constants;
  for (const auto& [lowered, compiled] : plan.launches) {
    OwProgram program = lowered.program;
    for (int i = 0; i < program.operand_count; ++i) {
      const Operand& operand = lowered.operands[i];
      if (operand.buffer == kNone) continue;
      const auto [value, index] = plan.homes[operand.buffer];
      void* const start =
          value == kNone ? blocks[index] : TensorsIn(call->values[value]).data[index].data;
      program.operands[i].data =
          static_cast<char*>(start) + operand.offset * (program.operands[i].dtype.bits / 8);
    }
    constants.clear();
    for (const Lowered::Constant& constant : lowered.constants)
      constants.push_back(constant.number == kNone ? constant.literal : given[constant.number]);
    program.instructions = lowered.instructions.data();
    program.constants = constants.data();
    OW_LOG(2, "ow::", opwright::KindName(program.kind), compiled ? ", compiled" : ", recorded");
    (compiled ? compiled->launch : &Interpret)(ctx, program);
  }
}

}  // namespace

void Run(const Derived& derived, OwCall* call) {
  std::vector<Given> values;
  values.reserve(derived.origins.size);
  for (const Origin& origin : derived.origins) values.push_back(Describe(origin, *call));
  const Capture capture(derived.forward, call->combination, call->target, values);

  Sizes key = capture.structure();
  key.insert(key.end(), {int64_t(intptr_t(&derived)), call->combination});
  for (int i = 0; i < call->value_count; ++i) {
    key.push_back(call->values[i].kind);
    for (const OwTensor& tensor : TensorsIn(call->values[i]))
      key.insert(key.end(), tensor.shape, tensor.shape + tensor.ndim);
  }
  static thread_local std::map<Sizes, Plan> plans;
  auto found = plans.find(key);
  if (found == plans.end()) {
    if (plans.size() == kMostPlans) plans.clear();
    found = plans.emplace(key, Planner(derived, *call).Run(capture)).first;
  }
  Execute(found->second, capture.constants(), call);
}

}  // namespace ow::derive
