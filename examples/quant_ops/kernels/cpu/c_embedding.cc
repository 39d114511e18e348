#include <opwright/kernel.h>

#include <algorithm>

// The row of this shard that an id names, or -1.
static int64_t RowOf(int64_t id, int64_t start, int64_t rows) {
  const uint64_t row = uint64_t(id) - uint64_t(start);
  return id >= start && row < uint64_t(rows) ? int64_t(row) : -1;
}

template <class T, class I>
void Embedding(ow::Context& ctx, ow::In<T> weight, ow::In<I> x, int64_t start_index, int64_t,
               ow::Out<T> out) {
  const int64_t width = weight.shape(1);
  ctx.parallel_for(x.size(), 32768 / (width + 1) + 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = RowOf(x[i], start_index, weight.shape(0));
      row < 0 ? std::fill_n(out.data() + i * width, width, T(0))
              : std::copy_n(weight.data() + row * width, width, out.data() + i * width);
    }
  });
}

template <class T, class I>
void EmbeddingGrad(ow::Context& ctx, ow::In<T> weight, ow::In<I> x, ow::In<T> out_grad,
                   int64_t start_index, ow::Out<T> weight_grad) {
  using F = ow::Compute<T>;
  const int64_t width = weight.shape(1);
  F* const sums = ctx.scratch<F>(weight.size());
  std::fill_n(sums, weight.size(), F(0));
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t row = RowOf(x[i], start_index, weight.shape(0));
    for (int64_t j = 0; j < width && row >= 0; ++j)
      sums[row * width + j] += F(out_grad[i * width + j]);
  }
  for (int64_t i = 0; i < weight.size(); ++i) weight_grad[i] = T(sums[i]);
}

OW_KERNEL(c_embedding, Embedding);
OW_KERNEL(c_embedding_grad, EmbeddingGrad);
