#include <opwright/kernel.h>

#include "cpu/pattern.h"

template <class T>
void AddScaled(int64_t n, T scale, const T* __restrict from, T* __restrict to) {
  for (int64_t j = 0; j < n; ++j) to[j] += scale * from[j];
}

template <class T, class I>
void CsrMatmul(ow::Context& ctx, ow::CsrIn<T, I> a, ow::In<T> b, ow::Out<T> out) {
  const int64_t n = b.shape(1);
  ForEachRow(ctx, a, n, [&](int64_t row) {
    T* const to = out.data() + row * n;
    std::fill_n(to, n, T(0));
    for (I at = a.crows()[row]; at < a.crows()[row + 1]; ++at)
      AddScaled(n, a.values()[at], b.data() + a.cols()[at] * n, to);
  });
}

template <class T, class I>
void CsrMatmulGrad(ow::Context& ctx, ow::CsrIn<T, I> a, ow::In<T> b, ow::In<T> out_grad,
                   ow::CsrOut<T, I> a_grad, ow::Out<T> b_grad) {
  const int64_t n = b.shape(1);
  CopyPattern(a, a_grad);
  ForEachRow(ctx, a, n, [&](int64_t row) {
    for (I at = a.crows()[row]; at < a.crows()[row + 1]; ++at) {
      const T *const flowing = out_grad.data() + row * n, *const other =
                                                              b.data() + a.cols()[at] * n;
      T sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t j = 0; j < n; ++j) sum += flowing[j] * other[j];
      a_grad.values()[at] = sum;
    }
  });
  // Several rows of `a` add to one row of b_grad, so threads take columns instead.
  std::fill_n(b_grad.data(), b_grad.size(), T(0));
  ctx.parallel_for(n, 64 + 16384 / (a.nnz() + 1), [&](int64_t begin, int64_t end) {
    for (int64_t row = 0; row < a.shape(0); ++row) {
      for (I at = a.crows()[row]; at < a.crows()[row + 1]; ++at) {
        AddScaled(end - begin, a.values()[at], out_grad.data() + row * n + begin,
                  b_grad.data() + a.cols()[at] * n + begin);
      }
    }
  });
}

OW_KERNEL(csr_matmul, CsrMatmul);
OW_KERNEL(csr_matmul_grad, CsrMatmulGrad);
