// Launches the kernels of a project's own .cl files.
#pragma once

#include <opwright_opencl_abi.h>

namespace opencl {

// OwClStream::launch.
const char* LaunchByHand(OwClStream* stream, const OwClCode* code, const char* kernel,
                         uint64_t items, uint64_t group, const OwClArgument* arguments,
                         int32_t count);

}  // namespace opencl
