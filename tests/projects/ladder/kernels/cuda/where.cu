#define FOLDER "cuda"
#include "where.h"

OW_KERNEL(where, Where);

template <class T>
__global__ void FillAll(ow::Mut<T> x) {
  OW_CHECK(x.shape(-1) == x.size(), "a message is allowed in device code: ", x.size());
  for (int64_t i = threadIdx.x; i < x.size(); i += blockDim.x)
    x[i] = ow::float16(float(OW_CUDA_ARCH));
}

void Fill(ow::Context& ctx, ow::Mut<float> x, int64_t threads) {
  OW_LOG(3, "filling");
  FillAll<<<1, unsigned(threads), 0, ctx.stream()>>>(x);
}
OW_KERNEL(fill, Fill);
