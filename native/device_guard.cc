#include "device_guard.h"

#include <dlfcn.h>

#include <map>

#include "python.h"

namespace opwright {
namespace {

struct Driver {
  template <class Function>
  Function* Find(const char* name) {
    return library ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  }

  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  int (*get_current)(void**) = Find<int(void**)>("cuCtxGetCurrent");
  int (*set_current)(void*) = Find<int(void*)>("cuCtxSetCurrent");
  int (*current_device)(int*) = Find<int(int*)>("cuCtxGetDevice");
  int (*get_device)(int*, int) = Find<int(int*, int)>("cuDeviceGet");
  int (*retain_primary)(void**, int) = Find<int(void**, int)>("cuDevicePrimaryCtxRetain");
  std::map<int, void*> primary;  // retained for the life of the process
};

Driver& TheDriver() {
  static Driver& driver = *new Driver;
  return driver;
}

}  // namespace

void DeviceGuard::Enter(int ordinal) {
  Driver& driver = TheDriver();
  // A library that only describes devices has no contexts, and no launch can succeed on it.
  if (!driver.get_current || !driver.set_current || !driver.current_device || !driver.get_device ||
      !driver.retain_primary)
    return;
  const auto check = [&](int error) {
    if (error)
      Raise(errors.unavailable, "cuda:%d cannot be made current: the driver returned error %d",
            ordinal, error);
  };
  void* current = nullptr;
  int wanted, actual = -1;
  check(driver.get_device(&wanted, ordinal));
  check(driver.get_current(&current));
  if (current) check(driver.current_device(&actual));
  if (actual == wanted) return;
  void*& primary = driver.primary[wanted];
  if (!primary) check(driver.retain_primary(&primary, wanted));
  check(driver.set_current(primary));
  previous_ = current ? current : this;
}

// A thread that had no context is left with none, so that it still defaults to device 0.
void DeviceGuard::Leave() { TheDriver().set_current(previous_ == this ? nullptr : previous_); }

}  // namespace opwright
