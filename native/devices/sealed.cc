#include "devices/sealed.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <unwind.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "devices/launch.h"
#include "devices/plugin.h"

namespace opwright {
namespace {

constexpr int kMostFrames = 32;

struct Allocation {
  size_t bytes;
  int users = 0;  // its pages can be read and written while there are any
};

struct Access {
  uintptr_t address;
  bool by_step;  // a step was given the host's memory. Otherwise host code used the device's
  uintptr_t frames[kMostFrames];  // return addresses, innermost first
  int frame_count;
};

// The fault handler takes the mutex too, so nothing that may fault is done while it is held.
std::mutex mutex;
std::map<uintptr_t, Allocation>& allocations = *new std::map<uintptr_t, Allocation>;
std::optional<Access> first_access;

struct sigaction previous_handler;
thread_local std::string failure;

// Adds to the users of the allocation that holds `address`. False if none holds it.
bool AddUsers(const void* address, int count) {
  const std::lock_guard lock(mutex);
  const auto next = allocations.upper_bound(uintptr_t(address));
  if (next == allocations.begin()) return false;
  auto& [start, allocation] = *std::prev(next);
  if (uintptr_t(address) >= start + allocation.bytes) return false;
  allocation.users += count;
  const int protection = allocation.users ? PROT_READ | PROT_WRITE : PROT_NONE;
  return mprotect(reinterpret_cast<void*>(start), allocation.bytes, protection) == 0;
}

// Opens allocations for as long as it lives.
class Unsealed {
 public:
  Unsealed() = default;
  Unsealed(const Unsealed&) = delete;
  ~Unsealed() {
    for (const void* address : addresses_) AddUsers(address, -1);
  }

  // False if the address is not the device's.
  bool Add(const void* address) {
    if (!AddUsers(address, 1)) return false;
    addresses_.push_back(address);
    return true;
  }

 private:
  std::vector<const void*> addresses_;
};

_Unwind_Reason_Code AddFrame(_Unwind_Context* context, void* state) {
  Access& access = *static_cast<Access*>(state);
  int interrupted = 0;
  const uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
  // Readers step back from each address to its call, and the faulting one is exact.
  access.frames[access.frame_count++] = interrupted ? address + 1 : address;
  return access.frame_count < kMostFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
}

void NoteAccess(const void* address, bool by_step) {
  Access access{uintptr_t(address), by_step, {}, 0};
  _Unwind_Backtrace(&AddFrame, &access);
  const std::lock_guard lock(mutex);
  if (!first_access) first_access = access;
}

void OnFault(int number, siginfo_t* info, void* context) {
  // The allocation stays open, so the instruction succeeds when it is tried again.
  if (info->si_code == SEGV_ACCERR && AddUsers(info->si_addr, 1))
    return NoteAccess(info->si_addr, false);
  if (previous_handler.sa_flags & SA_SIGINFO)
    return previous_handler.sa_sigaction(number, info, context);
  sigaction(number, &previous_handler, nullptr);
  raise(number);
}

OwStatus Start(int32_t* count) {
  Access unused{};
  _Unwind_Backtrace(&AddFrame, &unused);  // the first use of the unwinder may allocate
  struct sigaction action{};
  action.sa_sigaction = &OnFault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &previous_handler);
  *count = 1;
  return OW_OK;
}

OwStatus Allocate(int32_t, uint64_t bytes, void** address) {
  // It is mapped as writable first, since only then does the system refuse what it cannot hold.
  *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*address == MAP_FAILED) {
    failure = "there is no room for " + std::to_string(bytes) + " bytes";
    return OW_OUT_OF_MEMORY;
  }
  mprotect(*address, bytes, PROT_NONE);
  const std::lock_guard lock(mutex);
  allocations[uintptr_t(*address)] = Allocation{bytes};
  return OW_OK;
}

OwStatus Release(int32_t, void* address) {
  const std::lock_guard lock(mutex);
  munmap(address, allocations.extract(uintptr_t(address)).mapped().bytes);
  return OW_OK;
}

OwStatus Copy(int32_t, void*, int32_t direction, void* to, const void* from, uint64_t bytes) {
  Unsealed unsealed;
  if (direction != OW_TO_HOST) unsealed.Add(to);
  if (direction != OW_TO_DEVICE) unsealed.Add(from);
  memmove(to, from, bytes);
  return OW_OK;
}

OwStatus Describe(int32_t, OwDeviceInfo* info) {
  strcpy(info->targets, "portable");
  return OW_OK;
}

OwStatus Compile(int32_t, const OwProgram*, void**) { return OW_OK; }

OwStatus Launch(int32_t, void*, void*, const OwProgram* program) {
  const int64_t* const shape_end = program->shape + program->ndim;
  const bool reads_nothing = std::find(program->shape, shape_end, 0) != shape_end;
  Unsealed unsealed;
  for (int i = 0; i < program->operand_count; ++i) {
    const auto& operand = program->operands[i];
    if (operand.role == OW_ROLE_INDEX || unsealed.Add(operand.data)) continue;
    if (i < program->output_count || !reads_nothing) NoteAccess(operand.data, true);
  }
  failure = Interpret(*program);
  return failure.empty() ? OW_OK : OW_FAILED;
}

PyObject* StartSealedDevice(PyObject*, PyObject* args) {
  return Guarded([&] {
    const char* name;
    Check(PyArg_ParseTuple(args, "s", &name));
    OwPlugin table{};
    table.abi_version = OW_DEVICE_ABI_VERSION;
    table.size = sizeof table;
    table.error = [] { return failure.c_str(); };
    table.start = &Start;
    table.allocate = &Allocate;
    table.release = &Release;
    table.copy = &Copy;
    table.describe = &Describe;
    table.compile = &Compile;
    table.launch = &Launch;
    table.program_version = OW_PROGRAM_VERSION;
    const int32_t type = Plugin::Start(&table, name);
    return Ref::Own(Py_BuildValue("iK", type, &Plugin::Of({type, 0}).table));
  });
}

Ref FrameOf(uintptr_t address) {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(address), &info);
  const uint64_t offset = address - uintptr_t(info.dli_fbase);
  return Ref::Own(Py_BuildValue("yK", info.dli_fname ? info.dli_fname : "", offset));
}

PyObject* TakeHostAccess(PyObject*, PyObject*) {
  return Guarded([&] {
    std::unique_lock lock(mutex);
    const std::optional<Access> access = std::exchange(first_access, std::nullopt);
    lock.unlock();
    if (!access) return Ref::Borrow(Py_None);
    const Ref frames =
        Collect(access->frame_count, [&](int64_t i) { return FrameOf(access->frames[i]); });
    return Ref::Own(Py_BuildValue("KNO", uint64_t(access->address),
                                  PyBool_FromLong(access->by_step), frames.get()));
  });
}

PyMethodDef functions[] = {
    {"start_sealed_device", &StartSealedDevice, METH_VARARGS, nullptr},
    {"take_host_access", &TakeHostAccess, METH_NOARGS, nullptr},
    {},
};

}  // namespace

void AddSealedDevice(PyObject* module) { Check(PyModule_AddFunctions(module, functions) == 0); }

}  // namespace opwright
