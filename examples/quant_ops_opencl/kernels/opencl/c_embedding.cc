// Only for float32. The other dtypes, and the gradient, fall back to the CPU.
#include <opwright/kernel.h>
#include <opwright_opencl.h>

OW_OPENCL_CODE(embedding);

template <class T, class I>
void Embedding(ow::Context& ctx, ow::In<T> weight, ow::In<I> x, int64_t start_index, int64_t,
               ow::Out<T> out) {
  ow::opencl::launch(ctx, ow_cl_embedding, sizeof(I) == 4 ? "embedding_int" : "embedding_long",
                     out.size(), 0, weight, x, start_index, weight.shape(0), weight.shape(1), out);
}

OW_KERNEL(c_embedding, Embedding, float);
