#include "call/host.h"

#include <opwright/program.h>

#include "devices/device_guard.h"
#include "devices/launch.h"
#include "devices/plugin.h"
#include "observe/running.h"

namespace opwright {

const OwHost RuntimeHost::kServices = Services(&LaunchProgram);

RuntimeHost::RuntimeHost(Call& call, const Op& op, const Choice& choice, const OpenMp* open_mp)
    : Host(call, *choice.kernel, choice.target.c_str(), kServices),
      op_(op),
      choice_(choice),
      open_mp_(open_mp) {
  if (choice.on_host) device = kCpu;
  program_version = OW_PROGRAM_VERSION;
}

void RuntimeHost::FindStream() {
  if (device == kCpu) return;
  if (!IsPlugged(device)) {
    stream = GpuStream();
    return;
  }
  const Plugin& plugin = Plugin::Of(device);
  program_version = int32_t(plugin.table.program_version);
  if (plugin.is_closed()) {
    WithPython([&] { plugin.RaiseClosed(device.id); });
  } else if (plugin.table.own_stream) {
    stream = plugin.table.own_stream(device.id);
  }
}

void RuntimeHost::Launch() {
  if (failed()) return;
  const DeviceGuard guard(device);
  if (guard.error()) {
    WithPython([&] {
      Raise(errors.unavailable, "cuda:%d cannot be made current: the driver returned error %d",
            device.id, guard.error());
    });
    return;
  }
  RunKernel(call_.plan(), choice_, this);

  int number = 0;
  for (const Param& result : call_.plan().results) {
    if (call_.result_shape(number).known() && !call_.result(number).known())
      FailUnallocated(result);
    ++number;
  }
}

void RuntimeHost::FailUnallocated(const Param& result) {
  Fail("the kernel returned without allocating '" + result.name + "'. Call " + result.name +
       ".allocate(" + (result.csr ? "nnz" : "{...}") + "), with zero if it is empty.");
}

void RuntimeHost::FailAllocation(int result, const int64_t* sizes, int count, const char* why) {
  const std::string tuple = JoinSizes(sizes, count) + (count == 1 ? "," : "");
  const Param& param = call_.plan().results[result];
  Fail("'" + param.name + "', declared " + param.text + ", was allocated with the sizes (" + tuple +
       ")" + why);
}

void RuntimeHost::ParallelFor(int64_t n, int64_t grain, LoopBody body, void* state) {
  RunLoop(n, grain, body, state, open_mp_);
}

void RuntimeHost::Log(int level, const char* file, int line, const char* message) {
  WithPython([&] { CallMethod(op_.bound, "log", "iyiy", level, file, line, message); });
}

}  // namespace opwright
