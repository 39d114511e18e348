#include <opwright/kernel.h>

void Newer(ow::Context&, ow::In<float>) {}
OW_KERNEL(newer, Newer);
