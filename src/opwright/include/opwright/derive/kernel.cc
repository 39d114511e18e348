// The kernel of every derived op. For each new set of shapes and attributes it captures the
// forward kernel's steps, and derives and plans them.
#include <opwright/derive/plan.h>
#include <string.h>

#include <memory>

namespace ow::derive {
namespace {

constexpr size_t kMostPlans = 256;  // for each thread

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

class Execution {
 public:
  Execution(const Plan& plan, const std::vector<OwConstant>& constants, OwCall* call)
      : plan_(plan), given_(constants), ctx_(call), blocks_(plan.blocks.size()) {
    for (size_t i = 0; i < blocks_.size(); ++i) blocks_[i] = ctx_.scratch<char>(plan.blocks[i]);
  }

  void Run() {
    for (size_t first = 0; first < plan_.launches.size();) {
      const int count = 1 + plan_.launches[first].sums;
      OwProgram programs[kMostJobs];
      Job jobs[kMostJobs];
      for (int i = 0; i < count; ++i) {
        const Planned& launch = plan_.launches[first++];
        Bind(launch.lowered, programs[i]);
        OW_LOG(2, "ow::", opwright::KindName(programs[i].kind),
               launch.compiled ? ", compiled" : ", recorded", ", for step ", launch.origin);
        if (launch.compiled) {
          launch.compiled->launch(ctx_, programs[i], count > 1 ? &jobs[i] : nullptr);
        } else {
          Interpret(ctx_, programs[i]);
        }
      }
      if (count > 1) run_rows_with_sums(ctx_, jobs, count);
    }
  }

 private:
  // Its constants last until the next program is bound.
  void Bind(const Lowered& lowered, OwProgram& program) {
    program = lowered.program;
    for (int i = 0; i < program.operand_count; ++i) {
      const Operand& operand = lowered.operands[i];
      if (operand.buffer == kNone) continue;
      const auto [value, index] = plan_.homes[operand.buffer];
      void* const start =
          value == kNone ? blocks_[index] : TensorsIn(ctx_.call()->values[value]).data[index].data;
      program.operands[i].data =
          static_cast<char*>(start) + operand.offset * (program.operands[i].dtype.bits / 8);
    }
    OwConstant* next = constants_;
    for (const Lowered::Constant& constant : lowered.constants)
      *next++ = constant.number == kNone ? constant.literal : given_[constant.number];
    program.instructions = lowered.instructions.data();
    program.constants = constants_;
  }

  const Plan& plan_;
  const std::vector<OwConstant>& given_;
  Context ctx_;
  std::vector<char*> blocks_;
  OwConstant constants_[kMostNodes];
};

struct Prepared {
  std::shared_ptr<const Plan> plan;
  std::vector<OwConstant> constants;
};

void AppendBytes(Sizes& key, const void* data, size_t bytes) {
  key.push_back(int64_t(bytes));
  key.resize(key.size() + (bytes + 7) / 8);
  if (bytes) memcpy(&key[key.size() - (bytes + 7) / 8], data, bytes);
}

void AppendShapes(Sizes& key, const Derived& derived, const OwCall& call) {
  key.push_back(int64_t(intptr_t(&derived)));
  key.push_back(call.combination);
  for (int i = 0; i < call.value_count; ++i) {
    const Span<OwTensor> tensors = TensorsIn(call.values[i]);
    key.push_back(call.values[i].kind | int64_t(tensors.size) << 32);
    for (const OwTensor& tensor : tensors) {
      key.push_back(tensor.ndim);
      for (int axis = 0; axis < tensor.ndim; ++axis) key.push_back(tensor.shape[axis]);
    }
  }
}

// All else that the forward kernel's host code can read.
void AppendHostValues(Sizes& key, const Derived& derived, const OwCall& call) {
  key.push_back(int64_t(intptr_t(call.target)));
  for (const OwValue* value = call.values; value < call.values + call.value_count; ++value) {
    switch (value->kind) {
      case OW_VALUE_INT:
      case OW_VALUE_BOOL:
      case OW_VALUE_FLOAT: key.push_back(value->v_int); break;
      case OW_VALUE_STRING:
      case OW_VALUE_BOOLS: AppendBytes(key, value->v_span->data, value->v_span->size); break;
      case OW_VALUE_INTS:
      case OW_VALUE_FLOATS: AppendBytes(key, value->v_span->data, 8 * value->v_span->size);
    }
  }
  for (const Origin& origin : derived.origins) {
    if (!(origin.traits & kIsHost)) continue;
    for (const OwTensor& tensor : TensorsIn(call.values[origin.value])) {
      const Region whole{{}, Sizes(tensor.shape, tensor.shape + tensor.ndim)};
      AppendBytes(key, tensor.data, size_t(whole.size()) * tensor.dtype.bits / 8);
    }
  }
}

// Calls that differ only in their constants share a plan.
Prepared Prepare(const Derived& derived, const OwCall& call) {
  std::vector<Given> values;
  for (const Origin& origin : derived.origins) values.push_back(Describe(origin, call));
  const Capture capture(derived.forward, call.combination, call.target, values);
  Sizes key = capture.structure();
  AppendShapes(key, derived, call);
  static thread_local std::map<Sizes, std::shared_ptr<const Plan>> plans;
  if (!plans.count(key)) {
    if (plans.size() == kMostPlans) plans.clear();
    plans.emplace(key, std::make_shared<Plan>(MakePlan(derived, call, capture)));
  }
  return {plans.at(key), capture.constants()};
}

}  // namespace

void Run(const Derived& derived, OwCall* call) {
  static thread_local struct {
    Sizes key;
    std::map<Sizes, Prepared> calls;
  } own;
  auto& [key, calls] = own;
  key.clear();
  AppendShapes(key, derived, *call);
  AppendHostValues(key, derived, *call);
  auto found = calls.find(key);
  if (found == calls.end()) {
    if (calls.size() == kMostPlans) calls.clear();
    found = calls.emplace(key, Prepare(derived, *call)).first;
  }
  Execution(*found->second.plan, found->second.constants, call).Run();
}

}  // namespace ow::derive
