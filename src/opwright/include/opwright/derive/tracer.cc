// The program that the build runs for `backward: auto`. It derives the gradient of sample calls, to
// learn which tensors that needs, and which programs are worth compiling.
//
// src/opwright/build/derive/tracing.py writes its input, and reads the JSON that it writes.
#define OW_RECORD
#include <opwright/derive/capture.h>
#include <opwright/derive/lower.h>
#include <opwright/portable/record.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <set>
#include <string>

namespace ow::derive {
namespace {

using std::string, std::to_string;

constexpr unsigned kMostSeconds = 10;  // for a kernel's host code
constexpr size_t kMostPrograms = 16;   // that are compiled for one combination of types

// Each value of the forward op has three ports in the gradient.
enum { kValuePort, kIncomingPort, kOutgoingPort, kPortsPerValue };

struct Sample {
  int combination;
  bool is_usual;  // its programs are compiled
  std::vector<Given> values;
};

struct Op {
  string name;
  bool is_derived;  // or else it only shares a file with one that is
  std::vector<Sample> samples;
};

class Input {
 public:
  explicit Input(const char* path) : file_(fopen(path, "r")) {}

  std::vector<Op> Ops() {
    std::vector<Op> ops(Int());
    for (Op& op : ops) {
      op.name = Text();
      op.is_derived = Int();
      op.samples.resize(Int());
      const int64_t value_count = Int();
      for (Sample& sample : op.samples) {
        sample.combination = int(Int());
        sample.is_usual = Int();
        for (int64_t i = 0; i < value_count; ++i) sample.values.push_back(Value());
      }
    }
    return ops;
  }

 private:
  // A float comes as its bits.
  int64_t Int() {
    long long number;
    if (!file_ || fscanf(file_, "%lld", &number) != 1)
      detail::Fail(nullptr, 0, nullptr, "the samples cannot be read");
    return number;
  }

  Sizes Ints() {
    Sizes numbers(Int());
    for (int64_t& number : numbers) number = Int();
    return numbers;
  }

  string Text() {
    const Sizes bytes = Ints();
    return string(bytes.begin(), bytes.end());
  }

  Given Value() {
    Given given{int(Int()), {}, {}};
    const int kind = given.value.kind = int(Int());
    if (kind == OW_VALUE_TENSOR || kind == OW_VALUE_TENSORS) {
      given.tensors.resize(Int());
      for (TensorType& type : given.tensors) type = Tensor(given.traits & kIsHost);
    } else if (kind != OW_VALUE_NONE && kind <= OW_VALUE_FLOAT) {
      given.value.v_int = Int();
    } else if (kind != OW_VALUE_NONE) {
      const size_t size = size_t(Int());
      given.value.v_span = &spans_.emplace_back(OwSpan{Bytes(), size});
    }
    return given;
  }

  // They last as long as this does, and are aligned for any number.
  void* Bytes() {
    const string bytes = Text();
    return memcpy(memory_.emplace_back(bytes.size() / 8 + 1).data(), bytes.data(), bytes.size());
  }

  TensorType Tensor(bool is_host) {
    TensorType type{DType(Int()), 0, {}, nullptr};
    for (const int64_t size : Ints()) type.shape[type.ndim++] = size;
    if (is_host) type.host_data = Bytes();
    return type;
  }

  FILE* file_;
  std::deque<Sizes> memory_;
  std::deque<OwSpan> spans_;
};

string Quoted(const string& text) {
  string quoted = "\"";
  for (const unsigned char c : text) {
    char escaped[8];
    snprintf(escaped, sizeof escaped, c < ' ' || c == '"' || c == '\\' ? "\\u%04x" : "%c", c);
    quoted += escaped;
  }
  return quoted + '"';
}

template <class Items, class Show>
string ListOf(const Items& items, Show show) {
  string text;
  for (const auto& item : items) text += (text.empty() ? "" : ",") + show(item);
  return '[' + text + ']';
}

template <class Items>
string Numbers(const Items& items) {
  return ListOf(items, [](auto number) { return to_string(number); });
}

// The last number is the offset of a view that is only a part of its buffer, and otherwise -1.
string OperandsAsJson(const Tape& tape, const Step& step) {
  std::vector<Region> regions;
  for (size_t i = 0; i < step.outputs.size(); ++i) regions.push_back(RegionOfOutput(step, int(i)));
  for (size_t i = 0; i < step.inputs.size(); ++i) regions.push_back(RegionOfInput(step, int(i)));
  std::vector<Sizes> operands;
  for (size_t i = 0; i < regions.size(); ++i) {
    const size_t outputs = step.outputs.size();
    const Operand& operand = i < outputs ? step.outputs[i] : step.inputs[i - outputs];
    const bool is_part = operand.buffer != kNone && !tape.Covers(regions[i]);
    operands.push_back(
        {tape.DTypeOf(operand), operand.role, operand.buffer, is_part ? operand.offset : -1});
  }
  return ListOf(operands, Numbers<Sizes>);
}

string ProgramAsJson(const Tape& tape, const Step& step) {
  const Lowered lowered = Lower(tape, step);
  const auto instruction = [](OwInstruction of) {
    return Numbers(Sizes{of.code, of.type, of.a, of.b, of.c});
  };
  const auto constant = [](const Lowered::Constant& of) {
    return of.number == kNone ? to_string(of.literal.integer) : "null";
  };
  const auto is_length = [](const Lowered::Constant& of) { return to_string(of.is_length); };
  return "{\"digest\":" + to_string(lowered.digest) +
         ",\"kind\":" + to_string(lowered.program.kind) +
         ",\"output_count\":" + to_string(lowered.program.output_count) +
         ",\"operands\":" + OperandsAsJson(tape, step) +
         ",\"instructions\":" + ListOf(lowered.instructions, instruction) +
         ",\"literals\":" + ListOf(lowered.constants, constant) +
         ",\"lengths\":" + ListOf(lowered.constants, is_length) + "}";
}

// A rough measure of a tape's work for each element.
int64_t CostOf(const Tape& tape) {
  int64_t cost = 0;
  for (const Step& step : tape.steps) {
    cost += opwright::IsTopK(step.kind) ? 100 : 4;
    for (int i = 0; i < step.graph.size(); ++i) {
      const Node node = step.graph[i];
      if (opwright::IsRowReduction(node.code)) cost += 4;
      if (node.level == kPerElement) cost += opwright::IsCostly(node.code) ? 12 : 1;
    }
  }
  return cost;
}

class Tracer {
 public:
  explicit Tracer(const Op& op) : op_(op) {}

  string Run() {
    for (const Sample& sample : op_.samples) Capture(sample);
    if (op_.is_derived && !calls_.empty()) {
      try {
        Derive();
      } catch (const detail::Failure& failure) {
        refusal_ = failure.what();
      }
    }
    std::set<int> combinations;
    for (const Call& call : calls_) {
      if (call.sample->is_usual) combinations.insert(call.sample->combination);
    }
    const auto lost = [](const auto& entry) {
      return '[' + to_string(entry.first) + ',' + Numbers(entry.second) + ']';
    };
    const auto same = [](const string& text) { return text; };
    return "{\"combinations\":" + Numbers(combinations) + ",\"failure\":" + Quoted(failure_) +
           ",\"crash\":" + Quoted(crash_) + ",\"refusal\":" + Quoted(refusal_) +
           ",\"lost\":" + ListOf(lost_, lost) + ",\"saved\":" + Numbers(saved_) +
           ",\"programs\":" + ListOf(programs_, same) + ",\"listing\":" + ListOf(listing_, same) +
           ",\"ports\":" + ports_ + "}";
  }

 private:
  struct Call {
    const Sample* sample;
    Function forward;
  };

  struct Needs {
    std::set<int> values;
    int64_t cost = 0;
  };

  static string ShapesOf(const Sample& sample) {
    std::vector<Sizes> shapes;
    for (const Given& given : sample.values) {
      for (const TensorType& type : given.tensors)
        shapes.emplace_back(type.shape, type.shape + type.ndim);
    }
    return ListOf(shapes, Numbers<Sizes>);
  }

  // Those that no sample's steps have read. Some other call may take them in place of another.
  std::set<int> UnreadArguments() const {
    std::set<int> unread;
    std::set<int> read;
    for (const Call& call : calls_) {
      for (int value = 0; value < int(call.forward.ports.size()); ++value) {
        const Port& port = call.forward.ports[value];
        if (!port.inputs.empty() && port.outputs.empty()) unread.insert(value);
      }
      for (const Step& step : call.forward.tape.steps) {
        for (const Operand& input : step.inputs) read.insert(PortOf(call.forward, input.buffer));
      }
    }
    for (const int value : read) unread.erase(value);
    return unread;
  }

  // A sample may be a call that the kernel's author never meant, so a child tries it first.
  void Capture(const Sample& sample) {
    const auto capture = [&] {
      return derive::Capture(op_.name.c_str(), sample.combination, "portable", sample.values);
    };
    if (fork() == 0) {
      prctl(PR_SET_DUMPABLE, 0);
      signal(SIGSEGV, SIG_DFL);  // a sanitizer's handler would only exit
      alarm(kMostSeconds);
      try {
        capture();
      } catch (...) {  // the parent meets it too
      }
      _exit(0);
    }
    int status = 0;
    wait(&status);
    if (status != 0) {
      const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
      if ((signal == SIGSEGV || signal == SIGBUS) && crash_.empty()) crash_ = ShapesOf(sample);
      if (failure_.empty()) failure_ = signal ? strsignal(signal) : "it exits";
      return;
    }
    try {
      calls_.push_back({&sample, capture().AsFunction()});
    } catch (const std::exception& error) {
      if (failure_.empty()) failure_ = error.what();
    }
  }

  // With the results in `saved` at hand. The new values of `mut` arguments always are.
  Function GradientOf(const Call& call, const std::set<int>& saved) const {
    std::vector<Wire> wires;
    for (int value = 0; value < int(call.sample->values.size()); ++value) {
      const Given& given = call.sample->values[value];
      const bool is_real = !given.tensors.empty() && opwright::IsInexact(given.tensors[0].dtype);
      const bool has_gradient = is_real && !(given.traits & kIsHost);
      const bool is_saved = given.traits & kIsInput || saved.count(value);
      wires.push_back({is_saved ? kSaved : kUnused, value});
      wires.push_back({has_gradient ? kIncoming : kUnused, value});
      wires.push_back({has_gradient && !lost_.count(value) ? kOutgoing : kUnused, value});
    }
    return derive::Derive(call.forward, false, wires);
  }

  // Of the port that has this input, or kNone for the old value of a `mut` argument.
  static int PortOf(const Function& function, int buffer) {
    for (size_t port = 0; port < function.ports.size(); ++port) {
      for (const int input : function.ports[port].inputs) {
        if (input == buffer) return int(port);
      }
    }
    return kNone;
  }

  void FindLost(const Call& call, const std::set<int>& results) {
    const Function gradient = GradientOf(call, results);
    for (size_t port = kOutgoingPort; port < gradient.ports.size(); port += kPortsPerValue) {
      Tape tape = gradient.tape;
      for (const auto& [buffer, origin] : tape.Prune(gradient.ports[port].outputs)) {
        if (PortOf(gradient, buffer) != kNone) continue;
        const int kind = call.forward.tape.steps[origin - 1].kind;
        lost_[int(port / kPortsPerValue)] = {PortOf(call.forward, buffer), origin, kind};
      }
    }
  }

  // Nothing, if it would need the old value of a `mut` argument.
  std::optional<Needs> NeedsWith(const std::set<int>& saved) const {
    Needs needs;
    for (const Call& call : calls_) {
      Function gradient = GradientOf(call, saved);
      for (const auto& [buffer, origin] : gradient.tape.Prune(gradient.Outputs())) {
        const int port = PortOf(gradient, buffer);
        if (port == kNone) return std::nullopt;
        if (port % kPortsPerValue == kValuePort) needs.values.insert(port / kPortsPerValue);
      }
      needs.cost += CostOf(gradient.tape);
    }
    return needs;
  }

  // Results are saved only where that takes fewer tensors, or as many and much less work. A saved
  // result cannot be changed in place.
  void Derive() {
    std::set<int> results;
    for (size_t i = 0; i < op_.samples[0].values.size(); ++i) {
      if (op_.samples[0].values[i].traits & kIsOutput) results.insert(int(i));
    }
    for (const Call& call : calls_) FindLost(call, results);
    const std::optional<Needs> without = NeedsWith({});
    const Needs with = NeedsWith(results).value();
    const bool saves_results =
        !without || with.values.size() < without->values.size() ||
        (with.values.size() == without->values.size() && 5 * with.cost < 4 * without->cost);
    saved_ = saves_results ? with.values : without->values;
    saved_.merge(UnreadArguments());
    for (const Call& call : calls_) {
      if (call.sample->is_usual) Collect(call);
    }
  }

  // The gradients that remain when the weights are frozen: the first, and those of `mut` arguments.
  static std::vector<int> WithoutWeights(const Call& call, const Function& gradient) {
    std::vector<int> wanted;
    for (size_t value = 0; value < call.sample->values.size(); ++value) {
      const std::vector<int>& own = gradient.ports[value * kPortsPerValue + kOutgoingPort].outputs;
      if (wanted.empty() || call.sample->values[value].traits & kIsOutput)
        wanted.insert(wanted.end(), own.begin(), own.end());
    }
    return wanted;
  }

  // The programs for all the gradients, and for those without the weights.
  void Collect(const Call& call) {
    Function gradient = GradientOf(call, saved_);
    Tape& tape = gradient.tape;
    std::set<uint64_t>& known = digests_[call.sample->combination];
    const auto keeps_whole = [&](const Step& whole, const Step& pruned) {
      const auto rows = [](const Step& step) {
        return std::count_if(step.outputs.begin(), step.outputs.end(),
                             [](const Operand& output) { return output.role == OW_ROLE_TENSOR; });
      };
      return rows(whole) == rows(pruned) && known.count(DigestOf(tape, whole).value_or(0));
    };
    const bool is_first = ports_ == "[]";
    for (const bool is_all : {true, false}) {
      tape.Prune(is_all ? gradient.Outputs() : WithoutWeights(call, gradient), keeps_whole);
      for (const Step& whole : tape.steps) {
        for (const Step& step : Fit(tape, whole, false)) {
          if (is_first && is_all) listing_.push_back(ProgramAsJson(tape, step));
          if (!step.HasFunctor() || known.size() == kMostPrograms) continue;
          if (known.insert(Lower(tape, step).digest).second)
            programs_.push_back(ProgramAsJson(tape, step));
        }
      }
    }
    if (!is_first) return;
    ports_ = ListOf(gradient.ports, [](const Port& port) {
      return Numbers(port.outputs.empty() ? port.inputs : port.outputs);
    });
  }

  const Op& op_;
  std::vector<Call> calls_;
  string failure_;  // of the first sample that the kernel refused
  string crash_;    // the shapes of a sample on which it has touched memory
  string refusal_;  // why it cannot be derived
  // For an argument that gets no gradient: the one whose old value it needs, the step, and its
  // kind.
  std::map<int, Sizes> lost_;
  std::set<int> saved_;
  std::map<int, std::set<uint64_t>> digests_;  // by combination
  std::vector<string> programs_;
  std::vector<string> listing_;  // the programs of one call, whose buffers are in `ports_`
  string ports_ = "[]";
};

string Trace(const char* path) {
  Input input(path);
  const string ops = ListOf(input.Ops(), [](const Op& op) { return Tracer(op).Run(); });
  std::set<string> unreached;
  for (const detail::StepMark* mark = detail::StepMark::first; mark; mark = mark->next) {
    if (!mark->is_reached) unreached.insert(mark->source);
  }
  return "{\"ops\":" + ops + ",\"unreached\":" + ListOf(unreached, Quoted) + "}\n";
}

}  // namespace
}  // namespace ow::derive

// It takes the paths of its input and its output.
int main(int, char** arguments) {
  const std::string traced = ow::derive::Trace(arguments[1]);
  FILE* const output = fopen(arguments[2], "w");
  const bool is_written = output && fputs(traced.c_str(), output) >= 0 && fclose(output) == 0;
  if (!is_written) perror(arguments[2]);
  _exit(is_written ? 0 : 1);  // a leak sanitizer would report the kernels' own leaks
}
