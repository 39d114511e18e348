// Compiles and launches recorded programs.
#pragma once

#include "device.h"
#include "expressions.h"

namespace opencl {

class Recorded {
 public:
  explicit Recorded(const OwProgram& program) : structure_(program) {}

  void Launch(Device& device, Handle queue, const OwProgram& program);

 private:
  // Each variant is built when it is first needed.
  Handle KernelFor(const Device& device, int axes, bool contiguous);

  const Structure structure_;
  Handle kernels_[2][2] = {};
};

}  // namespace opencl
