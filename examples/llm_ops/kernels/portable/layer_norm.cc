#include <opwright/portable.h>

#include <optional>

// A large mean would lose its low digits in float, so each row is first moved by its first element.
template <class T>
ow::In<T> FirstOfRows(ow::Context& ctx, const ow::In<T>& x) {
  return x.size() ? ow::narrow(x, -1, 0, 1) : ow::value_or<T>(ctx, std::nullopt, 0);
}

// Keeping a row repays its memory only where reading it means converting it.
template <bool kNarrow, class X, class F>
OW_FN auto Moved(X x, F first) {
  if constexpr (kNarrow) {
    return ow::keep(x - first);
  } else {
    return x - first;
  }
}

template <bool kNarrow>
struct LayerNormRow {
  template <class X, class F, class W, class B, class S>
  OW_FN auto operator()(X x, F first, W weight, B bias, S eps) const {
    const auto moved = Moved<kNarrow>(x, first);
    const auto centred = moved - ow::mean(moved);
    return centred * ow::rsqrt(ow::mean(centred * centred) + eps) * weight + bias;
  }
};

template <class T>
void LayerNorm(ow::Context& ctx, ow::In<T> x, std::optional<ow::In<T>> weight,
               std::optional<ow::In<T>> bias, double eps, ow::Out<T> out) {
  ow::rows(ctx, LayerNormRow<sizeof(T) == 2>{}, out, x, ow::per_row(FirstOfRows(ctx, x)),
           ow::value_or(ctx, weight, 1), ow::value_or(ctx, bias, 0), eps);
}

OW_KERNEL(layer_norm, LayerNorm);
