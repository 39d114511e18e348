#include <opwright/kernel.h>

#include <algorithm>
#include <optional>

using ow::Context, std::optional;
using In = ow::In<double>;
using Out = ow::Out<double>;
using Shape = ow::List<int64_t>;

// Calls fn(element, head, column) over a tensor of the shape [..., h, d].
template <class Fn>
static void EachOfHeads(In x, Fn fn) {
  const int64_t heads = x.shape(-2);
  const int64_t width = x.shape(-1);
  for (int64_t i = 0; i < x.size(); ++i) fn(i, i / width % heads, i % width);
}

static void Zero(Out out) { std::fill_n(out.data(), out.size(), 0.0); }

void Heads(Context&, In x, In gain, optional<In> bias, Out out) {
  EachOfHeads(x, [&](int64_t i, int64_t h, int64_t j) {
    out[i] = gain[h] * x[i] * x[i] + (bias ? (*bias)[j] : 0);
  });
}
OW_KERNEL(heads, Heads);

void HeadsGrad(Context&, In x, In gain, optional<Shape>, In g, Out x_grad, Out gain_grad,
               optional<Out> bias_grad) {
  Zero(gain_grad);
  if (bias_grad) Zero(*bias_grad);
  EachOfHeads(x, [&](int64_t i, int64_t h, int64_t j) {
    x_grad[i] = 2 * gain[h] * x[i] * g[i];
    gain_grad[h] += x[i] * x[i] * g[i];
    if (bias_grad) (*bias_grad)[j] += g[i];
  });
}
OW_KERNEL(heads_grad, HeadsGrad);

void HeadsGrad2(Context&, In x, In gain, In g, In u, In v, optional<In> w, Out x_grad,
                Out gain_grad, Out g_grad) {
  Zero(gain_grad);
  EachOfHeads(x, [&](int64_t i, int64_t h, int64_t j) {
    x_grad[i] = 2 * g[i] * (gain[h] * u[i] + x[i] * v[h]);
    gain_grad[h] += 2 * x[i] * g[i] * u[i];
    g_grad[i] = x[i] * (2 * gain[h] * u[i] + x[i] * v[h]) + (w ? (*w)[j] : 0);
  });
}
OW_KERNEL(heads_grad2, HeadsGrad2);

void HeadsJvp(Context&, In x, In gain, In u, In v, optional<In> w, Out out) {
  EachOfHeads(x, [&](int64_t i, int64_t h, int64_t j) {
    out[i] = x[i] * (2 * gain[h] * u[i] + x[i] * v[h]) + (w ? (*w)[j] : 0);
  });
}
OW_KERNEL(heads_jvp, HeadsJvp);

void RowSums(Context&, In x, double factor, Out out) {
  Zero(out);
  for (int64_t i = 0; i < x.size(); ++i) out[i / x.shape(1)] += factor * x[i];
}
OW_KERNEL(row_sums, RowSums);

void RowSumsGrad(Context&, In g, Shape shape, double factor, Out x_grad) {
  OW_CHECK(shape[0] == g.size(), "x_shape is not that of this part");
  for (int64_t i = 0; i < x_grad.size(); ++i) x_grad[i] = factor * g[i / shape[1]];
}
OW_KERNEL(row_sums_grad, RowSumsGrad);

static void Average(In x, Out out) {
  Zero(out);
  for (int64_t i = 0; i < x.size(); ++i) out[0] += x[i] / double(x.size());
}

void Mean(Context&, In x, Out out) { Average(x, out); }
OW_KERNEL(mean, Mean);

void MeanGrad(Context&, In x, In g, Out x_grad) {
  for (int64_t i = 0; i < x.size(); ++i) x_grad[i] = g[0] / double(x.size());
}
OW_KERNEL(mean_grad, MeanGrad);

void AddTo(Context&, ow::Mut<double> total, ow::List<In> terms, int64_t) {
  for (In term : terms) {
    for (int64_t i = 0; i < total.size(); ++i) total[i] += term[i];
  }
}
OW_KERNEL(add_to, AddTo);

void RunningSum(Context&, In x, Out out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = x[i] + (i ? out[i - 1] : 0);
}
OW_KERNEL(running_sum, RunningSum);

void Shift(Context&, In x, In offset, Out out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = x[i] + offset[0];
}
OW_KERNEL(shift, Shift);

void ShiftGrad(Context&, In g, Out offset_grad) { Average(g, offset_grad); }
OW_KERNEL(shift_grad, ShiftGrad);

void SwapPairs(Context&, In x, Out out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = (i ^ 1) < x.size() ? x[i ^ 1] : 0;
}
OW_KERNEL(swap_pairs, SwapPairs);
OW_KERNEL(swap_pairs_grad, SwapPairs);

void Reverse(Context&, In x, Out out) {
  std::reverse_copy(x.data(), x.data() + x.size(), out.data());
}
OW_KERNEL(reverse, Reverse);
OW_KERNEL(reverse_grad, Reverse);
