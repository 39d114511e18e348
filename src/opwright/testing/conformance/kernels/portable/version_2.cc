// What version 2 of recorded programs has added, but for the functions in `maths`.
#include <opwright/portable.h>

using ow::Context, ow::In, ow::Mut, ow::Out;

template <class Bits, class Real>
struct OfThree {
  template <class X>
  OW_FN auto operator()(X a, X b, X c) const {
    const auto bits = ow::bit_cast<Bits>(a);
    return ow::results(ow::fma(a, b, c), ow::pow(a, b), bits, ow::bit_cast<Real>(bits ^ 1));
  }
};

template <class T, class I>
void Exact(Context& ctx, In<T> a, In<T> b, In<T> c, Out<T> fused, Out<T> power, Out<I> bits,
           Out<T> neighbour) {
  ow::map(ctx, OfThree<I, T>{}, ow::outs(fused, power, bits, neighbour), a, b, c);
}
OW_KERNEL(exact, Exact);

struct Searched {
  template <class X>
  OW_FN auto operator()(X x) const {
    return ow::results(ow::argmax(x), ow::argmin(x), ow::argmax(x > 0));
  }
};

template <class T>
void Search(Context& ctx, In<T> x, Out<int64_t> most, Out<int64_t> least, Out<int64_t> positive) {
  ow::rows(ctx, Searched{}, ow::outs(most, least, positive), x);
}
OW_KERNEL(search, Search);

struct Positive {
  template <class X>
  OW_FN auto operator()(X x) const {
    ow::require(x > 0, "each element must be positive");
    return x;
  }
};

struct Share {
  template <class X>
  OW_FN auto operator()(X x) const {
    const auto total = ow::sum(Positive{}(x));
    ow::require(total > 0.5, "a row must sum to over a half");
    return x / total;
  }
};

void Required(Context& ctx, In<float> x, std::string_view step, Out<float> out) {
  if (step == "rows") return ow::rows(ctx, Share{}, out, x);
  if (step == "map") return ow::map(ctx, Positive{}, out, x);
  const auto total = ow::temporary<float>(ctx, {});
  ow::sum_to(ctx, Positive{}, total, x);
  ow::copy(ctx, out, total);
}
OW_KERNEL(required, Required);

template <class T, class I>
void Padded(Context& ctx, Mut<T> assigned, Mut<T> added, In<float> source, In<I> indices,
            int64_t axis, Out<T> taken) {
  ow::gather(ctx, taken, assigned, axis, ow::skip_negative(indices));
  ow::scatter(ctx, assigned, source, axis, ow::skip_negative(indices));
  ow::scatter_add(ctx, added, source, axis, ow::skip_negative(indices));
}
OW_KERNEL(padded, Padded);

template <class T, class I>
void Assign(Context& ctx, Mut<T> out, In<T> source, In<I> indices, int64_t axis) {
  ow::scatter(ctx, out, source, axis, indices);
}
OW_KERNEL(assign, Assign);
