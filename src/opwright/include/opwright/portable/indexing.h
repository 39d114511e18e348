// The steps that move, total and sort elements. portable.h includes this after a back end.
#ifndef OPWRIGHT_PORTABLE_INDEXING_H_
#define OPWRIGHT_PORTABLE_INDEXING_H_

#include <opwright/portable/steps.h>

namespace ow {
namespace detail {

template <class I>
constexpr void NeedIndices() {
  static_assert(std::is_same_v<const I, const int32_t> || std::is_same_v<const I, const int64_t>,
                "opwright: indices must be a tensor of int32 or int64");
}

// The indices of a gather or a scatter.
template <class I>
struct Indices {
  // They are the last operand. False if there is nothing to do.
  bool Finish(Planner& planner) const {
    NeedIndices<I>();
    planner.Add(tensor);
    const bool has_work = planner.Finish();
    if (skips_negative) planner.program.operands[2].role = OW_ROLE_SKIPPING;
    return has_work;
  }

  View<I> tensor;
  bool skips_negative;
};

}  // namespace detail

// For `gather` and the scatters: a negative index reads zero, or writes nothing.
template <class I>
detail::Indices<I> skip_negative(const View<I>& indices) {
  return {indices, true};
}

// The running totals along `axis`.
template <class T, class S>
void cumsum(Context& ctx, const View<T>& out, const View<S>& x, int64_t axis = -1) {
  static_assert(!std::is_const_v<T>, "opwright: cumsum's output must be writable");
  detail::Planner planner(OW_CUMSUM, 1);
  planner.Add(transpose(out, axis, -1));
  planner.Add(transpose(x, axis, -1));
  if (planner.Finish()) detail::Cumsum<T, S>(ctx, planner.program);
}

// The first k of each row in order, and their places in it, where k is the outputs' last size. With
// all of a row it sorts. NaN counts as the largest, and equal values keep their order.
template <class T, class I, class S>
void top_k(Context& ctx, const View<T>& values, const View<I>& indices, const View<S>& x,
           bool largest = true) {
  static_assert(std::is_same_v<T, std::remove_const_t<S>> && !std::is_const_v<I>,
                "opwright: top_k's outputs must be writable, and its values of its input's dtype");
  detail::NeedIndices<I>();
  detail::Planner planner(largest ? OW_LARGEST : OW_SMALLEST, 2);
  planner.Add(values);
  planner.Add(indices);
  planner.Add(x);
  if (planner.Finish()) detail::TopK<T, I>(ctx, planner.program);
}

// out[..., i, ...] = source[..., indices[..., i, ...], ...] along `axis`. The rest broadcasts.
template <class T, class S, class I>
void gather(Context& ctx, const View<T>& out, const View<S>& source, int64_t axis,
            const detail::Indices<I>& indices) {
  static_assert(std::is_same_v<T, std::remove_const_t<S>>,
                "opwright: gather's output must be writable, and of its source's dtype");
  detail::Planner planner(OW_GATHER, 1);
  planner.Add(out);
  planner.AddIndexed(source, axis);
  if (indices.Finish(planner)) detail::Gather<T, I>(ctx, planner.program);
}

// out[..., indices[..., i, ...], ...] = source[..., i, ...] along `axis`. Of several writes to one
// place, any one stays.
template <class T, class S, class I>
void scatter(Context& ctx, const View<T>& out, const View<S>& source, int64_t axis,
             const detail::Indices<I>& indices) {
  static_assert(!std::is_const_v<T>, "opwright: scatter's output must be writable");
  if constexpr (std::is_same_v<T, std::remove_const_t<S>>) {
    detail::Planner planner(OW_SCATTER, 1);
    planner.AddIndexed(out, axis);
    planner.Add(source);
    if (indices.Finish(planner)) detail::Scatter<T, I>(ctx, planner.program);
  } else {
    const Out<T> converted = temporary_like<T>(ctx, source);
    copy(ctx, converted, source);
    scatter(ctx, out, converted, axis, indices);
  }
}

namespace detail {

template <class T, class S, class I>
void AddAt(Context& ctx, const View<T>& out, const View<S>& source, int64_t axis,
           const Indices<I>& indices) {
  Planner planner(OW_SCATTER_ADD, 1);
  planner.AddIndexed(out, axis);
  planner.Add(source);
  if (indices.Finish(planner)) ScatterAdd<T, S, I>(ctx, planner.program);
}

// A plugin may be older than that step.
static inline bool HasScatter([[maybe_unused]] const Context& ctx) {
#ifdef OW_RECORD
  return ctx.call()->program_version >= 2;
#else
  return true;
#endif
}

template <class T>
Out<T> TemporaryFor(Context& ctx, Layout layout) {
  return Layout(layout.shape, size_t(layout.ndim)).As<Out<T>>(ctx.scratch<T>(layout.Size()));
}

struct Differs {
  template <class X>
  OW_FN auto operator()(X a, X b) const {
    return a != b;
  }
};

// Numbers the distinct indices along an axis, from 0, and gives each index its number.
template <class I>
Out<int64_t> SlotsOf(Context& ctx, const In<I>& indices, int64_t axis) {
  const In<I> rows = transpose(indices, axis, -1);
  const int64_t later = rows.shape(-1) - 1;
  const Out<I> sorted = temporary_like<I>(ctx, rows);
  const Out<int64_t> order = temporary_like<int64_t>(ctx, rows);
  const Out<int64_t> ranks = temporary_like<int64_t>(ctx, rows);
  const Out<int64_t> slots = temporary_like<int64_t>(ctx, rows);
  top_k(ctx, sorted, order, rows);
  copy(ctx, ranks, 0);
  map(ctx, Differs{}, narrow(ranks, -1, 1, later), narrow(sorted, -1, 1, later),
      narrow(sorted, -1, 0, later));
  cumsum(ctx, ranks, ranks);
  scatter(ctx, slots, ranks, -1, Indices<int64_t>{order, false});
  return transpose(slots, axis, -1);
}

// For a device whose atomic additions would round to T each time. The sums are kept in a wider
// copy: of all of `out`, or if that is much larger, of the elements that are written.
template <class Sum, class T, class S, class I>
void AddThroughCopy(Context& ctx, const View<T>& out, const View<S>& source, int64_t axis,
                    const Indices<I>& indices) {
  Layout keys(indices.tensor);
  Layout places(out);
  const int64_t from_end = places.Axis(axis) - places.ndim;
  const bool is_sparse = places.Scattered(from_end, Layout(source), keys) && HasScatter(ctx) &&
                         8 * places.Size() < out.size();
  if (!is_sparse) {
#ifdef OW_RECORD
    MarkAsReached<OW_MAP, Differs>();  // a gradient is derived from this path alone
    MarkAsReached<OW_LARGEST, std::remove_const_t<I>>();
    MarkAsReached<OW_CUMSUM, int64_t>();
    MarkAsReached<OW_GATHER, T, Sum>();
    MarkAsReached<OW_SCATTER, T, Sum, int64_t>();
#endif
    const Out<Sum> sums = temporary_like<Sum>(ctx, out);
    copy(ctx, sums, out);
    AddAt(ctx, sums, source, axis, indices);
    return copy(ctx, out, sums);
  }
  using Key = std::remove_const_t<I>;
  const Indices<int64_t> slots{SlotsOf(ctx, keys.As<In<Key>>(indices.tensor.data()), from_end),
                               false};
  const Out<T> values = TemporaryFor<T>(ctx, places);
  const Out<Sum> wide = TemporaryFor<Sum>(ctx, places);
  const Out<Sum> sums = TemporaryFor<Sum>(ctx, places);
  gather(ctx, values, out, from_end, indices);
  copy(ctx, wide, values);
  scatter(ctx, sums, wide, from_end, slots);
  AddAt(ctx, sums, source, from_end, slots);
  gather(ctx, wide, sums, from_end, slots);
  copy(ctx, values, wide);
  scatter(ctx, out, values, from_end, indices);
}

}  // namespace detail

// out[..., indices[..., i, ...], ...] += source[..., i, ...] along `axis`.
template <class T, class S, class I>
void scatter_add(Context& ctx, const View<T>& out, const View<S>& source, int64_t axis,
                 const detail::Indices<I>& indices) {
  static_assert(!std::is_const_v<T>, "opwright: scatter_add's output must be writable");
  using Sum = detail::Loaded<std::conditional_t<std::is_same_v<T, bool>, int32_t, T>>;
  if constexpr (std::is_same_v<Sum, T> || detail::kScattersIntoNarrowTypes) {
    detail::AddAt(ctx, out, source, axis, indices);
  } else {
    detail::AddThroughCopy<Sum>(ctx, out, source, axis, indices);
  }
}

// The same three, with indices that must all be in range.
#define OW_DETAIL_WITH_PLAIN_INDICES(name)                                         \
  template <class T, class S, class I>                                             \
  void name(Context& ctx, const View<T>& out, const View<S>& source, int64_t axis, \
            const View<I>& indices) {                                              \
    name(ctx, out, source, axis, detail::Indices<I>{indices, false});              \
  }
OW_DETAIL_WITH_PLAIN_INDICES(gather)
OW_DETAIL_WITH_PLAIN_INDICES(scatter)
OW_DETAIL_WITH_PLAIN_INDICES(scatter_add)
#undef OW_DETAIL_WITH_PLAIN_INDICES

}  // namespace ow

#endif  // OPWRIGHT_PORTABLE_INDEXING_H_
