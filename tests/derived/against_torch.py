"""Holds every derivative of a function, to the second order, to that of its twin in torch."""

import torch
from torch.func import jvp, vjp
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten


def _is_floating(value):
    return torch.is_tensor(value) and value.is_floating_point()


def as_pure(function, args, written=(), frozen=()):
    """A function from the floating tensors to the floating outputs, and those tensors.

    `written` and `frozen` are places among the flattened arguments.
    """
    leaves, structure = tree_flatten(list(args))
    places = [p for p, leaf in enumerate(leaves) if _is_floating(leaf) and p not in frozen]

    def pure(*tensors):
        own = list(leaves)
        for place, tensor in zip(places, tensors, strict=True):
            own[place] = tensor
        for place in written:
            own[place] = own[place].clone()
        results = tree_leaves(function(*tree_unflatten(own, structure)))
        return tuple(filter(_is_floating, [*(own[place] for place in written), *results]))

    return pure, tuple(leaves[place] for place in places)


def _drawn_like(tensors, seed):
    generator = torch.Generator().manual_seed(seed)
    drawn = [torch.randn(like.shape, dtype=torch.float64, generator=generator) for like in tensors]
    return tuple(one.to(like) for one, like in zip(drawn, tensors, strict=True))


def _gradient(function, inputs, seed):
    """The gradient as a function of the inputs and of the gradients that come in."""

    def gradient(*tensors):
        return vjp(function, *tensors[: len(inputs)])[1](tensors[len(inputs) :])

    return gradient, inputs + _drawn_like(function(*inputs), seed)


def _tangent(function, inputs, seed):
    def tangent(*tensors):
        return jvp(function, tensors[: len(inputs)], tensors[len(inputs) :])[1]

    return tangent, inputs + _drawn_like(inputs, seed)


_MODES = {"grad": _gradient, "jvp": _tangent}
FIRST_ORDER = ("", "grad", "jvp")
ORDERS = (*FIRST_ORDER, "grad grad", "grad jvp", "jvp grad", "jvp jvp")


def derivative(order, function, inputs):
    for seed, mode in enumerate(order.split()):
        function, inputs = _MODES[mode](function, inputs, seed)
    return function(*inputs)


def assert_same_derivatives(
    op, twin, args, orders=ORDERS, tolerance=1e-9, skips_nan=False, **roles
):
    """With `skips_nan`, any value may stand where torch has NaN."""
    for order in orders:
        got = derivative(order, *as_pure(op, args, **roles))
        want = derivative(order, *as_pure(twin, args, **roles))
        if skips_nan:
            got = [ours.where(~theirs.isnan(), 0) for ours, theirs in zip(got, want, strict=True)]
            want = [theirs.where(~theirs.isnan(), 0) for theirs in want]
        torch.testing.assert_close(
            got,
            want,
            rtol=tolerance,
            atol=tolerance,
            msg=lambda text, order=order: f"{order}: {text}",
        )
