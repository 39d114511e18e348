#include <opwright/kernel.h>

int64_t Hundreds() { return 200; }

template <class T>
__attribute__((noinline)) T Units() {
  return 3;
}

void First(ow::Context&, int64_t& value) { value = Hundreds() + Units<int64_t>(); }
OW_KERNEL(third_name, First);
