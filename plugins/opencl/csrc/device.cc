#include "device.h"

#include <algorithm>
#include <cstdlib>

#include "by_hand.h"
#include "expressions.h"

namespace opencl {
namespace {

constexpr uint64_t kCpuType = 2;
constexpr uint64_t kAllTypes = 0xFFFFFFFF;
constexpr uint64_t kCorrectlyRoundedDivision = 128;

uint64_t Number(Handle device, uint32_t what) {
  uint64_t value = 0;
  Check(cl.GetDeviceInfo(device, what, sizeof value, &value, nullptr), "describing a device");
  return value;
}

std::string Text(Handle device, uint32_t what) {
  return TextOf([&](auto... rest) { return cl.GetDeviceInfo(device, what, rest...); });
}

bool IsCpu(Handle device) { return Number(device, kDeviceType) & kCpuType; }

size_t GroupFor(Handle device, bool is_cpu) {
  size_t group = is_cpu ? 1 : 64;
  if (const char* asked = getenv("OPWRIGHT_OPENCL_GROUP"); asked && *asked) {
    group = strtoul(asked, nullptr, 10);
    if (group < 1 || group > 1024 || group & (group - 1))
      throw Failure{std::string("OPWRIGHT_OPENCL_GROUP must be a power of two up to 1024, got '") +
                    asked + "'"};
  }
  while (group > Number(device, kMaxGroupSize)) group /= 2;
  return group;
}

Handle ContextFor(Handle device) {
  int code = 0;
  const Handle context = cl.CreateContext(nullptr, 1, &device, nullptr, nullptr, &code);
  Check(code, "creating a context");
  return context;
}

Handle Zeros(Handle context) {
  int64_t zeros[4] = {};
  int code = 0;
  const Handle buffer =
      cl.CreateBuffer(context, kReadWrite | kCopyFromHost, sizeof zeros, zeros, &code);
  Check(code, "creating a buffer");
  return buffer;
}

}  // namespace

OwClStream MakeStream(const Device& device, int32_t ordinal) {
  int code = 0;
  const Handle queue = cl.CreateCommandQueue(device.context, device.id, 0, &code);
  Check(code, "creating a queue");
  return {sizeof(OwClStream), ordinal, queue, &LaunchByHand};
}

Device::Device(Handle its_id, int32_t ordinal)
    : id(its_id),
      name(Text(id, kDeviceName)),
      driver(Text(id, kDriverVersion)),
      extensions(" " + Text(id, kExtensions) + " "),
      is_cpu(IsCpu(id)),
      has_double(extensions.find(" cl_khr_fp64 ") != std::string::npos),
      has_spir(extensions.find(" cl_khr_spir ") != std::string::npos),
      divides_exactly(Number(id, kSingleFloatConfig) & kCorrectlyRoundedDivision),
      group(GroupFor(id, is_cpu)),
      parameter_bytes(Number(id, kMaxParameterSize)),
      context(ContextFor(id)),
      memory(context, Number(id, kGlobalMemory), Number(id, kMaxAllocation)),
      stream(MakeStream(*this, ordinal)),
      fault(Zeros(context)) {}

void Device::CheckIndices(Handle queue) {
  if (!may_have_fault.exchange(false)) return;
  int64_t found[4];
  const int64_t zeros[4] = {};
  Check(cl.EnqueueReadBuffer(queue, fault, true, 0, sizeof found, found, 0, nullptr, nullptr),
        "a copy");
  if (!found[0]) return;
  Check(cl.EnqueueWriteBuffer(queue, fault, true, 0, sizeof zeros, zeros, 0, nullptr, nullptr),
        "a copy");
  if (found[0] == kUnmetRequirement)
    throw Failure{std::string("in an earlier step: ") + reinterpret_cast<const char*>(found[3])};
  throw Failure{"in an earlier gather or scatter, the index " + std::to_string(found[1]) +
                " is out of range for an axis of size " + std::to_string(found[2])};
}

std::vector<std::unique_ptr<Device>>& Devices() {
  static auto& all = *new std::vector<std::unique_ptr<Device>>;
  return all;
}

// GPUs and accelerators come before CPUs.
void FindDevices() {
  Load();
  constexpr uint32_t kMost = 64;
  Handle platforms[kMost];
  Handle ids[kMost];
  uint32_t platform_count = 0;
  const int code = cl.GetPlatformIDs(kMost, platforms, &platform_count);
  std::vector<Handle> found;
  for (uint32_t i = 0, count = 0; code == 0 && i < std::min(platform_count, kMost); ++i) {
    if (cl.GetDeviceIDs(platforms[i], kAllTypes, kMost, ids, &count) == 0)
      found.insert(found.end(), ids, ids + std::min(count, kMost));
  }
  if (found.empty()) {
    throw Failure{
        "the OpenCL loader finds no driver with a device. Install your vendor's, or PoCL for the "
        "CPU (on Debian: apt install pocl-opencl-icd)"};
  }
  std::stable_partition(found.begin(), found.end(), [](Handle id) { return !IsCpu(id); });
  for (const Handle id : found)
    Devices().push_back(std::make_unique<Device>(id, int32_t(Devices().size())));
}

}  // namespace opencl
