// a.cc, b.cc and ../second/a.cc reuse C++ names with different meanings.
#include <opwright/kernel.h>

int64_t Hundreds() { return 100; }

template <class T>
__attribute__((noinline)) T Units() {
  return 1;
}

void First(ow::Context&, int64_t& value) { value = Hundreds() + Units<int64_t>(); }
OW_KERNEL(first_name, First);
