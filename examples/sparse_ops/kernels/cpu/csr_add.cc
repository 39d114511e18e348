#include <opwright/kernel.h>

#include "cpu/pattern.h"

// Calls fn(column, in_x, in_y) for each column of a row that either has. A missing entry is null.
template <class T, class I, class Fn>
void Merge(const ow::CsrIn<T, I>& x, const ow::CsrIn<T, I>& y, int64_t row, Fn fn) {
  const I x_end = x.crows()[row + 1], y_end = y.crows()[row + 1];
  for (I i = x.crows()[row], j = y.crows()[row]; i < x_end || j < y_end;) {
    const bool from_x = j == y_end || (i < x_end && x.cols()[i] <= y.cols()[j]);
    const bool from_y = i == x_end || (j < y_end && y.cols()[j] <= x.cols()[i]);
    fn(from_x ? x.cols()[i] : y.cols()[j], from_x ? &x.values()[i] : nullptr,
       from_y ? &y.values()[j] : nullptr);
    i += from_x, j += from_y;
  }
}

template <class T, class I>
void CsrAdd(ow::Context& ctx, ow::CsrIn<T, I> x, ow::CsrIn<T, I> y, ow::CsrOut<T, I> out) {
  const int64_t rows = x.shape(0);
  int64_t* const starts = ctx.scratch<int64_t>(rows + 1);
  ForEachRow(ctx, x, 2, [&](int64_t row) {
    int64_t count = 0;
    Merge(x, y, row, [&](I, const T*, const T*) { ++count; });
    starts[row + 1] = count;
  });
  starts[0] = 0;
  for (int64_t row = 0; row < rows; ++row) starts[row + 1] += starts[row];
  out.allocate(starts[rows]);
  std::copy_n(starts, rows + 1, out.crows().data());
  ForEachRow(ctx, x, 2, [&](int64_t row) {
    int64_t at = starts[row];
    Merge(x, y, row, [&](I column, const T* a, const T* b) {
      out.cols()[at] = column;
      out.values()[at++] = (a ? *a : 0) + (b ? *b : 0);
    });
  });
}

// Each gradient is out_grad on that argument's pattern.
template <class T, class I>
void Restrict(ow::Context& ctx, const ow::CsrIn<T, I>& x, const ow::CsrIn<T, I>& out_grad,
              ow::CsrOut<T, I>& x_grad) {
  CopyPattern(x, x_grad);
  ForEachRow(ctx, x, 2, [&](int64_t row) {
    Merge(x, out_grad, row, [&](I, const T* entry, const T* gradient) {
      if (entry) x_grad.values()[entry - x.values().data()] = gradient ? *gradient : 0;
    });
  });
}

template <class T, class I>
void CsrAddGrad(ow::Context& ctx, ow::CsrIn<T, I> x, ow::CsrIn<T, I> y, ow::CsrIn<T, I> out_grad,
                ow::CsrOut<T, I> x_grad, ow::CsrOut<T, I> y_grad) {
  Restrict(ctx, x, out_grad, x_grad);
  Restrict(ctx, y, out_grad, y_grad);
}

OW_KERNEL(csr_add, CsrAdd);
OW_KERNEL(csr_add_grad, CsrAddGrad);
