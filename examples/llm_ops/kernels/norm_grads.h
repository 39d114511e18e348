// The kernels of rms_norm_grad and layer_norm_grad, over a device's own NormGrad.
#pragma once

#include <opwright/kernel.h>

#include <optional>

template <class T>
void RmsNormGrad(ow::Context& ctx, ow::In<T> x, ow::In<T> weight, ow::In<T> out_grad, double eps,
                 ow::Out<T> x_grad, ow::Out<T> weight_grad) {
  NormGrad<false, T>(ctx, x, weight.data(), out_grad.data(), eps, x_grad.data(), weight_grad.data(),
                     nullptr);
}

template <class T>
void LayerNormGrad(ow::Context& ctx, ow::In<T> x, std::optional<ow::In<T>> weight,
                   std::optional<ow::List<int64_t>>, ow::In<T> out_grad, double eps,
                   ow::Out<T> x_grad, std::optional<ow::Out<T>> weight_grad,
                   std::optional<ow::Out<T>> bias_grad) {
  NormGrad<true, T>(ctx, x, weight ? weight->data() : nullptr, out_grad.data(), eps, x_grad.data(),
                    weight_grad ? weight_grad->data() : nullptr,
                    bias_grad ? bias_grad->data() : nullptr);
}
