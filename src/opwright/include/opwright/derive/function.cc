#include <opwright/derive/function.h>
#include <opwright/derive/rules/reverse.h>

namespace ow::derive {
namespace {

using Buffers = std::vector<int>;
using BufferMap = std::map<int, int>;

// New inputs like `models`. Those that are floating go into `by_model`, or all if `takes_all`.
Buffers InputsLike(Tape& tape, const Buffers& models, BufferMap& by_model, bool takes_all = false) {
  Buffers made;
  for (const int model : models) {
    const Buffer buffer = tape.buffers[model];
    made.push_back(tape.Add(buffer.dtype, buffer.size, true));
    if (takes_all || opwright::IsInexact(buffer.dtype)) by_model[model] = made.back();
  }
  return made;
}

// A gradient is linear in the gradients that come in. So its own gradient for those, given the
// tangents, is the tangent of each output.
Buffers Tangents(Tape& tape, const BufferMap& tangents, const BufferMap& saved,
                 const Buffers& outputs) {
  BufferMap seeds;
  const Buffers incoming = InputsLike(tape, outputs, seeds);
  Buffers inputs;
  for (const auto& [input, tangent] : tangents) inputs.push_back(input);
  const Buffers gradients = Reverse(tape, seeds, saved, inputs);
  tape.Prune(gradients);
  BufferMap second_seeds;
  for (size_t i = 0; i < inputs.size(); ++i) second_seeds[gradients[i]] = tangents.at(inputs[i]);
  return Reverse(tape, second_seeds, {}, incoming);
}

}  // namespace

std::vector<int> Function::Outputs() const {
  Buffers all;
  for (const Port& port : ports) all.insert(all.end(), port.outputs.begin(), port.outputs.end());
  return all;
}

Function Derive(Function parent, bool is_forward_mode, const std::vector<Wire>& wires) {
  Function child{std::move(parent.tape), std::vector<Port>(wires.size())};
  Tape& tape = child.tape;
  BufferMap saved;
  BufferMap seeds;
  BufferMap ignored;
  Buffers wanted;
  for (size_t i = 0; i < wires.size(); ++i) {
    const Role role = wires[i].role;
    if (role == kUnused) continue;
    const Port& from = parent.ports[wires[i].parent];
    Port& port = child.ports[i];
    if (role == kIncoming) {
      port.inputs = InputsLike(tape, is_forward_mode ? from.inputs : from.outputs, seeds);
    } else if (role == kOutgoing) {
      port.outputs = is_forward_mode ? from.outputs : from.inputs;
      wanted.insert(wanted.end(), port.outputs.begin(), port.outputs.end());
    } else if (from.outputs.empty()) {
      port.inputs = from.inputs;
    } else {
      port.inputs = InputsLike(tape, from.outputs, role == kSaved ? saved : ignored, true);
    }
  }
  const Buffers results =
      is_forward_mode ? Tangents(tape, seeds, saved, wanted) : Reverse(tape, seeds, saved, wanted);
  auto next = results.begin();
  for (Port& port : child.ports) {
    for (int& output : port.outputs) output = *next++;
  }
  return child;
}

}  // namespace ow::derive
