#include <opwright/kernel.h>

void Scale(ow::Context&, ow::In<float> x, double alpha, ow::Out<float> out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = float(alpha) * x[i];
}

OW_KERNEL(scale, Scale);
