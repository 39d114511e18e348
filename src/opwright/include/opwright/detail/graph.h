/* How a framework's graph executor runs an op without Python. Kernels do not use this file.
 *
 * A wheel may hold a Paddle shim that was compiled against it, so these structs only grow. */
#ifndef OPWRIGHT_DETAIL_GRAPH_H_
#define OPWRIGHT_DETAIL_GRAPH_H_

#include <opwright/abi.h>

#define OW_GRAPH_VERSION 1

/* One place in a graph that calls an op, with its attributes. It lives as long as the process. */
typedef struct {
  uint32_t size;
  int32_t output_count;
  const OwTensor* outputs; /* their dtypes and shapes, with -1 for a size that is still open */
  const int32_t* aliases;  /* for each output, the input that it is written over, or -1 */
  /* Not NULL where no op runs. The output is then the first input, unless the site is `derived`:
   * then tensors of the outputs' shapes are followed by gradients. If those are all zero then so
   * are the outputs, and otherwise this message is the error. */
  const char* refusal;
  int32_t derived;
} OwSite;

typedef struct OwGraphCall OwGraphCall;
struct OwGraphCall {
  uint32_t size;
  int32_t input_count;
  const OwTensor* inputs; /* null strides mean contiguous */
  OwDevice device;        /* for an op that has no input on a device */
  /* Memory for an output, or for a temporary if `output` is -1. NULL after calling `fail`. */
  void* (*allocate)(OwGraphCall* call, int32_t output, const OwTensor* wanted);
  void* (*stream)(OwGraphCall* call, OwDevice device);
  void (*fail)(OwGraphCall* call, const char* message);
};

/* Any thread may call these. They take the GIL only the first time, and to word an error. */
typedef struct {
  uint32_t version;
  uint32_t size;
  /* The site that `key` describes, or its gradient of that order. NULL after calling `fail`. */
  const OwSite* (*find)(OwGraphCall* call, const char* key, size_t key_size, int32_t order);
  void (*run)(OwGraphCall* call, const OwSite* site);
} OwGraphApi;

#endif /* OPWRIGHT_DETAIL_GRAPH_H_ */
