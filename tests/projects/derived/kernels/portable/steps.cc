#include <opwright/portable.h>

using ow::Context, ow::In, ow::Out;

template <class T>
void Lookup(Context& ctx, In<T> table, In<int64_t> ids, Out<T> out) {
  ow::gather(ctx, out, ow::unsqueeze(table, 0), 1, ow::unsqueeze(ids, -1));
}
OW_KERNEL(lookup, Lookup);

template <class T>
void Pick(Context& ctx, In<T> x, In<int64_t> places, Out<T> out) {
  ow::gather(ctx, ow::transpose(out, 1, 2), ow::transpose(x, 1, 2), 1, ow::transpose(places, 1, 2));
}
OW_KERNEL(pick, Pick);

struct Square {
  template <class X>
  OW_FN auto operator()(X x) const {
    return x * x;
  }
};

template <class T>
void Bins(Context& ctx, In<T> start, In<T> x, In<int64_t> ids, Out<T> out) {
  ow::copy(ctx, out, start);
  ow::scatter_add(ctx, out, x, 0, ow::unsqueeze(ids, 1));
  ow::map(ctx, Square{}, out, out);
}
OW_KERNEL(bins, Bins);

template <class T>
void Best(Context& ctx, In<T> x, int64_t, Out<T> values, Out<int64_t> indices) {
  ow::top_k(ctx, values, indices, x);
}
OW_KERNEL(best, Best);

template <class T>
void Running(Context& ctx, In<T> x, int64_t axis, Out<T> out) {
  const auto squares = ow::temporary_like<T>(ctx, x);
  ow::map(ctx, Square{}, squares, x);
  ow::cumsum(ctx, squares, squares, axis);
  ow::map(ctx, Square{}, out, squares);
}
OW_KERNEL(running, Running);

struct Neighbours {
  template <class X>
  OW_FN auto operator()(X left, X middle, X right, X first) const {
    return left * right - middle * first;
  }
};

// Its views overlap, and it writes its result transposed.
template <class T>
void Stencil(Context& ctx, In<T> x, Out<T> out) {
  const int64_t n = out.shape(0);
  ow::map(ctx, Neighbours{}, ow::transpose(out, 0, 1), ow::narrow(x, 1, 0, n),
          ow::narrow(x, 1, 1, n), ow::narrow(x, 1, 2, n), ow::narrow(x, 1, 0, 1));
}
OW_KERNEL(stencil, Stencil);

template <class T>
void Join(Context& ctx, ow::List<In<T>> xs, Out<T> out) {
  int64_t row = 0;
  for (const In<T> x : xs) {
    ow::map(ctx, Square{}, ow::narrow(out, 0, row, x.shape(0)), x);
    row += x.shape(0);
  }
}
OW_KERNEL(join, Join);

// The sum of each row's first elements.
template <class T>
void Total(Context& ctx, In<T> x, In<int64_t> count, Out<T> out) {
  const int64_t taken = count[0] < 0 ? 0 : count[0] < x.shape(1) ? count[0] : x.shape(1);
  ow::sum_to(ctx, ow::same, ow::unsqueeze(out, 1), ow::narrow(x, 1, 0, taken));
}
OW_KERNEL(total, Total);

template <class T>
void Overwrite(Context& ctx, ow::Mut<T> cache, In<T> x, In<int64_t> slots, Out<T> old) {
  const auto places = ow::skip_negative(ow::unsqueeze(slots, 1));
  ow::gather(ctx, old, cache, 0, places);
  ow::scatter(ctx, cache, x, 0, places);
}
OW_KERNEL(overwrite, Overwrite);
