"""A call's derivative: its jvp op in forward mode, and its gradient op in reverse mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from opwright.errors import GradientError
from opwright.frameworks.common.gradient import Gradient
from opwright.frameworks.common.operator import Operator, listed, map_tensors, tensors_in
from opwright.frameworks.jax import compat, linear
from opwright.frameworks.jax.ffi import Call
from opwright.frameworks.jax.primitive import CALL
from opwright.schema.wiring import Mode, Source, Wire

# Calls an op on these arguments as a user would, so that the call has derivatives of its own.
CallOp = Callable[[Operator, Sequence[Any]], Any]


def define_rules(call_op: CallOp) -> None:
    compat.jvp_rules[CALL] = functools.partial(_jvp, call_op)
    compat.tell_jvp_rule_of_reverse_mode(CALL)


def _jvp(
    call_op: CallOp,
    inputs: Sequence[Any],
    tangents: Sequence[Any],
    *,
    call: Call,
    reverse_only: bool = False,
) -> tuple[list[Any], list[Any]]:
    operator = call.operator
    outputs = CALL.bind(*inputs, call=call)
    perturbed = {
        number: tangent
        for number, tangent in enumerate(tangents)
        if _is_inexact(inputs[number]) and not isinstance(tangent, compat.Zero)
    }
    types = [jax.typeof(output).to_tangent_aval() for output in outputs]
    inexact_types = {number: kind for number, kind in enumerate(types) if _is_inexact(kind)}
    found = {}
    if perturbed and inexact_types:
        values = dict(enumerate(call.with_inputs(inputs)))
        values |= zip(call.outputs, call.returned_values(outputs), strict=True)
        slots = list(operator.gradient.tensor_slots)
        if not reverse_only:
            slots += operator.tangent.tensor_slots
        saved, structure = jax.tree.flatten({slot: values[slot] for slot in slots})
        derivative = _Derivative(call_op, call, inputs, outputs, structure, list(perturbed))
        found = linear.bind(derivative, saved, list(perturbed.values()), inexact_types)
    return outputs, [found.get(number, compat.Zero(kind)) for number, kind in enumerate(types)]


class _Side:
    """A call's inputs, or its outputs."""

    def __init__(self, call: Call, numbers: Mapping[int, Any], arrays: Sequence[Any]) -> None:
        op = call.operator.op
        self._params = op.args + op.results
        self._numbers = numbers
        self.types = [jax.typeof(array) for array in arrays]
        # For each array, its slot and its place in a list.
        self.places = {
            number: (slot, index)
            for slot in numbers
            for index, number in enumerate(tensors_in(self._params[slot], numbers[slot]))
        }

    def slots(self, numbers: Iterable[int]) -> list[int]:
        return [self.places[number][0] for number in numbers]

    def filled(self, slot: int, arrays: Mapping[int, Any]) -> Any:
        """An argument or a result, with zeros for those of its arrays that are not given."""

        def array_or_zeros(_: object, number: int) -> Any:
            if number in arrays:
                return arrays[number]
            return compat.instantiate_zeros(compat.Zero(self.types[number]))

        (value,) = map_tensors(array_or_zeros, [self._params[slot]], [self._numbers[slot]])
        return value


class _Derivative:
    """The linear map from the tangents of a call's perturbed inputs to those of its outputs."""

    def __init__(
        self,
        call_op: CallOp,
        call: Call,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        saved_structure: Any,
        perturbed: Sequence[int],
    ) -> None:
        self._call_op = call_op
        self._call = call
        self._inputs = _Side(call, dict(enumerate(call.args)), inputs)
        self._outputs = _Side(call, call.outputs, outputs)
        self._saved_structure = saved_structure
        self._perturbed = perturbed

    def __str__(self) -> str:
        return str(self._call)

    def apply(
        self, saved: Sequence[Any], tangents: Sequence[Any], wanted: Sequence[int]
    ) -> list[Any]:
        incoming = dict(zip(self._perturbed, tangents, strict=True))
        return self._derive(self._call.operator.tangent, saved, incoming, wanted)

    def transpose(
        self, saved: Sequence[Any], cotangents: dict[int, Any], wanted: Sequence[int]
    ) -> list[Any]:
        incoming = {number: _conjugate(cotangent) for number, cotangent in cotangents.items()}
        numbers = [self._perturbed[at] for at in wanted]
        gradients = self._derive(self._call.operator.gradient, saved, incoming, numbers)
        return list(map(_conjugate, gradients))

    def _derive(
        self,
        gradient: Gradient,
        saved: Sequence[Any],
        incoming: Mapping[int, Any],
        wanted: Sequence[int],
    ) -> list[Any]:
        """From the derivatives of some arrays on one side, to those of the wanted on the other."""
        source, target = self._inputs, self._outputs
        if gradient.mode is Mode.REVERSE:
            source, target = target, source
        reached = source.slots(incoming)
        needed = target.slots(wanted)
        _check_declared(gradient, reached, needed)
        assert gradient.backward

        derivatives = {
            slot: source.filled(slot, incoming)
            for slot in gradient.grad_output_slots
            if slot in reached or not _may_be_left_out(gradient, slot)
        }
        values = dict(enumerate(self._call.args)) | self._saved_structure.unflatten(saved)
        shapes = {
            slot: self._inputs.types[self._call.args[slot]].shape
            for slot in gradient.shape_slots
            if self._call.args[slot] is not None
        }
        args = gradient.arguments(values, shapes, derivatives, needed)
        results = listed(gradient.backward.op, self._call_op(gradient.backward, args))
        return [
            gradient.of_argument(*target.places[number], results, target.types[number].shape)
            for number in wanted
        ]


def _check_declared(gradient: Gradient, reached: Sequence[int], needed: Sequence[int]) -> None:
    op = gradient.op
    if gradient.backward is None:
        slot = needed[0] if gradient.mode is Mode.REVERSE else reached[0]
        if op.writes and gradient.mode.op_named_by(op) is None:
            raise GradientError(
                f"{gradient.qualified} writes in place and declares no '{gradient.mode.value}', so "
                f"'{op.args[slot].name}' has no {gradient.mode.noun}. Declare one, or pass the "
                "op's arguments through jax.lax.stop_gradient."
            )
        raise GradientError(gradient.refusal(slot))
    for slot in reached:
        if slot not in gradient.grad_output_slots:
            raise GradientError(gradient.refusal(slot, is_incoming=True))
    for slot in needed:
        if slot not in gradient.wiring.gradients:
            raise GradientError(gradient.refusal(slot, is_incoming=False))


def _may_be_left_out(gradient: Gradient, slot: int) -> bool:
    """Whether the op takes None for a derivative that is known to be zero.

    To a gradient op, None says that the result was absent.
    """
    assert gradient.backward
    position = gradient.wiring.wires.index(Wire(Source.GRADIENT, slot))
    return gradient.mode is Mode.FORWARD and gradient.backward.op.args[position].optional


def _conjugate(grad: Any) -> Any:
    """Gradient ops follow torch and Paddle, whose complex gradients are the conjugates of JAX's."""
    return jnp.conj(grad) if jnp.iscomplexobj(grad) else grad


def _is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))
