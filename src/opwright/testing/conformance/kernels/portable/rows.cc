#include <opwright/portable.h>

using ow::Context, ow::In, ow::Mut, ow::Out;

struct Row {
  template <class X, class S, class I>
  OW_FN auto operator()(X x, X weight, S shift, I column) const {
    const auto raised = ow::exp(x - ow::amax(x));
    return ow::results(raised / ow::sum(raised) * weight, ow::mean(x + shift), ow::amin(x),
                       ow::sum(ow::where(x > 0, column, 0)));
  }
};

template <class T>
void Statistics(Context& ctx, In<T> x, In<T> weight, In<T> shift, Out<T> softmax,
                Out<ow::Compute<T>> mean, Out<T> least, Out<int64_t> positives) {
  ow::rows(ctx, Row{}, ow::outs(softmax, mean, least, positives), x, weight, ow::per_row(shift),
           ow::index(-1));
}
OW_KERNEL(statistics, Statistics);

struct Counted {
  template <class X>
  OW_FN auto operator()(X x) const {
    return ow::results(ow::amax(x > 0), ow::amin(x > 0), ow::length(x));
  }
};

void Flags(Context& ctx, In<int8_t> x, Out<bool> any, Out<bool> all, Out<int64_t> length,
           Out<int8_t> most) {
  ow::rows(ctx, Counted{}, ow::outs(any, all, length), x);
  ow::max_to(ctx, ow::same, most, x);
}

OW_KERNEL(flags, Flags);

struct Swapped {
  template <class A>
  OW_FN auto operator()(A a, A b) const {
    return ow::results(b - ow::amax(a), a);
  }
};

void Swap(Context& ctx, Mut<float> a, Mut<float> b) {
  ow::rows(ctx, Swapped{}, ow::outs(a, b), a, b);
}
OW_KERNEL(swap, Swap);

template <class T>
void Reduce(Context& ctx, In<T> x, ow::List<int64_t> axes, Out<T> total, Out<T> most,
            Out<T> least) {
  ow::sum_to(ctx, ow::same, ow::unsqueeze(total, axes), x);
  ow::max_to(ctx, ow::same, ow::unsqueeze(most, axes), x);
  ow::min_to(ctx, ow::same, least, x);
}
OW_KERNEL(reduce, Reduce);

template <class T, class I>
void Take(Context& ctx, In<T> x, In<I> indices, int64_t axis, Out<T> out) {
  ow::gather(ctx, out, x, axis, indices);
}
OW_KERNEL(take, Take);

template <class T, class I>
void Put(Context& ctx, Mut<T> out, In<T> source, In<I> indices, int64_t axis) {
  ow::scatter_add(ctx, out, source, axis, indices);
}
OW_KERNEL(put, Put);

template <class T>
void Cumsum(Context& ctx, In<T> x, int64_t axis, Out<T> out) {
  ow::cumsum(ctx, out, x, axis);
}
OW_KERNEL(cumsum, Cumsum);

template <class T>
void TopK(Context& ctx, In<T> x, int64_t, bool largest, Out<T> values, Out<int64_t> indices) {
  ow::top_k(ctx, values, indices, x, largest);
}
OW_KERNEL(top_k, TopK);
