#pragma once

#include <opwright/kernel.h>

#include <algorithm>

// Gives `out` the entries of `model`, and leaves its values to be written.
template <class T, class I>
void CopyPattern(const ow::CsrIn<T, I>& model, ow::CsrOut<T, I>& out) {
  out.allocate(model.nnz());
  std::copy_n(model.crows().data(), model.crows().size(), out.crows().data());
  std::copy_n(model.cols().data(), model.nnz(), out.cols().data());
}

// Calls fn(row) for each row of x, on several threads if there is enough work to repay that.
template <class T, class I, class Fn>
void ForEachRow(ow::Context& ctx, const ow::CsrIn<T, I>& x, int64_t work_per_entry, Fn fn) {
  const int64_t rows = x.shape(0), work_per_row = 1 + x.nnz() / (rows + 1) * work_per_entry;
  ctx.parallel_for(rows, 1 + 16384 / work_per_row, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) fn(row);
  });
}
