"""Makes the `mut` arguments of a recorded call its outputs.

torch lets a node write a view only if it has no other output. So the op's node has a stand-in for
each written tensor, and a small node for each then gives the tensor its stand-in's history.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import torch

from opwright.errors import ArgumentError
from opwright.frameworks.common.gradient import leaf_refusal
from opwright.frameworks.common.operator import written_tensors
from opwright.frameworks.common.tape import replace_written
from opwright.frameworks.common.values import as_items
from opwright.frameworks.torch import compat
from opwright.frameworks.torch.autograd import compat as autograd_compat
from opwright.frameworks.torch.tensors import is_inexact
from opwright.schema.model import Op


def check_writable(tensor: Any, subject: str) -> None:
    """What torch asks before an in-place op of its own. It would ask us only after the write."""
    if not torch.is_grad_enabled() or not is_inexact(tensor):
        return
    base = autograd_compat.base_of(tensor)
    if base is None:
        if tensor.requires_grad and tensor.is_leaf:
            raise leaf_refusal(subject, "a leaf that requires grad", "torch")
    elif autograd_compat.creation_meta(tensor) != autograd_compat.CreationMeta.DEFAULT:
        what = "a view from an op that returns several, from a custom Function or from no_grad()"
        raise leaf_refusal(subject, what, "torch")
    elif tensor.requires_grad and base.is_leaf:
        raise leaf_refusal(subject, "a view of a leaf that requires grad", "torch")


def check_not_captured(op: Op, args: Sequence[Any]) -> None:
    """A transform wraps a tensor from outside anew for each op, so it would lose its history.

    torch.func tells such a tensor only by refusing its own in-place ops, before it dispatches.
    """
    for arg, value in zip(op.args, args, strict=True):
        for tensor in as_items(value) if arg.mut else ():
            if not torch.is_tensor(tensor) or not is_inexact(tensor):
                continue
            try:
                with torch.no_grad():  # torch 2.8 lets a detached tensor be written
                    tensor.unsqueeze(0)[:0].zero_()
            except RuntimeError as error:
                raise ArgumentError(
                    f"{op.name}: '{arg.name}' is written in place, so it cannot be a tensor from "
                    "outside the function that torch.func transforms. Pass x.clone()."
                ) from error


def with_stand_ins(op: Op, values: Sequence[Any], kept_slots: Collection[int]) -> Sequence[Any]:
    """The call's values, with a tensor that has no history for each that it has written.

    Those in `kept_slots` are copies, since a tensor that is written once is usually written again.
    """
    if not op.writes:
        return values
    unkept_slots = [slot for slot in range(len(op.args)) if slot not in kept_slots]
    values = replace_written(op, values, unkept_slots, torch.detach)
    # Unlike a copy of a detached tensor, this one keeps its history in outer transforms.
    with compat.BelowAutograd():
        return replace_written(op, values, kept_slots, torch.clone)


def take_over_history(op: Op, values: Sequence[Any], stand_ins: Sequence[Any]) -> None:
    """It raises each version again, so a saved argument that shares one shows as changed."""
    if not op.writes:
        return
    count = len(op.args)
    written = written_tensors(op, values[:count])
    for tensor, stand_in in zip(written, written_tensors(op, stand_ins[:count]), strict=True):
        if is_inexact(tensor):
            _written_node()(tensor, stand_in)
        else:
            torch.autograd.graph.increment_version(tensor)


def _forward(ctx: Any, tensor: Any, _: Any) -> Any:
    ctx.mark_dirty(tensor)
    ctx.set_materialize_grads(False)
    ctx.is_view = autograd_compat.base_of(tensor) is not None
    return tensor


def _backward(ctx: Any, grad: Any) -> Any:
    """The old value gets its gradient from the op's node."""
    if ctx.is_view and grad is not None:
        # For None, torch would drop the gradient of the rest of the view's base.
        return grad.new_zeros(()).expand(grad.shape), grad
    return None, grad


def _jvp(_: Any, old: Any, new: Any) -> Any:
    """A tangent is written in place as its tensor is, so it must not be the stand-in's own."""
    with autograd_compat.set_forward_mode(True):  # for outer transforms
        return new.clone() if old is None else old.copy_(new)


@functools.cache
def _written_node() -> Any:
    members = {
        "forward": staticmethod(_forward),
        "backward": staticmethod(_backward),
        "jvp": staticmethod(_jvp),
    }
    base = compat.SingleLevelFunction
    function: Any = type(base)("Written", (base,), members)
    return function.apply
