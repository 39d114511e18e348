#pragma once

#include <cstdint>
#include <cstdlib>

// AddressSanitizer defines it, if it is loaded.
extern "C" __attribute__((weak, visibility("default"))) void __asan_poison_memory_region(
    const volatile void*, size_t);

namespace opwright {

// A kernel's scratch memory on the CPU, for std::free. Null if there is no room.
inline void* HostScratch(uint64_t bytes) {
  if (bytes > INT64_MAX) return nullptr;
  const size_t padded = bytes / 64 * 64 + 64;
  char* const memory = static_cast<char*>(std::aligned_alloc(64, padded));
  if (memory && __asan_poison_memory_region)
    __asan_poison_memory_region(memory + bytes, padded - bytes);
  return memory;
}

}  // namespace opwright
