"""Joins a finished call to torch's autograd."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from opwright import _native
from opwright.errors import GradientError
from opwright.frameworks.common import plain_tape
from opwright.frameworks.common.adapter import Place, Recorder
from opwright.frameworks.common.csr import Parts, positions, values_at
from opwright.frameworks.common.gradient import Gradient
from opwright.frameworks.common.operator import Operator
from opwright.frameworks.common.tape import Tape, TensorMeta, tensors_at
from opwright.frameworks.torch import compat, helpers
from opwright.frameworks.torch.autograd import in_place
from opwright.frameworks.torch.tensors import to_matrix, to_parts


class TorchTape(Tape):
    __slots__ = ("pushforward",)
    # Only if an input has a tangent. It gives the outputs' tangents from the inputs'.
    pushforward: Callable[[Sequence[Any]], tuple[Any, ...]]

    def tensor_meta(self, result: Any) -> TensorMeta:
        meta = TensorMeta(tuple(result.shape), result.dtype, result.device)
        if result.layout == torch.strided:
            return meta
        pattern = result.detach()
        return meta._replace(crows=pattern.crow_indices(), cols=pattern.col_indices())

    def materialize_grad(self, grad: Any, meta: TensorMeta | None) -> Any:
        if meta is not None and meta.crows is not None:
            return _on_pattern(grad, meta)
        if meta is not None and grad is None:
            return torch.zeros(meta.shape, dtype=meta.dtype, device=meta.device)
        return grad if grad.layout == torch.strided else grad.to_dense()


def _on_pattern(grad: Any, meta: TensorMeta) -> Any:
    """A sparse result's gradient, as a CSR matrix with the result's own entries."""
    columns = meta.shape[1]
    if grad is None:
        values = torch.zeros_like(meta.cols, dtype=meta.dtype)
    elif grad.layout == torch.strided:
        rows = positions(torch, meta.crows, meta.cols, columns) // max(columns, 1)
        values = grad[rows, meta.cols]
    elif _has_pattern(grad, meta):
        return grad
    else:
        entries = grad.to_sparse_coo().coalesce()
        have = entries.indices()[0] * columns + entries.indices()[1]
        wanted = positions(torch, meta.crows, meta.cols, columns)
        values = values_at(torch, wanted, have, entries.values())
    return to_matrix(Parts(meta.crows, meta.cols, values, meta.shape))


def _has_pattern(grad: Any, meta: TensorMeta) -> bool:
    if grad.layout != torch.sparse_csr:
        return False
    parts = to_parts(grad.detach())
    return bool(
        parts.cols.dtype == meta.cols.dtype
        and torch.equal(parts.cols, meta.cols)
        and torch.equal(parts.crows, meta.crows)
    )


def _forward(ctx: Any, tape: Tape, *inputs: Any) -> Any:
    """The results exist already. Returning them makes them this node's."""
    outputs = tuple(tape.outputs)
    ctx.tape = tape
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tape.saved_tensors)
    del tape.outputs, tape.saved_tensors
    return outputs


def _needs_gradient(node: Any) -> bool:
    """Whether this backward pass asks for the gradient of the input that leads to `node`."""
    if node is None:  # the input has only a tangent
        return False
    try:
        return bool(compat.will_engine_execute_node(node))
    except RuntimeError:  # it cannot say for a leaf that autograd.grad was given
        return True


def _needed_inputs(ctx: Any) -> list[int]:
    return [number for number, (node, _) in enumerate(ctx.next_functions) if _needs_gradient(node)]


def _backward(ctx: Any, *grad_outputs: Any) -> Any:
    """It returns None for the tape, and then the gradient of each input."""
    return None, *_gradients(ctx, ctx.tape, grad_outputs)


def _gradients(ctx: Any, tape: Tape, grad_outputs: Sequence[Any]) -> list[Any]:
    defined = [grad for grad in grad_outputs if grad is not None]
    if not defined:
        return [None] * tape.input_count
    needed: Sequence[int] = range(tape.input_count)
    missing = tape.inputs_without_gradient()
    # Asking takes time, and a node with one input runs only if that is needed.
    if missing or (tape.gradient.takes_mask and tape.input_count > 1):
        needed = _needed_inputs(ctx)
        missing = [number for number in missing if number in needed]
    lost = tape.outputs_with_lost_gradient(grad_outputs) if tape.gradient.backward else []
    if (missing or lost) and not compat.is_fake(defined[0]):
        message = tape.input_refusal(missing[0]) if missing else tape.output_refusal(lost[0])
        raise GradientError(message)
    grad_inputs = tape.backward(ctx.saved_tensors, grad_outputs, needed)
    # Only a compiler gets to these loops. Its graph then refuses when it runs, if it has to.
    for number in lost:
        zero = helpers.refuse_gradient([grad_outputs[number]], tape.output_refusal(number))
        grad_inputs = [None if grad is None else grad + zero.to(grad.dtype) for grad in grad_inputs]
    for number in missing:
        _, shape = tape.places[number]
        zero = helpers.refuse_gradient(defined, tape.input_refusal(number))
        grad_inputs[number] = zero.expand(shape)
    return grad_inputs


def _is_usual_pass(shortcut: plain_tape.Shortcut, grad: Any) -> bool:
    """Whether a dense gradient comes in, and that of every input is asked for."""
    if grad is None or grad.layout is not torch.strided:
        return False
    return len(shortcut.inputs) == 1 or bool(compat.pass_is_whole())


def _plain_backward(gradient: Gradient) -> Callable[[Any, Any], Any]:
    """The `backward` of the nodes that the call module applies. The usual pass makes no tape."""
    shortcuts: dict[int, plain_tape.Shortcut | None] = {}
    has_one_result = bool(gradient.backward and len(gradient.backward.op.results) == 1)

    def backward(ctx: Any, grad: Any) -> Any:
        recorded = ctx.tape
        bits = recorded[plain_tape.RECORDING_BITS]
        if bits not in shortcuts:
            shortcuts[bits] = plain_tape.shortcut(gradient, bits)
        shortcut = shortcuts[bits]
        if shortcut is None or not _is_usual_pass(shortcut, grad):
            tape = plain_tape.as_tape(TorchTape, gradient, recorded)
            return tuple(_gradients(ctx, tape, [grad]))
        function, pick, mask, inputs = shortcut
        results = function(*pick((*recorded, *ctx.saved_tensors, grad, mask)))
        if has_one_result:
            results = (results,)
        grad_inputs = []
        for slot, number in inputs:
            result = results[number]
            if result is None or result.shape != recorded[slot]:
                gradient.of_argument(slot, 0, results, recorded[slot])  # it raises
            grad_inputs.append(result)
        return tuple(grad_inputs)

    return backward


def _jvp(ctx: Any, _: None, *tangents: Any) -> Any:
    """torch calls this before `apply` returns, once the outputs are in the graph."""
    pushforward = ctx.tape.pushforward
    del ctx.tape.pushforward  # it holds the outputs
    return pushforward(tangents)


def _define(op_name: str, **methods: Callable[..., Any]) -> Any:
    """The `apply` of an autograd function that has the op's name, for grad_fn and for profiles."""
    members = {name: staticmethod(method) for name, method in methods.items()}
    base = compat.SingleLevelFunction
    function: Any = type(base)(op_name.title().replace("_", ""), (base,), members)
    return function.apply


@functools.cache
def node_maker(op_name: str) -> Any:
    return _define(op_name, forward=_forward, backward=_backward, jvp=_jvp)


def recorder(operator: Operator) -> Recorder:
    op = operator.op
    gradient = operator.gradient
    apply = node_maker(op.name)

    def record(values: Any, inputs: list[Any], outputs: list[Any], places: list[Place]) -> None:
        apply(TorchTape(gradient, values, outputs, places), *inputs)

    def record_write(values: Any, inputs: list[Any], _: list[Any], places: list[Place]) -> None:
        stand_ins = in_place.with_stand_ins(op, values, gradient.tensor_slots)
        outputs = tensors_at(gradient.params, stand_ins, places[len(inputs) :])
        record(stand_ins, inputs, outputs, places)
        in_place.take_over_history(op, values, stand_ins)

    if plain_tape.can_be_plain(gradient):
        record.quick = SimpleNamespace(  # type: ignore[attr-defined]
            apply=_define(
                op.name, forward=_native.torch_forward, backward=_plain_backward(gradient)
            ),
            saved=tuple(gradient.tensor_slots),
        )
    return record_write if op.writes else record
