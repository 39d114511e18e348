#include "elements.h"

#define EMBEDDING(I)                                                                         \
  __kernel void embedding_##I(TENSOR(float, weight), TENSOR(I, x), long start, long rows,    \
                              long width, TENSOR(float, out)) {                              \
    const long i = get_global_id(0), id = START(x)[i / width];                               \
    const ulong row = (ulong)id - (ulong)start;                                              \
    START(out)[i] = id >= start && row < rows ? START(weight)[row * width + i % width] : 0;  \
  }

EMBEDDING(int)
EMBEDDING(long)
