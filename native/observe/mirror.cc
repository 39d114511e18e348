#include "observe/mirror.h"

#include <dlfcn.h>
#include <opwright/detail/call/overlap.h>

#include <cstring>

#include "devices/plugin.h"

namespace opwright {
namespace {

// The library is loaded already, so the handle can be closed at once.
template <class Function>
Function* Find(const char* library, const char* name) {
  void* const handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  void* const found = handle ? dlsym(handle, name) : nullptr;
  if (handle) dlclose(handle);
  if (!found) throw std::runtime_error(std::string("the GPU's driver has no ") + name);
  return reinterpret_cast<Function*>(found);
}

// These two return the driver's error, or 0.
int CopyWithCuda(void* to, const void* from, size_t bytes, void* stream) {
  constexpr const char* kDriver = "libcuda.so.1";
  const auto copy = Find<int(void*, const void*, size_t, void*)>(kDriver, "cuMemcpyAsync");
  if (const int error = copy(to, from, bytes, stream)) return error;
  return Find<int(void*)>(kDriver, "cuStreamSynchronize")(stream);
}

// It uses the HIP runtime that the op's `library` is linked against.
int CopyWithHip(const char* library, void* to, const void* from, size_t bytes, void* stream) {
  constexpr int kEitherWay = 4;  // hipMemcpyDefault
  const auto copy = Find<int(void*, const void*, size_t, int, void*)>(library, "hipMemcpyAsync");
  if (const int error = copy(to, from, bytes, kEitherWay, stream)) return error;
  return Find<int(void*)>(library, "hipStreamSynchronize")(stream);
}

}  // namespace

void Transfer(const Running& running, OwDevice device, bool to_device, void* to, const void* from,
              size_t bytes) {
  if (!bytes) return;
  if (device == kCpu) {
    std::memcpy(to, from, bytes);
    return;
  }
  void* const stream = running.call->stream;
  if (IsPlugged(device)) {
    const OwPlugin& table = Plugin::Of(device).table;
    if (table.copy(device.id, nullptr, to_device ? OW_TO_DEVICE : OW_TO_HOST, to, from, bytes))
      throw std::runtime_error(std::string("a copy failed: ") + table.error());
    return;
  }
  const int error = device.type == OW_DEVICE_CUDA
                        ? CopyWithCuda(to, from, bytes, stream)
                        : CopyWithHip(running.choice.path.c_str(), to, from, bytes, stream);
  if (error)
    throw std::runtime_error("a copy failed with the GPU's error " + std::to_string(error));
}

Span::Span(const OwTensor& tensor) : item_size(BytesOf(tensor.dtype)) {
  if (std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0) return;
  count = 1;
  for (int i = 0; i < tensor.ndim; ++i) count *= tensor.shape[i];
  const Extent extent(tensor);
  begin = extent.begin - reinterpret_cast<intptr_t>(tensor.data);
  end = extent.end - reinterpret_cast<intptr_t>(tensor.data);
}

Mirror::Mirror(const Running& running, const OwTensor& tensor)
    : running_(running), tensor_(tensor), span_(tensor), data_(static_cast<char*>(tensor.data)) {
  if (tensor.device == kCpu) return;
  copy_.resize(span_.bytes());
  Transfer(running, tensor.device, false, copy_.data(), data_ + span_.begin, copy_.size());
  data_ = copy_.data() - span_.begin;
}

void Mirror::WriteBack() {
  Transfer(running_, tensor_.device, true, static_cast<char*>(tensor_.data) + span_.begin,
           copy_.data(), copy_.size());
}

}  // namespace opwright
