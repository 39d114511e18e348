"""What an eager autograd keeps of one call, and how it gets the gradients from that."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from opwright.frameworks.common.adapter import Place
from opwright.frameworks.common.csr import Parts
from opwright.frameworks.common.gradient import Gradient
from opwright.frameworks.common.operator import Operator, listed, map_tensors, tensors_in
from opwright.frameworks.common.values import as_items
from opwright.schema.model import Op, Param


class TensorMeta(NamedTuple):
    """Enough of a result to make its gradient from nothing. The values are the framework's own."""

    shape: Any
    dtype: Any
    device: Any
    crows: Any = None  # the pattern, if it is sparse
    cols: Any = None


class Tape:
    """One recorded call.

    Its inputs are the argument tensors that need gradients, and its outputs are the floating `mut`
    arguments and results. The framework's autograd node takes over `saved_tensors` and `outputs`,
    and deletes them here, so that it alone decides how long they live.
    """

    __slots__ = (
        "_attributes",
        "_result_metas",
        "_shapes",
        "_unflatteners",
        "gradient",
        "input_count",
        "outputs",
        "places",
        "saved_tensors",
    )

    def __init__(
        self, gradient: Gradient, values: Sequence[Any], outputs: list[Any], places: list[Place]
    ) -> None:
        self.gradient = gradient
        self.outputs = outputs
        self.places = places  # of the inputs, then of the outputs
        self.input_count = len(places) - len(outputs)
        # Every recorded call runs this, and loops are cheaper than comprehensions in Python 3.11.
        self.saved_tensors: list[Any] = []
        for slot in gradient.tensor_slots:
            self.saved_tensors.append(values[slot])
        self._attributes: dict[int, Any] = {}
        for slot in gradient.attribute_slots:
            self._attributes[slot] = values[slot]
        self._shapes: dict[int, Any] = {}
        for slot in gradient.shape_slots:
            self._shapes[slot] = None if values[slot] is None else tuple(values[slot].shape)
        if not gradient.is_simple:
            self._flatten_saved_tensors()
            self._keep_result_metas(values)

    def _flatten_saved_tensors(self) -> None:
        """Autograd saves only dense tensors, so lists and `Parts` are taken apart."""
        self._unflatteners = [_unflattener(value) for value in self.saved_tensors]
        self.saved_tensors = [leaf for value in self.saved_tensors for leaf in _flatten(value)]

    def _keep_result_metas(self, values: Sequence[Any]) -> None:
        slots = self.gradient.grad_output_slots
        self._result_metas = map_tensors(
            lambda _, result: self.tensor_meta(result),
            [self.gradient.params[slot] for slot in slots],
            [values[slot] for slot in slots],
        )

    def tensor_meta(self, result: Any) -> TensorMeta:
        raise NotImplementedError

    def materialize_grad(self, grad: Any, meta: TensorMeta | None) -> Any:
        """A result's gradient in the result's own form: zeros for None, and on its pattern.

        `meta` is None for the only result of a simple op, which is dense and has a gradient.
        """
        raise NotImplementedError

    def call(self, operator: Operator, args: list[Any]) -> list[Any]:
        return listed(operator.op, operator.function(*args))

    def inputs_without_gradient(self) -> list[int]:
        """The inputs for which the gradient op returns nothing."""
        declared = self.gradient.wiring.gradients
        return [
            number
            for number, ((slot, _), _) in enumerate(self.places[: self.input_count])
            if slot not in declared
        ]

    def outputs_with_lost_gradient(self, grad_outputs: Sequence[Any]) -> list[int]:
        """The outputs that have a gradient which the gradient op does not take."""
        taken = self.gradient.grad_output_slots
        return [
            number
            for number, ((slot, _), _) in enumerate(self.places[self.input_count :])
            if slot not in taken and grad_outputs[number] is not None
        ]

    def input_refusal(self, number: int) -> str:
        (slot, _), _ = self.places[number]
        return self.gradient.input_refusal(slot)

    def output_refusal(self, number: int) -> str:
        (slot, _), _ = self.places[self.input_count + number]
        return self.gradient.output_refusal(slot)

    def backward(
        self, saved_tensors: Sequence[Any], grad_outputs: Sequence[Any], needed: Sequence[int]
    ) -> list[Any]:
        """The gradient of each input whose number is in `needed`, and None for the others.

        It is None too where the gradient op returns none.
        """
        gradient = self.gradient
        grad_inputs: list[Any] = [None] * self.input_count
        if gradient.backward is None:
            return grad_inputs
        if gradient.is_simple:
            grads = {gradient.grad_output_slots[0]: self.materialize_grad(grad_outputs[0], None)}
        else:
            leaves = iter(saved_tensors)
            saved_tensors = [unflatten(leaves) for unflatten in self._unflatteners]
            grads = self._grads_by_slot(grad_outputs)
        values = self._attributes | dict(zip(gradient.tensor_slots, saved_tensors, strict=True))
        slots = self._slots_of(needed) if gradient.takes_mask else None
        args = gradient.arguments(values, self._shapes, grads, slots)
        results = self.call(gradient.backward, args)
        for number in needed:
            (slot, index), shape = self.places[number]
            if slot in gradient.wiring.gradients:
                grad_inputs[number] = gradient.of_argument(slot, index, results, shape)
        return grad_inputs

    def _slots_of(self, numbers: Sequence[int]) -> list[int]:
        return [slot for (slot, _), _ in map(self.places.__getitem__, numbers)]

    def _grads_by_slot(self, grad_outputs: Sequence[Any]) -> dict[int, Any]:
        positions = [position for position, _ in self.places[self.input_count :]]
        given = dict(zip(positions, grad_outputs, strict=True))
        grads = {}
        for slot, meta in zip(self.gradient.grad_output_slots, self._result_metas, strict=True):
            if isinstance(meta, list):
                grads[slot] = [
                    self.materialize_grad(given.get((slot, index)), item)
                    for index, item in enumerate(meta)
                ]
            elif meta is not None:
                grads[slot] = self.materialize_grad(given.get((slot, 0)), meta)
        return grads


def tensors_at(
    params: Sequence[Param], values: Sequence[Any], places: Sequence[Place]
) -> list[Any]:
    return [tensors_in(params[slot], values[slot])[index] for (slot, index), _ in places]


def replace_written(
    op: Op, values: Sequence[Any], slots: Collection[int], replace: Callable[[Any], Any]
) -> list[Any]:
    """A call's values, with each tensor replaced in the `mut` arguments among `slots`."""
    replaced = list(values)
    for slot, arg in enumerate(op.args):
        if arg.mut and slot in slots:
            (replaced[slot],) = map_tensors(lambda _, old: replace(old), [arg], [values[slot]])
    return replaced


def _flatten(value: Any) -> Sequence[Any]:
    if isinstance(value, Parts):
        return value.crows, value.cols, value.values
    return as_items(value)


def _unflattener(value: Any) -> Callable[[Iterator[Any]], Any]:
    """What puts a value together again from its leaves. It holds none of them."""
    if isinstance(value, Parts):
        shape = value.shape
        return lambda leaves: Parts(next(leaves), next(leaves), next(leaves), shape)
    if isinstance(value, list | tuple):
        count = len(value)
        return lambda leaves: [next(leaves) for _ in range(count)]
    return next
