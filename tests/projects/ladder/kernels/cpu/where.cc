#define FOLDER "cpu"
#include "where.h"

OW_KERNEL(where, Where);

inline int64_t& Count() {
  static int64_t count = 0;
  return count;
}

void Calls(ow::Context&, int64_t& count) { count = ++Count(); }
OW_KERNEL(calls, Calls);
