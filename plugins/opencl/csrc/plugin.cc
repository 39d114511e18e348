// The table that opwright calls.
#include <cstdio>

#include "recorded.h"

namespace opencl {
namespace {

thread_local std::string message;

template <class Body>
OwStatus Guarded(Body body) {
  try {
    body();
    return OW_OK;
  } catch (const Failure& failure) {
    message = failure.message;
    return failure.status;
  } catch (const std::exception& error) {
    message = error.what();
    return OW_FAILED;
  }
}

Handle QueueOf(int32_t device, void* stream) {
  return (stream ? *static_cast<OwClStream*>(stream) : Devices()[device]->stream).queue;
}

void Copy(Device& device, Handle queue, int32_t direction, void* to, const void* from,
          uint64_t bytes) {
  if (direction == OW_TO_DEVICE) {
    const Memory::Place target = device.memory.Find(to, bytes);
    Check(cl.EnqueueWriteBuffer(queue, target.buffer, true, target.offset, bytes, from, 0, nullptr,
                                nullptr),
          "a copy");
  } else if (direction == OW_TO_HOST) {
    const Memory::Place source = device.memory.Find(from, bytes);
    Check(cl.EnqueueReadBuffer(queue, source.buffer, true, source.offset, bytes, to, 0, nullptr,
                               nullptr),
          "a copy");
    device.CheckIndices(queue);
  } else {
    const Memory::Place source = device.memory.Find(from, bytes);
    const Memory::Place target = device.memory.Find(to, bytes);
    Check(cl.EnqueueCopyBuffer(queue, source.buffer, target.buffer, source.offset, target.offset,
                               bytes, 0, nullptr, nullptr),
          "a copy");
  }
}

OwPlugin MakeTable() {
  OwPlugin table{};
  table.abi_version = OW_DEVICE_ABI_VERSION;
  table.size = sizeof table;
  table.error = [] { return message.c_str(); };
  table.start = [](int32_t* count) {
    return Guarded([&] {
      FindDevices();
      *count = int32_t(Devices().size());
    });
  };
  table.describe = [](int32_t ordinal, OwDeviceInfo* info) {
    if (!OW_HAS_FIELD(info, OwDeviceInfo, memory_in_use)) {
      message = "the description to fill in is smaller than any version's";
      return OwStatus(OW_FAILED);
    }
    Device& device = *Devices()[ordinal];
    snprintf(info->name, sizeof info->name, "%s", device.name.c_str());
    snprintf(info->targets, sizeof info->targets, "%sopencl",
             device.has_spir ? "opencl-spir," : "");
    info->memory = device.memory.total();
    info->memory_in_use = device.memory.in_use();
    return OwStatus(OW_OK);
  };

  table.allocate = [](int32_t device, uint64_t bytes, void** address) {
    return Guarded([&] { *address = Devices()[device]->memory.Allocate(bytes); });
  };
  table.release = [](int32_t device, void* address) {
    return Guarded([&] { Devices()[device]->memory.Release(address); });
  };
  table.copy = [](int32_t device, void* stream, int32_t direction, void* to, const void* from,
                  uint64_t bytes) {
    return Guarded(
        [&] { Copy(*Devices()[device], QueueOf(device, stream), direction, to, from, bytes); });
  };

  table.own_stream = [](int32_t device) -> void* { return &Devices()[device]->stream; };
  table.synchronize = [](int32_t device, void* stream) {
    return Guarded([&] {
      Check(cl.Finish(QueueOf(device, stream)), "waiting");
      Devices()[device]->CheckIndices(QueueOf(device, stream));
    });
  };
  table.create_stream = [](int32_t device, void** stream) {
    return Guarded([&] { *stream = new OwClStream(MakeStream(*Devices()[device], device)); });
  };
  table.destroy_stream = [](int32_t, void* stream) {
    const std::unique_ptr<OwClStream> own(static_cast<OwClStream*>(stream));
    return Guarded([&] { Check(cl.ReleaseCommandQueue(own->queue), "releasing a queue"); });
  };

  table.record_event = [](int32_t device, void* stream, void** event) {
    return Guarded([&] {
      Check(cl.EnqueueMarkerWithWaitList(QueueOf(device, stream), 0, nullptr, event),
            "recording an event");
      Check(cl.Flush(QueueOf(device, stream)), "recording an event");
    });
  };
  table.stream_wait_event = [](int32_t device, void* stream, void* event) {
    return Guarded([&] {
      Check(cl.EnqueueBarrierWithWaitList(QueueOf(device, stream), 1, &event, nullptr), "waiting");
    });
  };
  table.synchronize_event = [](int32_t, void* event) {
    return Guarded([&] { Check(cl.WaitForEvents(1, &event), "waiting"); });
  };
  table.destroy_event = [](int32_t, void* event) {
    return Guarded([&] { Check(cl.ReleaseEvent(event), "releasing an event"); });
  };

  table.compile = [](int32_t, const OwProgram* program, void** compiled) {
    return Guarded([&] { *compiled = new Recorded(*program); });
  };
  table.launch = [](int32_t device, void* stream, void* compiled, const OwProgram* program) {
    return Guarded([&] {
      static_cast<Recorded*>(compiled)->Launch(*Devices()[device], QueueOf(device, stream),
                                               *program);
    });
  };
  table.program_version = 2;
  return table;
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
