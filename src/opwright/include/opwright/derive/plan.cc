#include <opwright/derive/plan.h>

#include <algorithm>

namespace ow::derive {
namespace {

// Whether it reads what `earlier` writes only in the row that it is at.
bool ReadsOwnRows(const Lowered& later, const Lowered& earlier) {
  for (int i = later.program.output_count; i < later.program.operand_count; ++i) {
    for (int j = 0; j < earlier.program.output_count; ++j) {
      if (later.operands[i].buffer != earlier.operands[j].buffer) continue;
      const int64_t* const read = later.program.operands[i].strides;
      const int64_t* const written = earlier.program.operands[j].strides;
      if (earlier.program.kind != OW_ROWS ||
          later.operands[i].offset != earlier.operands[j].offset || read[0] != written[0] ||
          read[1] != written[1])
        return false;
    }
  }
  return true;
}

bool IsSumOverRowsOf(const Planned& launch, const OwProgram& rows) {
  const OwProgram& p = launch.lowered.program;
  return launch.compiled && p.kind == OW_SUM_TO && p.ndim == 2 && p.shape[0] == rows.shape[0] &&
         p.shape[1] == rows.shape[1] && p.extent == 0 && p.operands[0].strides[1] != 0 &&
         launch.lowered.instructions.back().type == OW_FLOAT32;
}

void JoinSums(std::vector<Planned>& launches) {
  constexpr int64_t kLeastRows = 64;  // fewer make too few parts for the threads
  for (auto first = launches.begin(); first != launches.end(); ++first) {
    const OwProgram& p = first->lowered.program;
    if (!first->compiled || p.kind != OW_ROWS || p.ndim != 2 || p.shape[0] < kLeastRows) continue;
    for (auto next = first + 1; next != launches.end() && first->sums + 1 < kMostJobs; ++next) {
      const auto may_follow = [&](const Planned& earlier) {
        return ReadsOwnRows(next->lowered, earlier.lowered);
      };
      if (!IsSumOverRowsOf(*next, p) || !std::all_of(first, next, may_follow)) break;
      ++first->sums;
    }
  }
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
        plan_.launches.push_back({lowered, CompiledFor(lowered.digest), step.origin});
      }
    }
    if (run_rows_with_sums) JoinSums(plan_.launches);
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

}  // namespace

Plan MakePlan(const Derived& derived, const OwCall& call, const Capture& capture) {
  return Planner(derived, call).Run(capture);
}

}  // namespace ow::derive
