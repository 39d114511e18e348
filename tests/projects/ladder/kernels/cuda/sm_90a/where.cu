#define FOLDER "cuda/sm_90a"
#include "where.h"

OW_KERNEL(where, Where, float);

// This compiles for sm_90a and nothing else.
__global__ void Fence() { asm volatile("wgmma.fence.sync.aligned;"); }
