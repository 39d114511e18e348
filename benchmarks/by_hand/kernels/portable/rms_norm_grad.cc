#include <opwright/portable.h>

struct RowGradient {
  template <class X, class W, class G, class S>
  OW_FN auto operator()(X x, W weight, G out_grad, S eps) const {
    const auto scale = ow::rsqrt(ow::mean(x * x) + eps);
    const auto pull = out_grad * weight;
    return ow::results((pull - x * (ow::mean(pull * x) * scale * scale)) * scale, scale);
  }
};

struct WeightTerm {
  template <class X, class S, class G>
  OW_FN auto operator()(X x, S scale, G out_grad) const {
    return x * scale * out_grad;
  }
};

template <class T>
void RmsNormGrad(ow::Context& ctx, ow::In<T> x, ow::In<T> weight, ow::In<T> out_grad, double eps,
                 ow::Out<T> x_grad, ow::Out<T> weight_grad) {
  const auto scale = ow::temporary_per_row<ow::Compute<T>>(ctx, x);
  ow::rows(ctx, RowGradient{}, ow::outs(x_grad, scale), x, weight, out_grad, eps);
  ow::sum_to(ctx, WeightTerm{}, weight_grad, x, scale, out_grad);
}

OW_KERNEL(rms_norm_grad, RmsNormGrad);
