// The table that opwright calls.
#include <cstdio>

#include "recorded.h"

namespace opencl {
namespace {

thread_local std::string message;

template <class Body>
OwStatus Guarded(Body body) {
  try {
    return body(), OW_OK;
  } catch (const Failure& failure) {
    return message = failure.message, failure.status;
  } catch (const std::exception& error) {
    return message = error.what(), OW_FAILED;
  }
}

Handle QueueOf(int32_t device, void* stream) {
  return (stream ? *static_cast<OwClStream*>(stream) : Devices()[device]->stream).queue;
}

void Copy(Device& device, Handle queue, int32_t direction, void* to, const void* from,
          uint64_t bytes) {
  const auto source = direction == OW_TO_DEVICE ? Memory::Place{} : device.memory.Find(from, bytes);
  const auto target = direction == OW_TO_HOST ? Memory::Place{} : device.memory.Find(to, bytes);
  Check(direction == OW_TO_DEVICE ? cl.EnqueueWriteBuffer(queue, target.buffer, true, target.offset,
                                                          bytes, from, 0, nullptr, nullptr)
        : direction == OW_TO_HOST
            ? cl.EnqueueReadBuffer(queue, source.buffer, true, source.offset, bytes, to, 0, nullptr,
                                   nullptr)
            : cl.EnqueueCopyBuffer(queue, source.buffer, target.buffer, source.offset,
                                   target.offset, bytes, 0, nullptr, nullptr),
        "a copy");
  if (direction == OW_TO_HOST) device.CheckIndices(queue);
}

OwPlugin MakeTable() {
  OwPlugin t{};
  t.abi_version = OW_DEVICE_ABI_VERSION, t.size = sizeof t;
  t.error = [] { return message.c_str(); };
  t.start = [](int32_t* count) {
    return Guarded([&] { FindDevices(), *count = int32_t(Devices().size()); });
  };
  t.describe = [](int32_t ordinal, OwDeviceInfo* info) {
    Device& device = *Devices()[ordinal];
    snprintf(info->name, sizeof info->name, "%s", device.name.c_str());
    snprintf(info->targets, sizeof info->targets, "%sopencl",
             device.has_spir ? "opencl-spir," : "");
    info->memory = device.memory.total(), info->memory_in_use = device.memory.in_use();
    return OwStatus(OW_OK);
  };

  t.allocate = [](int32_t device, uint64_t bytes, void** address) {
    return Guarded([&] { *address = Devices()[device]->memory.Allocate(bytes); });
  };
  t.release = [](int32_t device, void* address) {
    return Guarded([&] { Devices()[device]->memory.Release(address); });
  };
  t.copy = [](int32_t device, void* stream, int32_t direction, void* to, const void* from,
              uint64_t bytes) {
    return Guarded(
        [&] { Copy(*Devices()[device], QueueOf(device, stream), direction, to, from, bytes); });
  };

  t.own_stream = [](int32_t device) -> void* { return &Devices()[device]->stream; };
  t.synchronize = [](int32_t device, void* stream) {
    return Guarded([&] {
      Check(cl.Finish(QueueOf(device, stream)), "waiting");
      Devices()[device]->CheckIndices(QueueOf(device, stream));
    });
  };
  t.create_stream = [](int32_t device, void** stream) {
    return Guarded([&] { *stream = new OwClStream(MakeStream(*Devices()[device], device)); });
  };
  t.destroy_stream = [](int32_t, void* stream) {
    const std::unique_ptr<OwClStream> own(static_cast<OwClStream*>(stream));
    return Guarded([&] { Check(cl.ReleaseCommandQueue(own->queue), "releasing a queue"); });
  };

  t.record_event = [](int32_t device, void* stream, void** event) {
    return Guarded([&] {
      Check(cl.EnqueueMarkerWithWaitList(QueueOf(device, stream), 0, nullptr, event),
            "recording an event");
      Check(cl.Flush(QueueOf(device, stream)), "recording an event");
    });
  };
  t.stream_wait_event = [](int32_t device, void* stream, void* event) {
    return Guarded([&] {
      Check(cl.EnqueueBarrierWithWaitList(QueueOf(device, stream), 1, &event, nullptr), "waiting");
    });
  };
  t.synchronize_event = [](int32_t, void* event) {
    return Guarded([&] { Check(cl.WaitForEvents(1, &event), "waiting"); });
  };
  t.destroy_event = [](int32_t, void* event) {
    return Guarded([&] { Check(cl.ReleaseEvent(event), "releasing an event"); });
  };

  t.compile = [](int32_t, const OwProgram* program, void** compiled) {
    return Guarded([&] { *compiled = new Recorded(*program); });
  };
  t.launch = [](int32_t device, void* stream, void* compiled, const OwProgram* program) {
    return Guarded([&] {
      static_cast<Recorded*>(compiled)->Launch(*Devices()[device], QueueOf(device, stream),
                                               *program);
    });
  };
  return t;
}

}  // namespace
}  // namespace opencl

const OwPlugin* opwright_plugin() {
  static const OwPlugin table = opencl::MakeTable();
  return &table;
}

// For ow::opencl::stream.
extern "C" __attribute__((visibility("default"))) void* opwright_opencl_stream(int32_t device) {
  return size_t(device) < opencl::Devices().size() ? &opencl::Devices()[device]->stream : nullptr;
}
