#include <opwright/kernel.h>

int64_t Hundreds();  // from a.cc

template <class T>
__attribute__((noinline)) T Units() {
  return 2;
}

void Second(ow::Context&, int64_t& value) { value = Hundreds() + Units<int64_t>(); }

#define REGISTER(op, function) OW_KERNEL(op, function)
REGISTER(second_name, Second);

#if 0
OW_KERNEL(not_declared, Second);
#endif
