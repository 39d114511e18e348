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

struct RowGradient {
  template <class X, class F, class W, class G, class S>
  OW_FN auto operator()(X x, F first, W weight, G out_grad, S eps) const {
    const auto moved = ow::keep(x - first);
    const auto mean = ow::mean(moved);
    const auto centred = moved - mean;
    const auto scale = ow::rsqrt(ow::mean(centred * centred) + eps);
    const auto pull = out_grad * weight;
    const auto along = ow::mean(pull * centred) * scale * scale;
    return ow::results((pull - ow::mean(pull) - centred * along) * scale, mean, scale);
  }
};

struct WeightTerm {
  template <class X, class S>
  OW_FN auto operator()(X x, X first, S mean, S scale, X out_grad) const {
    return (x - first - mean) * scale * out_grad;
  }
};

template <class T>
void LayerNormGrad(ow::Context& ctx, ow::In<T> x, std::optional<ow::In<T>> weight,
                   std::optional<ow::List<int64_t>>, ow::In<T> out_grad, double eps,
                   ow::Out<T> x_grad, std::optional<ow::Out<T>> weight_grad,
                   std::optional<ow::Out<T>> bias_grad) {
  const auto first = FirstOfRows(ctx, x);
  const auto mean = ow::temporary_per_row<ow::Compute<T>>(ctx, x);
  const auto scale = ow::temporary_per_row<ow::Compute<T>>(ctx, x);
  ow::rows(ctx, RowGradient{}, ow::outs(x_grad, mean, scale), x, ow::per_row(first),
           ow::value_or(ctx, weight, 1), out_grad, eps);
  if (weight_grad) ow::sum_to(ctx, WeightTerm{}, *weight_grad, x, first, mean, scale, out_grad);
  if (bias_grad) ow::sum_to(ctx, ow::same, *bias_grad, out_grad);
}

OW_KERNEL(layer_norm, LayerNorm);
OW_KERNEL(layer_norm_grad, LayerNormGrad);
