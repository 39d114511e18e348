// The call core's front for a framework's graph executor, on its thread and without the GIL.
#include "graph/graph.h"

#include "call/host.h"
#include "call/values.h"
#include "graph/site.h"

namespace opwright {
namespace {

// Ends a node whose executor has been told why.
struct Stopped {};

[[noreturn]] void Stop(OwGraphCall& graph, const std::string& message) {
  graph.fail(&graph, message.c_str());
  throw Stopped{};
}

// Runs `body` with the GIL. What it raises stops the node.
template <class Body>
void AskPython(OwGraphCall& graph, Body body) {
  const std::string error = TryPython(body);
  if (!error.empty()) Stop(graph, error);
}

// Serves a node's kernel from its executor.
class GraphHost final : public RuntimeHost {
 public:
  GraphHost(Call& call, OwGraphCall& graph, const Op& op, const Choice& choice)
      : RuntimeHost(call, op, choice, nullptr), graph_(graph) {}

  void Run() {
    FindStream();
    Launch();
    if (python_error_) AskPython(graph_, [&] { python_error_->Raise(); });
    if (failure_) {
      Stop(graph_, "KernelError: " + failure_->file + ":" + std::to_string(failure_->line) + ": " +
                       kernel_.op + " on " + target + ": " + failure_->message);
    }
  }

 private:
  void* GpuStream() override { return graph_.stream(&graph_, device); }

  void* DeviceScratch(uint64_t bytes) override {
    const std::lock_guard lock(mutex_);
    int64_t room = RoomForScratch(bytes);
    const OwTensor wanted{nullptr, device, 1, kDTypes[kUInt8].dlpack, &room, nullptr, 0};
    void* const memory = graph_.allocate(&graph_, -1, &wanted);
    if (!memory) ClaimFailure();  // the executor has the reason
    return AlignScratch(memory);
  }

  const OwTensor* AllocateResult(int result, const int64_t* sizes, int count) override {
    const std::lock_guard lock(mutex_);
    try {
      const char* const why = call_.AllocateDynamic(result, sizes, count);
      if (!why) return &call_.result(result).tensors->view;
      FailAllocation(result, sizes, count, why);
    } catch (const Stopped&) {
      ClaimFailure();  // the executor has the reason
    }
    return nullptr;
  }

  OwGraphCall& graph_;
};

class GraphCall final : public Call {
 public:
  GraphCall(OwGraphCall& graph, const Site& site) : Call(*site.plan), graph_(graph), site_(site) {
    device_ = graph.device;
  }

  void Run() {
    for (int slot = 0; slot < arg_count_; ++slot) slots_[slot] = ReadArgument(slot);
    SolveTypes();
    try {
      Validate();
    } catch (const Fault& fault) {
      Refuse(fault);
    }
    const Choice& choice = Choose();
    CheckOutputCounts();
    AllocateResults();
    GraphHost(*this, graph_, *site_.op, choice).Run();
  }

 private:
  Value ReadArgument(int slot) {
    const Site::Link& link = site_.links[slot];
    if (!link.present) return link.constant;
    const int64_t count = int64_t(link.tensors.size());
    Tensor* const tensors = arena_.Array<Tensor>(count);
    for (int64_t i = 0; i < count; ++i) ReadInput(slot, link.tensors[i], tensors[i]);
    if (link.measured) return Value::Ints(tensors->shape, tensors->view.ndim);
    const bool is_list = plan_.args[slot].kind == Kind::kTensors;
    return Value::Span(is_list ? Value::kTensors : Value::kTensor, tensors, count);
  }

  void ReadInput(int slot, int number, Tensor& tensor) {
    constexpr const char* kStale =
        "is not the tensor that this graph was traced with. Trace it again.";
    if (number < 0 && plan_.args[slot].optional_items) return tensor.SetAbsent();
    if (number < 0 || number >= graph_.input_count || graph_.inputs[number].ndim > OW_MAX_RANK)
      Refuse(slot, kStale);
    OwTensor input = graph_.inputs[number];
    if (number < int(site_.scalars.size()) && site_.scalars[number]) input.ndim = 0;
    tensor.Set(input);
    if (tensor.dtype == kOtherDType) Refuse(slot, kStale);
  }

  void SolveShapes() override {
    if (plan_.infer) {
      AskPython(graph_, [&] { InferShapes(site_.op->bound, plan_, slots_, shapes_, arena_); });
    } else {
      Call::SolveShapes();
    }
  }

  const Choice& Choose() {
    const Choice* choice = site_.Chosen(device_, combination_);
    if (!choice) AskPython(graph_, [&] { choice = site_.Choose(device_, combination_); });
    if (choice->on_host) {
      Stop(graph_, "UnavailableError: " + choice->name +
                       " has no kernel for this device, and a graph cannot fall back to the CPU. "
                       "Call it outside the graph.");
    }
    return *choice;
  }

  void CheckOutputCounts() {
    for (int i = 0; i < result_count_; ++i) {
      const Site::Link& link = site_.links[arg_count_ + i];
      int64_t count = shapes_[i].known() ? 1 : 0;
      if (shapes_[i].tag == Value::kShapes) count = shapes_[i].size;
      if (!link.present && site_.derived) continue;  // the gradient of an absent argument
      if (count != int64_t(link.tensors.size()))
        Refuse(arg_count_ + i, "is not what this graph was traced with. Trace it again.");
    }
  }

  void Allocate(Place place, const int64_t* sizes, int ndim, Tensor& tensor) override {
    const Param& param = ParamAt(place.slot);
    const Site::Link& link = site_.links[place.slot];
    const OwDevice device = param.host ? kCpu : device_;
    tensor.Set(nullptr, device, plan_.DTypeOf(param, combination_), ndim, sizes, nullptr, 1);
    const int output = link.present ? link.tensors[place.index] : -1;
    tensor.view.data = graph_.allocate(&graph_, output, &tensor.view);
    if (!tensor.view.data) throw Stopped{};
  }

  [[noreturn]] void Refuse(int slot, const char* reason) {
    Stop(graph_, "ArgumentError: " + plan_.name + ": '" + ParamAt(slot).name + "' " + reason);
  }

  [[noreturn]] void Refuse(const Fault& fault) {
    const int slot = fault.place.slot;
    switch (fault.problem) {
      case Fault::kNotOnHost:
        Refuse(slot,
               "is declared 'host', and this graph keeps it on the GPU. Make it an attribute, or "
               "call the op outside the graph.");
      case Fault::kOtherDevice:
        Refuse(slot, "must be on the device of the other tensors. Move it there.");
      case Fault::kMisaligned:
      case Fault::kNotContiguous:
      case Fault::kOverlapsItself:
        Refuse(slot, "must be contiguous and aligned in a graph. Pass a copy.");
      case Fault::kOverlap:
        Refuse(slot, "is written, and shares memory with another argument. Pass a copy.");
      default:  // a node has no destinations and nothing read-only, so it is about types or shapes
        Stop(graph_, TryPython([&] { RaiseFromPythonSolver(site_.op->bound, plan_, slots_); }));
    }
  }

  OwGraphCall& graph_;
  const Site& site_;
};

// Version 1 needs every field. With less, there is not even `fail` to say so through.
bool IsReadable(const OwGraphCall* call) {
  if (OW_HAS_FIELD(call, OwGraphCall, fail)) return true;
  fputs("opwright: a graph's call is smaller than any version's, and is not run\n", stderr);
  return false;
}

const OwSite* Find(OwGraphCall* call, const char* text, size_t size, int32_t order) {
  if (!IsReadable(call)) return nullptr;
  const std::string_view key(text, size);
  const Site* site = Site::Known(key, order);
  if (site) return site;
  const std::string error = TryPython([&] { site = Site::Make(key, order); });
  if (!site) call->fail(call, error.c_str());
  return site;
}

void Run(OwGraphCall* call, const OwSite* site) {
  if (!IsReadable(call)) return;
  try {
    GraphCall(*call, *static_cast<const Site*>(site)).Run();
  } catch (const Stopped&) {
    // The executor has the reason.
  } catch (const std::bad_alloc&) {
    call->fail(call, "MemoryError");
  }
}

void RunOnRocm(OwGraphCall* call, const OwSite* site) {
  if (!IsReadable(call)) return;
  const OwTensor* const given = call->inputs;
  std::vector<OwTensor> inputs(given, given + call->input_count);
  for (OwTensor& input : inputs) {
    if (input.device.type == OW_DEVICE_CUDA) input.device.type = OW_DEVICE_ROCM;
  }
  if (call->device.type == OW_DEVICE_CUDA) call->device.type = OW_DEVICE_ROCM;
  call->inputs = inputs.data();
  Run(call, site);
  call->inputs = given;
}

}  // namespace

const OwGraphApi kGraphApi = {OW_GRAPH_VERSION, sizeof(OwGraphApi), &Find, &Run};
const OwGraphApi kRocmGraphApi = {OW_GRAPH_VERSION, sizeof(OwGraphApi), &Find, &RunOnRocm};

}  // namespace opwright
