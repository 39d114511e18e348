"""Records a call that is made through torch.ops, where a sparse matrix is its dense parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opwright.frameworks.common.adapter import Place
from opwright.frameworks.common.csr import Parts
from opwright.frameworks.common.gradient import in_place_refusal
from opwright.frameworks.common.operator import Operator, tensors_in, tensors_of
from opwright.frameworks.common.tape import TensorMeta, tensors_at
from opwright.frameworks.torch import compat, helpers
from opwright.frameworks.torch.autograd import forward_mode, in_place
from opwright.frameworks.torch.autograd.node import TorchTape, node_maker
from opwright.frameworks.torch.tensors import dense_part, is_inexact, records_gradient
from opwright.schema.model import Op, Param
from opwright.schema.wiring import input_slots, output_slots

# Calls an op through torch.ops, and gives one value for each result.
Dispatch = Callable[[Operator, list[Any]], list[Any]]


class _PartsTape(TorchTape):
    """Autograd sees only the values of a sparse matrix."""

    __slots__ = ("dispatch", "input_patterns")
    dispatch: Dispatch
    input_patterns: list[Any]  # the crows and cols of each input, or None for a dense one

    def tensor_meta(self, result: Any) -> TensorMeta:
        if isinstance(result, Parts):
            device = result.values.device
            return TensorMeta(result.shape, result.dtype, device, result.crows, result.cols)
        return super().tensor_meta(result)

    def materialize_grad(self, grad: Any, meta: TensorMeta | None) -> Any:
        if meta is None or meta.crows is None:
            return super().materialize_grad(grad, meta)
        values = super().materialize_grad(
            grad, TensorMeta(meta.cols.shape, meta.dtype, meta.device)
        )
        return Parts(meta.crows, meta.cols, values, meta.shape)

    def call(self, operator: Operator, args: list[Any]) -> list[Any]:
        return self.dispatch(operator, args)

    def backward(
        self, saved_tensors: Sequence[Any], grad_outputs: Sequence[Any], needed: Sequence[int]
    ) -> list[Any]:
        grad_inputs = super().backward(saved_tensors, grad_outputs, needed)
        for number, grad in enumerate(grad_inputs):
            if isinstance(grad, Parts):
                crows, cols = self.input_patterns[number]
                grad_inputs[number] = helpers.on_pattern(
                    grad.crows, grad.cols, grad.values, crows, cols, grad.shape[1]
                )
        return grad_inputs


def must_record(op: Op, args: Sequence[Any]) -> bool:
    """Whether any argument records a gradient or has a tangent.

    Raises for a call that cannot be recorded.
    """
    recording = [
        arg.name
        for arg, tensor in tensors_of(op.args, args)
        if records_gradient(dense_part(tensor))
    ]
    if not recording and not forward_mode.dual_slots(op, args):
        return False
    if op.writes:
        if recording and not op.backward:
            raise in_place_refusal(op, recording[0], "torch")
        for arg, tensor in tensors_of(op.args, args):
            if arg.mut:
                in_place.check_writable(tensor, f"{op.name}: '{arg.name}'")
    return True


def record(operator: Operator, values: Sequence[Any], dispatch: Dispatch) -> None:
    """`values` are the call's arguments and then its results."""
    op = operator.op
    gradient = operator.gradient
    dual_slots = forward_mode.dual_slots(op, values[: len(op.args)])
    is_input = _has_derivative if dual_slots else records_gradient
    input_places = _places(gradient.params, values, input_slots(op), is_input)
    output_places = _places(gradient.params, values, output_slots(op), is_inexact)
    if not output_places:
        return
    inputs = tensors_at(gradient.params, values, input_places)
    kept_slots = []
    if any(records_gradient(dense_part(tensor)) for tensor in inputs):
        kept_slots += gradient.tensor_slots
    if dual_slots:
        forward_mode.check(operator.tangent, values, dual_slots, output_places)
        kept_slots += operator.tangent.tensor_slots
    stand_ins = in_place.with_stand_ins(op, values, kept_slots)

    outputs = list(map(dense_part, tensors_at(gradient.params, stand_ins, output_places)))
    tape = _PartsTape(gradient, stand_ins, outputs, input_places + output_places)
    tape.dispatch = dispatch
    tape.input_patterns = [
        (tensor.crows, tensor.cols) if isinstance(tensor, Parts) else None for tensor in inputs
    ]
    if dual_slots:
        tape.pushforward = forward_mode.Pushforward(
            operator.tangent, stand_ins, input_places, output_places, dispatch
        )
    # Under torch.func this is one level's autograd, as it is for a built-in op.
    with compat.enable_single_level_function():
        node_maker(op.name)(tape, *map(dense_part, inputs))
        in_place.take_over_history(op, values, stand_ins)


def _has_derivative(tensor: Any) -> bool:
    return records_gradient(tensor) or forward_mode.has_tangent(tensor)


def _places(
    params: Sequence[Param], values: Sequence[Any], slots: list[int], wanted: Callable[[Any], bool]
) -> list[Place]:
    return [
        ((slot, index), tuple(tensor.shape))
        for slot in slots
        for index, tensor in enumerate(tensors_in(params[slot], values[slot]))
        if wanted(dense_part(tensor))
    ]
