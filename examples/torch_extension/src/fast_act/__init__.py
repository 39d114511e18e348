"""opwright generates `_C`, which picks its library as it is imported."""

import torch

from fast_act._C import count_positive, squared_relu

__all__ = ["count_positive", "squared_relu"]


@torch.library.register_fake("fast_act::squared_relu")
def _(x):
    return x.new_empty(x.shape)


def _save(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def _backward(ctx, gradient):
    (x,) = ctx.saved_tensors
    return 2 * x.clamp(min=0) * gradient


torch.library.register_autograd("fast_act::squared_relu", _backward, setup_context=_save)
