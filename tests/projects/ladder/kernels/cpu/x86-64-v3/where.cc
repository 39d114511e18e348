#define FOLDER "cpu/x86-64-v3"
#include "where.h"

OW_KERNEL(where, Where, float);
