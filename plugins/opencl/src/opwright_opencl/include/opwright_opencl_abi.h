/* What lies between a hand-written kernel's library and the OpenCL plugin. It only grows. */
#ifndef OPWRIGHT_OPENCL_ABI_H_
#define OPWRIGHT_OPENCL_ABI_H_

#include <stdint.h>

/* A .cl file. */
typedef struct {
  const char* name;
  const unsigned char* data;
  uint64_t size;
  int32_t is_spir; /* otherwise it is text */
} OwClCode;

/* A number's bytes, or a device address. That becomes two parameters: a buffer, and a long that
 * says how many items of `size` bytes into it the address is. */
typedef struct {
  const void* data;
  uint32_t size;
  uint32_t is_address;
} OwClArgument;

typedef struct OwClStream OwClStream;
struct OwClStream {
  uint32_t size;
  int32_t device;
  void* queue; /* a cl_command_queue */
  /* Returns NULL, or why it failed. A `group` of 0 leaves that size to the driver. */
  const char* (*launch)(OwClStream* stream, const OwClCode* code, const char* kernel,
                        uint64_t items, uint64_t group, const OwClArgument* arguments,
                        int32_t count);
};

#endif /* OPWRIGHT_OPENCL_ABI_H_ */
