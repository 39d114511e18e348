#include <opwright/derive/capture.h>
#include <string.h>

// The build links each portable source as it was compiled for the `portable` target, with its
// records moved to this section.
extern "C" __attribute__((weak, visibility("hidden"))) const OwKernel __start_opwright_recorded[],
    __stop_opwright_recorded[];

namespace ow::derive {
namespace {

using detail::Fail;

// A buffer's made-up address is its number in the bits above these, which no real address has.
constexpr int kOffsetBits = 48;
constexpr size_t kMostBuffers = 65535;

// What a constant's value tells of the instruction that divides with it.
enum Fact { kIsReciprocal = 1, kIsMean = 2 };

const OwKernel& RecordedKernel(const char* op, int combination) {
  for (const OwKernel* kernel = __start_opwright_recorded; kernel < __stop_opwright_recorded;
       ++kernel) {
    const bool has_types = kernel->combinations.bits[combination / 8] >> combination % 8 & 1;
    if (has_types && strcmp(kernel->op, op) == 0) return *kernel;
  }
  Fail(nullptr, 0, nullptr, op, " has no portable kernel for these dtypes");
}

int FactsOf(const OwProgram& p, const OwInstruction& instruction) {
  if (instruction.code != OW_DIVIDE) return 0;
  const OwInstruction& a = p.instructions[instruction.a];
  const OwInstruction& b = p.instructions[instruction.b];
  if (a.code == OW_CONSTANT && p.constants[a.a].real == 1) return kIsReciprocal;
  if (a.code != OW_ROW_SUM || b.code != OW_CONSTANT) return 0;
  const int64_t length = p.shape[p.ndim - 1];
  const double rounded = b.type == OW_FLOAT32 ? double(float(length)) : double(length);
  return p.constants[b.a].real == rounded ? kIsMean : 0;
}

// Reads what `Capture::Note` wrote.
class Reader {
 public:
  Reader(const Sizes& words, Tape& tape) : next_(words.data()), tape_(tape) {}

  Step ReadStep(int number) {
    Step step;
    step.origin = number;
    step.kind = Int();
    step.shape = ReadSizes(Int());
    step.extent = *next_++;
    step.indexed_stride = *next_++;
    const int output_count = Int();
    std::vector<Operand> operands(Int());
    for (Operand& operand : operands) operand = ReadOperand(step);
    step.outputs.assign(operands.begin(), operands.begin() + output_count);
    if (step.HasFunctor()) {
      step.values.resize(output_count);
    } else {
      step.inputs.assign(operands.begin() + output_count, operands.end());
    }
    ReadInstructions(step, operands);
    return step;
  }

 private:
  int Int() { return int(*next_++); }

  Sizes ReadSizes(size_t count) {
    next_ += count;
    return Sizes(next_ - count, next_);
  }

  Operand ReadOperand(const Step& step) {
    Operand operand;
    operand.role = Int();
    operand.buffer = Int();
    operand.offset = *next_++;
    const DType dtype = DType(Int());
    operand.strides = ReadSizes(step.shape.size());
    if (operand.role == OW_ROLE_INDEX) return operand;
    Buffer& buffer = tape_.buffers[operand.buffer];
    if (buffer.dtype == opwright::kOtherDType)  // scratch memory, whose size is still in bytes
      buffer = {dtype, buffer.size / opwright::ItemSize(dtype), false};
    if (buffer.dtype != dtype) {
      Fail(nullptr, 0, nullptr, "step ", step.origin, " (ow::", opwright::KindName(step.kind),
           ") takes memory of ", opwright::kDTypes[buffer.dtype].name, " as ",
           opwright::kDTypes[dtype].name, ". Convert it with ow::copy.");
    }
    return operand;
  }

  void ReadInstructions(Step& step, const std::vector<Operand>& operands) {
    const int first_constant = Int();
    step.length_constant = Int();
    std::vector<int> nodes(Int(), kNone);
    for (int& number : nodes) {
      const int facts = Int();
      OwInstruction instruction;
      memcpy(&instruction, next_++, sizeof instruction);
      const auto [code, type, a, b, c] = instruction;
      if (code == OW_STORE) {
        step.values[a] = nodes[b];
      } else if (code == OW_LOAD) {
        number = tape_.Load(step, operands[a]);
      } else if (code == OW_CONSTANT) {
        number = step.graph.Add({code, type, kNone, kNone, kNone, first_constant + a});
      } else if (code == OW_REQUIRE) {
        continue;  // the forward call has checked it
      } else if (opwright::IsTernary(code)) {
        number = step.graph.Add({code, type, nodes[a], nodes[b], nodes[c]});
      } else if (!opwright::IsBinary(code)) {
        number = step.graph.Add({code, type, nodes[a], kNone, kNone, c});
      } else {
        Node node{code, type, nodes[a], nodes[b], kNone, c};
        if (facts == kIsReciprocal) node.a = step.graph.Literal(type, 1);
        if (facts == kIsMean)
          node.b = step.graph.Add({kLength, type, kNone, kNone, kNone, step.length_constant});
        number = step.graph.Add(node);
      }
    }
  }

  const int64_t* next_;
  Tape& tape_;
};

}  // namespace

// The call that the kernel gets, and its host. Nothing lies between the kernel and these functions
// but C++, so they may throw.
struct Capture::Call : OwCall {
  static Capture& Of(OwCall* call) { return *static_cast<Call*>(call)->capture; }

  static void ParallelFor(OwCall*, int64_t n, int64_t, void (*body)(void*, int64_t, int64_t),
                          void* state) {
    body(state, 0, n);
  }
  static void* Scratch(OwCall* call, uint64_t bytes) { return Of(call).Reserve(int64_t(bytes)); }
  static int32_t Launch(OwCall* call, const OwProgram* program) {
    Of(call).Note(*program);
    return 0;
  }
  static void Log(OwCall*, int32_t, const char*, int32_t, const char*) {}  // the forward call has

  Capture* capture;
};

Capture::Capture(const char* op, int combination, const char* target,
                 const std::vector<Given>& values)
    : values_(values) {
  struct Dense {
    int64_t strides[OW_MAX_RANK];
  };
  size_t count = 0;
  for (const Given& given : values) count += given.tensors.size();
  std::vector<Dense> layouts(count);
  std::vector<OwTensor> tensors(count);
  std::vector<OwSpan> lists(values.size());
  std::vector<OwValue> packed(values.size());
  words_.reserve(512);
  memory_.reserve(count + 8);
  size_t next = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    packed[i] = values[i].value;
    lists[i] = {tensors.data() + next, values[i].tensors.size()};
    if (packed[i].kind == OW_VALUE_TENSOR) packed[i].v_tensor = &tensors[next];
    if (packed[i].kind == OW_VALUE_TENSORS) packed[i].v_span = &lists[i];
    for (const TensorType& type : values[i].tensors) {
      int64_t* const strides = layouts[next].strides;
      int64_t stride = 1;
      int64_t bytes = opwright::ItemSize(type.dtype);
      for (int axis = type.ndim - 1; axis >= 0; --axis) {
        strides[axis] = stride;
        stride *= type.shape[axis] ? type.shape[axis] : 1;
        bytes *= type.shape[axis];
      }
      tensors[next++] = {Reserve(bytes, type.host_data),
                         {OW_DEVICE_CPU, 0},
                         type.ndim,
                         opwright::kDTypes[type.dtype].dlpack,
                         const_cast<int64_t*>(type.shape),
                         strides,
                         0};
    }
  }

  static constexpr OwHost kHost{OW_ABI_VERSION, sizeof(OwHost), &Call::ParallelFor, &Call::Scratch,
                                nullptr,        nullptr,        &Call::Log,         &Call::Launch};
  Call call{{OW_ABI_VERSION,
             sizeof(OwCall),
             &kHost,
             packed.data(),
             int32_t(packed.size()),
             combination,
             {OW_DEVICE_CPU, 0},
             nullptr,
             target,
             0,
             {0}},
            this};
  struct Current {
    OwCall* outer;
    ~Current() { detail::current_call = outer; }
  } current{detail::current_call};
  detail::current_call = &call;
  RecordedKernel(op, combination).run(&call);

  for (const Memory& memory : memory_) words_.push_back(memory.bytes);
  for (const Given& given : values) words_.push_back(int64_t(given.tensors.size()));
  words_.push_back(step_count_);
}

char* Capture::Reserve(int64_t bytes, void* host_data) {
  if (memory_.size() == kMostBuffers)
    Fail(nullptr, 0, nullptr, "a derived gradient takes at most ", kMostBuffers, " tensors");
  void* const made_up = reinterpret_cast<void*>((memory_.size() + 1) << kOffsetBits);
  memory_.push_back({static_cast<char*>(host_data ? host_data : made_up), bytes});
  return memory_.back().start;
}

void Capture::Note(const OwProgram& p) {
  ++step_count_;
  words_.insert(words_.end(), {p.kind, p.ndim});
  words_.insert(words_.end(), p.shape, p.shape + p.ndim);
  words_.insert(words_.end(), {p.extent, p.step, p.output_count, p.operand_count});
  for (const OwOperand* operand = p.operands; operand < p.operands + p.operand_count; ++operand) {
    int64_t buffer = kNone;
    int64_t offset = 0;
    for (size_t i = 0; i < memory_.size() && operand->role != OW_ROLE_INDEX; ++i) {
      const uint64_t distance = uintptr_t(operand->data) - uintptr_t(memory_[i].start);
      if (distance != 0 && distance >= uint64_t(memory_[i].bytes)) continue;
      buffer = int64_t(i);
      offset = int64_t(distance) / (operand->dtype.bits / 8);
    }
    if (buffer == kNone && operand->role != OW_ROLE_INDEX) {
      Fail(nullptr, 0, nullptr, "step ", step_count_, " (ow::", opwright::KindName(p.kind),
           ") takes memory that is no argument, result or ow::temporary. Pass it as an argument.");
    }
    words_.insert(words_.end(),
                  {operand->role, buffer, offset, opwright::FromDLPack(operand->dtype)});
    words_.insert(words_.end(), operand->strides, operand->strides + p.ndim);
  }

  words_.push_back(int64_t(constants_.size()));
  constants_.insert(constants_.end(), p.constants, p.constants + p.constant_count);
  words_.insert(words_.end(), {int64_t(constants_.size()), p.instruction_count});
  constants_.emplace_back().real = double(p.shape[p.ndim - 1]);
  for (int i = 0; i < p.instruction_count; ++i) {
    words_.insert(words_.end(), {FactsOf(p, p.instructions[i]), 0});
    memcpy(&words_.back(), &p.instructions[i], sizeof(OwInstruction));
  }
}

Function Capture::AsFunction() const {
  Function function;
  Tape& tape = function.tape;
  for (const Given& given : values_) {
    Port& port = function.ports.emplace_back();
    for (const TensorType& type : given.tensors) {
      const int64_t size = memory_[tape.buffers.size()].bytes / opwright::ItemSize(type.dtype);
      const int buffer = tape.Add(type.dtype, size, given.traits & kIsInput);
      int& ones = tape.buffers[buffer].leading_ones;
      while (ones < type.ndim - 1 && type.shape[ones] == 1) ++ones;
      if (given.traits & kIsInput) port.inputs.push_back(buffer);
      if (given.traits & kIsOutput) port.outputs.push_back(buffer);
    }
  }
  while (tape.buffers.size() < memory_.size())
    tape.Add(opwright::kOtherDType, memory_[tape.buffers.size()].bytes);
  Reader reader(words_, tape);
  for (int number = 1; number <= step_count_; ++number)
    tape.steps.push_back(reader.ReadStep(number));
  return function;
}

}  // namespace ow::derive
