#pragma once

#include <opwright/abi.h>

namespace opwright {

// Makes a device current on this thread, and restores the previous one. Construct it with the GIL.
//
// It works through the CUDA driver, because every op library and framework has its own CUDA runtime
// and they all follow the driver's current context.
class DeviceGuard {
 public:
  explicit DeviceGuard(OwDevice device) {
    if (device.type == OW_DEVICE_CUDA) Enter(device.id);
  }
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (previous_) Leave();
  }

 private:
  void Enter(int ordinal);
  void Leave();

  void* previous_ = nullptr;
};

}  // namespace opwright
