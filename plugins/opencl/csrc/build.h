// Builds OpenCL programs, through a cache on disk.
#pragma once

#include <string_view>

#include "device.h"

namespace opencl {

// A failure's message has `name`, and the compiler's log.
Handle Build(const Device& device, std::string_view name, std::string_view code, bool is_spir);

}  // namespace opencl
