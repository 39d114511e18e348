#include "devices/plugin.h"

#include <dlfcn.h>
#include <opwright/detail/library.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "devices/cuda_arrays.h"

namespace opwright {
namespace {

constexpr int kMostPlugins = 64;
Plugin* plugins[kMostPlugins];  // never destroyed: arrays may outlive everything else
int plugin_count = 0;

template <class Body>
OwStatus WithoutGil(Body body) {
  const GilReleaser released;
  return body();
}

const char* Lacking(const OwPlugin& table) {
  if (!table.error) return "'error'";
  if (!table.start) return "'start'";
  if (!table.allocate) return "'allocate'";
  if (!table.release) return "'release'";
  if (!table.copy) return "'copy'";
  if (!table.create_stream != !table.destroy_stream)
    return "one of 'create_stream' and 'destroy_stream'";
  const bool any_event = table.record_event || table.stream_wait_event || table.synchronize_event ||
                         table.destroy_event;
  const bool all_events = table.record_event && table.stream_wait_event &&
                          table.synchronize_event && table.destroy_event;
  if (any_event && !all_events) return "some of the four entries for events";
  if (!table.compile != !table.launch) return "one of 'compile' and 'launch'";
  return nullptr;
}

// All that decides a program's compiled code.
void DescribeStructure(int device, const OwProgram& p, std::string& key) {
  const auto add = [&](const void* data, size_t size) {
    key.append(static_cast<const char*>(data), size);
  };
  const int32_t head[] = {device, p.kind, p.operand_count, p.output_count};
  key.clear();
  add(head, sizeof head);
  for (int i = 0; i < p.operand_count; ++i) {
    add(&p.operands[i].dtype, sizeof(OwDataType));
    add(&p.operands[i].role, sizeof(int32_t));
  }
  if (p.instruction_count) add(p.instructions, size_t(p.instruction_count) * sizeof(OwInstruction));
}

}  // namespace

int32_t Plugin::Start(const char* path, const char* name) {
  void* const handle = OpenKeepingMode(path);
  void* const entry = handle ? dlsym(handle, "opwright_plugin") : nullptr;
  if (!entry) Raise(PyExc_OSError, "%s", dlerror());
  return Start(reinterpret_cast<decltype(&opwright_plugin)>(entry)(), name);
}

int32_t Plugin::Start(const OwPlugin* given, const char* name) {
  if (plugin_count == kMostPlugins)
    Raise(PyExc_OSError, "a process holds %d plugins", kMostPlugins);
  if (!given || given->abi_version < 1)
    Raise(PyExc_OSError, "%s", "it gives no table with a version");
  if (given->abi_version > OW_DEVICE_ABI_VERSION) {
    Raise(PyExc_OSError, "it has device ABI %u, and this opwright knows up to %d. Upgrade opwright",
          given->abi_version, OW_DEVICE_ABI_VERSION);
  }
  auto plugin = std::make_unique<Plugin>();
  plugin->name_ = name;
  memcpy(&plugin->table, given, std::min<size_t>(given->size, sizeof(OwPlugin)));
  if (const char* lacking = Lacking(plugin->table))
    Raise(PyExc_OSError, "its table lacks %s", lacking);
  if (plugin->table.start(&plugin->count) != OW_OK) Raise(PyExc_OSError, "%s", plugin->Error());
  if (plugin->count < 1) Raise(PyExc_OSError, "%s", "it finds no device");
  plugins[plugin_count] = plugin.release();
  return kFirstPlugin + plugin_count++;
}

Plugin& Plugin::Of(OwDevice device) {
  if (device.type == OW_DEVICE_CUDA) {
    static Plugin& cuda = *[] {
      Plugin* const made = new Plugin;
      made->name_ = "cuda";
      made->table = CudaArrayTable();
      return made;
    }();
    return cuda;
  }
  const int number = device.type - kFirstPlugin;
  if (number < 0 || number >= plugin_count || device.id < 0 || device.id >= plugins[number]->count)
    Raise(errors.unavailable, "no plugin has the device (%d, %d)", device.type, device.id);
  return *plugins[number];
}

// A driver that is still working while the process ends may crash.
void Plugin::CloseAll(bool forked) {
  for (int i = 0; i < plugin_count; ++i) {
    Plugin& plugin = *plugins[i];
    const bool must_wait = !forked && !plugin.is_closed() && plugin.table.synchronize;
    for (int device = 0; must_wait && device < plugin.count; ++device) {
      if (plugin.table.synchronize(device, nullptr) != OW_OK)
        fprintf(stderr, "opwright: %s:%d: %s\n", plugin.name_.c_str(), device, plugin.Error());
    }
    plugin.why_closed_ =
        forked ? "in a process forked after it was started. Use the 'spawn' start method"
               : "while Python exits";
  }
}

void Plugin::RaiseClosed(int device) const {
  Raise(errors.unavailable, "%s:%d cannot be used %s.", name_.c_str(), device, why_closed_.load());
}

const char* Plugin::Error() const {
  const char* const text = table.error();
  return text && *text ? text : "the plugin gives no reason";
}

template <class Body>
void Plugin::Do(int device, const char* what, Body body) {
  if (is_closed()) RaiseClosed(device);
  if (const OwStatus status = body()) {
    Raise(status == OW_OUT_OF_MEMORY ? errors.device_memory : errors.device, "%s:%d failed %s: %s",
          name_.c_str(), device, what, Error());
  }
}

void* Plugin::Allocate(int device, uint64_t bytes) {
  void* address = nullptr;
  Do(device, "to allocate",
     [&] { return table.allocate(device, std::max<uint64_t>(bytes, 1), &address); });
  if (!address) Raise(errors.device, "%s:%d allocated at the address 0", name_.c_str(), device);
  return address;
}

void Plugin::Release(int device, void* address) {
  if (is_closed()) return;
  if (table.release(device, address) != OW_OK)
    PySys_FormatStderr("opwright: %s:%d failed to release memory: %s\n", name_.c_str(), device,
                       Error());
}

void Plugin::Copy(int device, int direction, void* to, const void* from, uint64_t bytes) {
  Do(device, "in a copy, or in the work before it", [&] {
    if (bytes == 0) return OwStatus(OW_OK);
    return WithoutGil([&] { return table.copy(device, nullptr, direction, to, from, bytes); });
  });
}

void Plugin::Synchronize(int device) {
  Do(device, "in its queued work", [&] {
    if (!table.synchronize) return OwStatus(OW_OK);
    return WithoutGil([&] { return table.synchronize(device, nullptr); });
  });
}

OwDeviceInfo Plugin::Describe(int device) {
  OwDeviceInfo info{};
  info.size = sizeof info;
  Do(device, "to describe itself",
     [&] { return table.describe ? table.describe(device, &info) : OW_OK; });
  info.name[sizeof info.name - 1] = 0;
  info.targets[sizeof info.targets - 1] = 0;
  return info;
}

std::string Plugin::Launch(int device, void* stream, const OwProgram& program) {
  if (!table.launch) return "the plugin '" + name_ + "' runs no recorded programs";
  if (program.version > std::max(table.program_version, 1u)) {
    return "a step uses version " + std::to_string(program.version) +
           " of recorded programs, and the plugin '" + name_ +
           "' runs only an earlier one. Upgrade the plugin.";
  }
  static thread_local std::string key;
  DescribeStructure(device, program, key);
  std::unique_lock lock(mutex_);
  auto known = programs_.find(key);
  if (known == programs_.end()) {
    void* made = nullptr;
    if (table.compile(device, &program, &made) != OW_OK) return Error();
    known = programs_.emplace(key, made).first;
  }
  void* const compiled = known->second;
  lock.unlock();
  return table.launch(device, stream, compiled, &program) == OW_OK ? "" : Error();
}

}  // namespace opwright
