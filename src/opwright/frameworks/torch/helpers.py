"""Small ops of our own in torch.ops, for what a compiled graph must do only when it runs."""

from __future__ import annotations

from typing import Any

import torch

from opwright.errors import GradientError
from opwright.frameworks.common.csr import positions, values_at
from opwright.frameworks.torch import compat
from opwright.frameworks.torch.tools import dtensor_hook

_library = torch.library.Library("opwright", "FRAGMENT")


def mark_effectful(overload: Any) -> None:
    """Keeps compilers from dropping, merging or reordering its calls."""
    compat.register_effectful_op(overload, compat.EffectType.ORDERED)
    torch.fx.node.has_side_effect(overload)
    # Each chain of effects ends in this op. Inductor 2.8 takes it for dead code, and the chain too.
    torch.fx.node.has_side_effect(compat.sink_tokens)


def _define(schema: str, real: Any, fake: Any) -> Any:
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag, compat.cudagraph_unsafe])
    _library.impl(name, real, "CompositeExplicitAutograd")
    overload = getattr(torch.ops.opwright, name).default
    torch.library.register_fake(overload, fake, lib=_library)
    return overload


def _refuse(gradients: list[Any], message: str) -> Any:
    if any(gradient.any() for gradient in gradients):
        raise GradientError(message)
    return _zero(gradients, message)


def _zero(gradients: list[Any], _: str) -> Any:
    return gradients[0].new_zeros((), dtype=torch.float32)


def _on_pattern(
    crows: Any, cols: Any, values: Any, onto_crows: Any, onto_cols: Any, columns: int
) -> Any:
    if torch.equal(crows, onto_crows) and torch.equal(cols, onto_cols):
        return values.clone()
    wanted = positions(torch, onto_crows, onto_cols, columns)
    return values_at(torch, wanted, positions(torch, crows, cols, columns), values)


def _on_pattern_fake(
    crows: Any, cols: Any, values: Any, onto_crows: Any, onto_cols: Any, columns: int
) -> Any:
    return values.new_empty(onto_cols.shape)


def _back_onto_pattern(ctx: Any, gradient: Any) -> Any:
    crows, cols, onto_crows, onto_cols = ctx.saved_tensors
    back = on_pattern(onto_crows, onto_cols, gradient, crows, cols, ctx.columns)
    return None, None, back, None, None, None


def _save_patterns(ctx: Any, inputs: Any, output: Any) -> None:
    crows, cols, _, onto_crows, onto_cols, ctx.columns = inputs
    ctx.save_for_backward(crows, cols, onto_crows, onto_cols)


# A compiler traces every gradient that could be asked for, and passes zeros for those that are not.
refuse_gradient = _define(
    "refuse_gradient(Tensor[] gradients, str message) -> Tensor", _refuse, _zero
)
dtensor_hook.offer(None, refuse_gradient)

# It reads tensors and does nothing, so that a compiler keeps the ops that write them.
keep = _define("keep(Tensor[] tensors) -> ()", lambda _: None, lambda _: None)
mark_effectful(keep)
dtensor_hook.offer(None, keep)

# The values of a CSR matrix at the entries of another, with zeros where it has none.
on_pattern = _define(
    "on_pattern(Tensor crows, Tensor cols, Tensor values, Tensor onto_crows, Tensor onto_cols, "
    "SymInt columns) -> Tensor",
    _on_pattern,
    _on_pattern_fake,
)
torch.library.register_autograd(
    on_pattern, _back_onto_pattern, setup_context=_save_patterns, lib=_library
)
