"""The gradients in a static graph that Paddle cannot build.

Paddle builds a custom op's first gradient itself. It then takes that for a constant, and cannot run
a second one. Nor does it say which gradients are needed. So the gradient of a gradient, of an op
that writes and of one with `if needed` is added here as a forward op, which has its own.

Paddle passes values in slots: a list for each of an op's inputs or outputs. Ours hold one each.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from opwright.frameworks.paddle import compat
from opwright.frameworks.paddle.graphs.programs import is_ours, key_of

if TYPE_CHECKING:
    from opwright.frameworks.common.sites import Node


def install() -> None:
    compat.NAMES.patch("call_vjp", _with_our_gradients)


def _with_our_gradients(call_vjp: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call_vjp)
    def patched(operation: Any, *args: Any) -> Any:
        if not is_ours(operation):
            return call_vjp(operation, *args)
        from opwright.frameworks.common.sites import read_node

        node = read_node(key_of(operation))
        if operation.name().endswith("_grad"):
            grad_inputs = _append_gradient(node.gradient(), operation, *args)
        elif node.aliases or (node.operator and node.operator.gradient.takes_mask):
            grad_inputs = _append_gradient(node, operation, *args)
        else:
            grad_inputs = call_vjp(operation, *args)
        for value in itertools.chain.from_iterable(grad_inputs):
            if value is not None:
                sources = value.get_defining_op().operands_source()
                value.stop_gradient = all(source.stop_gradient for source in sources)
        return grad_inputs

    return patched


def _append_gradient(
    node: Node,
    operation: Any,
    inputs: Any,
    outputs: Any,
    grad_outputs: Any,
    stop_gradients: Sequence[Any],
) -> list[list[Any]]:
    """Like `stop_gradients`, what it returns has a slot for each input that can have a gradient."""
    from opwright.frameworks.paddle.graphs.registry import append

    differentiable = list(itertools.compress(node.inputs, operation.get_input_grad_semantics()))
    needed = [
        port
        for port, (is_stopped,) in zip(differentiable, stop_gradients, strict=True)
        if not is_stopped
    ]
    gradient = node.gradient(needed)
    ports = [*node.inputs, *node.outputs, *map(node.gradient_port, node.outputs)]
    slots = [*inputs, *outputs, *grad_outputs]
    known = {port.name: slot[0] for port, slot in zip(ports, slots, strict=True)}
    results = append(gradient.renamed(), [known[port.name] for port in gradient.inputs])
    computed = {port.name: value for port, value in zip(gradient.outputs, results, strict=True)}
    return [[computed.get(node.gradient_port(port).name)] for port in differentiable]
