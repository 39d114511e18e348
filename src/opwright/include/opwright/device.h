/* What a device plugin implements. docs/devices.md is the manual.
 *
 * The table only grows, at its end. An entry that an older plugin lacks counts as NULL. A plugin
 * with a newer `abi_version` than the runtime's is listed with that reason, and never called. */
#ifndef OPWRIGHT_DEVICE_H_
#define OPWRIGHT_DEVICE_H_

#include <opwright/abi.h>
#include <opwright/program.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OW_DEVICE_ABI_VERSION 1

typedef int32_t OwStatus;
enum { OW_OK = 0, OW_FAILED = 1, OW_OUT_OF_MEMORY = 2 };

enum { OW_TO_DEVICE, OW_TO_HOST, OW_WITHIN_DEVICE };

/* The runtime zeroes it and sets `size`. The plugin fills in what it knows. */
typedef struct {
  uint32_t size;
  uint32_t reserved;
  char name[256];
  char targets[256]; /* those that run here, best first, between commas. Empty: the default one */
  uint64_t memory;
  uint64_t memory_in_use; /* allocated and not released */
} OwDeviceInfo;

/* Any thread may call any entry, after `start`. No entry may throw, or call Python.
 *
 * Work on one stream runs in order. A NULL stream is the device's own, on which ops run. A device
 * address is never read by the host, but `address + bytes` must name the memory that far into it.
 */
typedef struct {
  uint32_t abi_version;
  uint32_t size;

  /* Required. */
  const char* (*error)(void);        /* why this thread's last call failed */
  OwStatus (*start)(int32_t* count); /* finds the devices. It is called once, on first use */
  OwStatus (*allocate)(int32_t device, uint64_t bytes, void** address); /* 64-byte aligned */
  /* Work that is queued on the device's own stream may still use the memory. */
  OwStatus (*release)(int32_t device, void* address);
  /* In the stream's order. When it returns, host memory has been read or written. */
  OwStatus (*copy)(int32_t device, void* stream, int32_t direction, void* to, const void* from,
                   uint64_t bytes);

  /* Optional. */
  OwStatus (*describe)(int32_t device, OwDeviceInfo* info);
  /* The device's own stream, which hand-written kernels get. It may point to anything they need. */
  void* (*own_stream)(int32_t device);
  /* Waits for a stream, and reports what failed on it. Without it, all work must be synchronous. */
  OwStatus (*synchronize)(int32_t device, void* stream);

  /* Optional, both or neither. */
  OwStatus (*create_stream)(int32_t device, void** stream);
  OwStatus (*destroy_stream)(int32_t device, void* stream);

  /* Optional, all or none. An event is done when the work queued before it is. */
  OwStatus (*record_event)(int32_t device, void* stream, void** event);
  OwStatus (*stream_wait_event)(int32_t device, void* stream, void* event);
  OwStatus (*synchronize_event)(int32_t device, void* event);
  OwStatus (*destroy_event)(int32_t device, void* event);

  /* Optional, both or neither. With them the device runs portable kernels. `compile` is called once
   * for each structure of program, and what it makes is kept for good. Neither may keep `program`.
   */
  OwStatus (*compile)(int32_t device, const OwProgram* program, void** compiled);
  OwStatus (*launch)(int32_t device, void* stream, void* compiled, const OwProgram* program);
  /* The OW_PROGRAM_VERSION that `compile` has all of. 0 stands for 1. */
  uint32_t program_version;
} OwPlugin;

/* A plugin's library exports this. It is never unloaded. */
__attribute__((visibility("default"))) const OwPlugin* opwright_plugin(void);

#ifdef __cplusplus
}

static_assert(offsetof(OwPlugin, error) == 8 && offsetof(OwPlugin, launch) == 128);
static_assert(offsetof(OwDeviceInfo, memory_in_use) == 528);
#endif

#endif /* OPWRIGHT_DEVICE_H_ */
