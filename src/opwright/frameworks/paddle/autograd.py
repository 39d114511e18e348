"""Joins a finished call to Paddle's eager autograd."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import paddle

from opwright import _native
from opwright.errors import GradientError
from opwright.frameworks.common import plain_tape
from opwright.frameworks.common.adapter import Place, Recorder
from opwright.frameworks.common.csr import positions, values_at
from opwright.frameworks.common.gradient import Gradient, leaf_refusal
from opwright.frameworks.common.operator import Operator, written_tensors
from opwright.frameworks.common.tape import Tape, TensorMeta, replace_written, tensors_at
from opwright.frameworks.paddle import compat, py_layer
from opwright.frameworks.paddle.packing import Packing
from opwright.frameworks.paddle.tensors import anchor, csr_matrix, records_gradient
from opwright.schema.wiring import output_slots


class _PaddleTape(Tape):
    __slots__ = ("input_anchors", "packing", "saved_outputs", "versions")
    packing: Packing | None  # if a `saved_tensors_hooks` has the saved tensors
    versions: list[int]  # of the saved tensors otherwise. A PyLayer does not check them
    # Only if the gradient op takes an output:
    saved_outputs: dict[int, int]  # from a number among the saved tensors to one among the outputs
    input_anchors: list[Any]  # the inputs' places in the graph, without their data

    def tensor_meta(self, result: Any) -> TensorMeta:
        meta = TensorMeta(tuple(result.shape), result.dtype, result.place)
        if result.is_sparse():
            return meta._replace(crows=result.crows(), cols=result.cols())
        return meta

    def materialize_grad(self, grad: Any, meta: TensorMeta | None) -> Any:
        if meta is not None and meta.crows is not None:
            return self._on_pattern(grad, meta)
        if meta is not None and grad is None:
            return compat.full(list(meta.shape), 0, meta.dtype, meta.device)
        return grad.to_dense() if grad.is_sparse() else grad

    def _on_pattern(self, grad: Any, meta: TensorMeta) -> Any:
        """A sparse result's gradient, as a CSR matrix with the result's own entries."""
        if grad is None:
            values = paddle.zeros_like(meta.cols, dtype=meta.dtype)
            return csr_matrix(meta.crows, meta.cols, values, meta.shape)
        if grad.is_sparse_coo():
            grad = grad.coalesce().to_sparse_csr()
        if grad.is_sparse() and _equal(grad.cols(), meta.cols) and _equal(grad.crows(), meta.crows):
            return grad
        if records_gradient(grad):
            raise GradientError(
                f"{self.gradient.qualified}: the gradient of its sparse result has another pattern "
                "than the result, and Paddle cannot differentiate through fitting it. "
                "Leave out create_graph=True."
            )
        columns = meta.shape[1]
        wanted = positions(paddle, meta.crows, meta.cols, columns)
        if grad.is_sparse():
            have = positions(paddle, grad.crows(), grad.cols(), columns)
            values = values_at(paddle, wanted, have, grad.values())
        else:
            values = grad.flatten()[wanted]
        return csr_matrix(meta.crows, meta.cols, values, meta.shape)

    def check(
        self, saved_tensors: Sequence[Any], grad_outputs: Sequence[Any], needed: Sequence[int]
    ) -> None:
        """Raise if the backward pass would be wrong."""
        for number in self.inputs_without_gradient():
            if number in needed:
                raise GradientError(self.input_refusal(number))
        if lost := self.outputs_with_lost_gradient(grad_outputs):
            raise GradientError(self.output_refusal(lost[0]))
        if not self.packing and list(map(_version, saved_tensors)) != self.versions:
            gradient = self.gradient
            names = " or ".join(f"'{gradient.params[slot].name}'" for slot in gradient.tensor_slots)
            raise GradientError(
                f"{gradient.qualified}: {names}, which its gradient needs, has been modified by "
                "an inplace operation since the call. Change a copy instead."
            )


def _equal(first: Any, second: Any) -> bool:
    if first.dtype != second.dtype or first.shape != second.shape:
        return False
    return bool((first == second).all())


def _version(tensor: Any) -> int:
    if tensor is None:
        return 0
    version: int = (tensor if tensor.is_dense() else tensor.values()).inplace_version
    return version


def check_writable(tensor: Any, subject: str) -> None:
    if records_gradient(tensor) and tensor.is_leaf:
        raise leaf_refusal(subject, "a leaf whose stop_gradient is false", "paddle")


def _attach(apply: Any, tape: _PaddleTape, inputs: list[Any]) -> None:
    """Make the tape's outputs functions of the inputs."""
    outputs = tuple(tape.outputs)
    saved = tuple(tape.saved_tensors)
    del tape.outputs, tape.saved_tensors
    if _native.py_layer_packs():
        tape.packing = Packing(saved)
        saved = tape.packing.for_hooks(saved)
    else:
        tape.packing = None
        tape.versions = list(map(_version, saved))
    _native.py_layer_apply(apply, tuple(inputs), tape, saved, outputs, len(outputs) == 1)


def _detach_saved_outputs(tape: _PaddleTape, inputs: list[Any], values: Sequence[Any]) -> None:
    """A node that held its own output would never be freed, so it holds a detached one."""
    outputs = tensors_at(tape.gradient.params, values, tape.places[tape.input_count :])
    output_numbers = {id(output): number for number, output in enumerate(outputs)}
    tape.saved_outputs = {}
    for number, tensor in enumerate(tape.saved_tensors):
        if id(tensor) in output_numbers:
            tape.saved_outputs[number] = output_numbers[id(tensor)]
            tape.saved_tensors[number] = tensor.detach()
    tape.input_anchors = list(map(anchor, inputs))


def _reattach_saved_outputs(apply: Any, tape: _PaddleTape, saved: Sequence[Any]) -> list[Any]:
    """For a higher derivative, the saved results become those of a second node like this one."""
    outputs = {number: saved[number].detach() for number in tape.saved_outputs}
    input_places = tape.places[: tape.input_count]
    output_places = tape.places[tape.input_count :]
    twin = copy.copy(tape)
    twin.saved_tensors = list(saved)
    twin.outputs = list(outputs.values())
    twin.places = input_places + [output_places[output] for output in tape.saved_outputs.values()]
    twin.saved_outputs = {number: output for output, number in enumerate(outputs)}
    _attach(apply, twin, tape.input_anchors)
    return [outputs.get(number, tensor) for number, tensor in enumerate(saved)]


def _tape_from_native(gradient: Gradient, recorded: list[Any]) -> _PaddleTape:
    tape = plain_tape.as_tape(_PaddleTape, gradient, recorded)
    tape.packing = None
    tape.versions = list(recorded[plain_tape.FRAMEWORKS_OWN])
    return tape


def recorder(operator: Operator) -> Recorder:
    gradient = operator.gradient
    op = operator.op
    argument_count = len(op.args)
    name = op.name.title().replace("_", "")
    saves_outputs = any(slot in output_slots(op) for slot in gradient.tensor_slots)

    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        tape = _tape_from_native(gradient, ctx.tape) if isinstance(ctx.tape, list) else ctx.tape
        needed = _native.py_layer_needed(tape.input_count)
        saved = ctx.container or ()
        if tape.packing:
            saved = tape.packing.restored(saved)
        tape.check(saved, grad_outputs, needed)
        if saves_outputs and tape.saved_outputs and paddle.is_grad_enabled():
            saved = _reattach_saved_outputs(apply, tape, saved)
        return tuple(tape.backward(saved, grad_outputs, needed))

    apply = py_layer.define(name, backward)

    def record(values: Any, inputs: list[Any], outputs: list[Any], places: list[Place]) -> None:
        tape = _PaddleTape(gradient, values, outputs, places)
        if saves_outputs:
            _detach_saved_outputs(tape, inputs, values)
        _attach(apply, tape, inputs)

    def record_write(
        values: Any, inputs: list[Any], outputs: list[Any], places: list[Place]
    ) -> None:
        # What is saved is a copy, since a tensor that is written once is usually written again.
        kept = replace_written(op, values, gradient.tensor_slots, lambda new: new.detach().clone())
        record(kept, inputs, outputs, places)
        # A saved argument that shares a written one's memory then shows as changed.
        for tensor in written_tensors(op, values[:argument_count]):
            compat.bump_version(tensor)

    if plain_tape.can_be_plain(gradient) and not saves_outputs:
        # Unless hooks pack the saved tensors, the call module then does the same as `record`, in
        # half the time.
        record.quick = SimpleNamespace(  # type: ignore[attr-defined]
            apply=apply, saved=tuple(gradient.tensor_slots)
        )
    return record_write if op.writes else record
