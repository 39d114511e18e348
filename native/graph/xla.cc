// The XLA FFI handler. It serves every op: a call's one attribute is the key of its site.
#include "graph/xla.h"

#include <opwright/detail/call/arena.h>
#include <opwright/detail/call/tensor.h>

#include <algorithm>

#include "graph/graph.h"

namespace opwright {
namespace {

OwDataType DataType(int xla_number) {
  for (const DTypeInfo& dtype : kDTypes) {
    if (dtype.xla != 0 && dtype.xla == xla_number) return dtype.dlpack;
  }
  return {};
}

class XlaCall : OwGraphCall {
 public:
  explicit XlaCall(const xla::Frame& frame)
      : OwGraphCall{sizeof(OwGraphCall),
                    int32_t(frame.args.count),
                    nullptr,
                    kCpu,
                    &Allocate,
                    &Stream,
                    &Fail},
        frame_(frame) {}

  void* Run(int32_t device_type) {
    if (device_type != OW_DEVICE_CPU) {
      xla::Query<int32_t> query{sizeof query, nullptr, frame_.context, 0};
      if (void* error = frame_.api->ordinal(&query)) return error;
      device = {device_type, query.answer};
    }
    const xla::Attributes& attributes = frame_.attributes;
    if (attributes.count != 1 || attributes.types[0] != xla::kStringAttribute) {
      Fail(this, "opwright did not make this call. Call the op's own function.");
      return error_;
    }
    const auto& key = *static_cast<xla::Text*>(attributes.items[0]);
    OwTensor* const views = arena_.Array<OwTensor>(input_count);
    for (int i = 0; i < input_count; ++i) {
      const xla::Buffer& given = *frame_.args.items[i];
      views[i] = {given.data, device, int32_t(given.rank), DataType(given.dtype), given.dims,
                  nullptr,    0};
    }
    inputs = views;
    const OwSite* site = kGraphApi.find(this, key.data, key.size, 0);
    if (!site) return error_;
    if (FitsOutputs(*site)) {
      kGraphApi.run(this, site);
    } else {
      Fail(this, kStale);
    }
    // The kernel may only be queued. XLA reuses memory in its stream's order, and its own
    // ScratchAllocator frees at this point too.
    for (xla::FreeArgs& temporary : temporaries_) Keep(frame_.api->free(&temporary));
    return error_;
  }

 private:
  // The op writes its `mut` inputs, which XLA must have made the memory of their outputs.
  bool FitsOutputs(const OwSite& site) const {
    if (site.output_count != frame_.results.count) return false;
    for (int i = 0; i < site.output_count; ++i) {
      const int alias = site.aliases[i];
      if (alias < 0) continue;
      if (alias >= input_count) return false;
      const xla::Buffer& output = *frame_.results.items[i];
      const bool empty = std::count(output.dims, output.dims + output.rank, 0) > 0;
      if (!empty && inputs[alias].data != output.data) return false;
    }
    return true;
  }

  // Keeps the first error. Returns whether this is one.
  bool Keep(void* error) {
    if (!error_) error_ = error;
    return error;
  }

  static void* Allocate(OwGraphCall* call, int32_t output, const OwTensor* wanted) {
    XlaCall& self = *static_cast<XlaCall*>(call);
    if (output < 0) {  // scratch memory on the GPU, which graph.cc aligns further
      xla::AllocateArgs args{sizeof args,         nullptr,
                             self.frame_.context, size_t(*wanted->shape),
                             xla::kMostAlignment, nullptr};
      if (self.Keep(self.frame_.api->allocate(&args))) return nullptr;
      self.temporaries_.push_back(
          {sizeof(xla::FreeArgs), nullptr, args.context, args.bytes, args.data});
      return args.data;
    }
    const xla::Buffer& given = *self.frame_.results.items[output];
    if (wanted->device != self.device) {
      Fail(call,
           "ArgumentError: XLA cannot keep a 'host' result on the CPU when its op runs on a GPU");
      return nullptr;
    }
    if (FromDLPack(wanted->dtype) != FromDLPack(DataType(given.dtype)) ||
        !std::equal(given.dims, given.dims + given.rank, wanted->shape,
                    wanted->shape + wanted->ndim)) {
      Fail(call, kStale);
      return nullptr;
    }
    return given.data ? given.data : &self;  // an empty buffer may have no address
  }

  static void* Stream(OwGraphCall* call, OwDevice) {
    XlaCall& self = *static_cast<XlaCall*>(call);
    xla::Query<void*> query{sizeof query, nullptr, self.frame_.context, nullptr};
    self.Keep(self.frame_.api->stream(&query));
    return query.answer;
  }

  static void Fail(OwGraphCall* call, const char* message) {
    XlaCall& self = *static_cast<XlaCall*>(call);
    xla::ErrorArgs args{sizeof args, nullptr, message, xla::kUnknownError};
    if (!self.error_) self.error_ = self.frame_.api->make_error(&args);
  }

  static constexpr const char* kStale =
      "UnavailableError: this function was compiled for another declaration of one of its ops. "
      "Compile it again.";

  const xla::Frame& frame_;
  Arena arena_;
  std::vector<xla::FreeArgs> temporaries_;
  void* error_ = nullptr;
};

template <int32_t kDeviceType>
void* Handle(xla::Frame* frame) {
  if (frame->extension && frame->extension->type == xla::kMetadataExtension) {
    xla::Metadata& metadata =
        *reinterpret_cast<xla::MetadataExtension*>(frame->extension)->metadata;
    metadata.version = {sizeof(xla::Version), nullptr, 0, 1};
    metadata.traits = 0;
    return nullptr;
  }
  return frame->stage == xla::kExecuteStage ? XlaCall(*frame).Run(kDeviceType) : nullptr;
}

}  // namespace

void* XlaHandlerFor(std::string_view platform) {
  if (platform == "cpu") return reinterpret_cast<void*>(&Handle<OW_DEVICE_CPU>);
  if (platform == "CUDA") return reinterpret_cast<void*>(&Handle<OW_DEVICE_CUDA>);
  if (platform == "ROCM") return reinterpret_cast<void*>(&Handle<OW_DEVICE_ROCM>);
  return nullptr;
}

}  // namespace opwright
