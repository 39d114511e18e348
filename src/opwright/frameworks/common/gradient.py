"""How an op's gradient op is called, which is the same in every framework.

A slot is a position among the forward op's arguments, followed by its results.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opwright.errors import ArgumentError, GradientError
from opwright.frameworks.common.operator import Operator, operator_of, tensors_in
from opwright.schema.evaluate import differ
from opwright.schema.model import Kind, Op
from opwright.schema.needed import ALL_NEEDED, needed_mask
from opwright.schema.wiring import Mode, Source, Wiring, name_faults, wire


class Gradient:
    """How one op's gradient is computed, or why it cannot be.

    In forward mode `backward` is the jvp op, and the gradients that come and go are tangents.
    """

    def __init__(self, forward: Operator, mode: Mode = Mode.REVERSE) -> None:
        op = forward.op
        self.forward = forward
        self.op = op
        self.mode = mode
        self.qualified = forward.qualified
        self.params = op.args + op.results
        self._is_derived = forward.is_derived
        self.backward: Operator | None = None
        self.wiring = Wiring((), {})
        self._why_no_backward = f"declares no '{mode.value}'"
        name = mode.op_named_by(op)
        if name in forward.home.functions:
            backward = operator_of(forward.home.functions[name])
            # A wheel may be older than the build's check of this.
            if fault := next(name_faults(op, backward.op, mode), None):
                _, message = fault
                self._why_no_backward = f"has a '{mode.value}' that does not fit it ({message})"
            else:
                self.backward = backward
                self.wiring = wire(op, backward.op, mode)

        # What the gradient op takes: the values of some slots, the shapes of others, and the
        # gradients of some results.
        value_slots = self._slots(Source.VALUE)
        self.tensor_slots = [slot for slot in value_slots if self.params[slot].tensor]
        self.attribute_slots = [slot for slot in value_slots if not self.params[slot].tensor]
        self.shape_slots = self._slots(Source.SHAPE)
        self.grad_output_slots = self._slots(Source.GRADIENT)
        self.takes_mask = bool(self._slots(Source.NEEDED))
        # With one dense result and no lists, nothing needs flattening or filling with zeros.
        self.is_simple = len(op.results) == 1 and not any(
            param.csr or param.mut or param.kind is Kind.TENSORS for param in self.params
        )

    def _slots(self, wanted: Source) -> list[int]:
        return [slot for source, slot in self.wiring.wires if source is wanted]

    def arguments(
        self,
        values: Mapping[int, Any],
        shapes: Mapping[int, Any],
        gradients: Mapping[int, Any],
        needed: Iterable[int] | None = None,
    ) -> list[Any]:
        """The gradient op's arguments, from what is known of each slot.

        `needed` has the slots whose gradients are asked for. None stands for all.
        """
        results = self.wiring.gradients
        mask = ALL_NEEDED
        if needed is not None:
            mask = needed_mask(results[slot] for slot in needed if slot in results)
        known = {Source.VALUE: values, Source.SHAPE: shapes, Source.GRADIENT: gradients}
        return [
            mask if source is Source.NEEDED else known[source].get(slot)
            for source, slot in self.wiring.wires
        ]

    def of_argument(self, slot: int, index: int, results: Sequence[Any], shape: Any) -> Any:
        """One tensor's gradient among the gradient op's results. `index` is its place in a list."""
        assert self.backward
        arg = self.params[slot]
        gradients = tensors_in(arg, results[self.wiring.gradients[slot]])
        if index >= len(gradients):
            got = "none"
        elif differ(tuple(gradients[index].shape), tuple(shape)):
            got = f"the shape {list(gradients[index].shape)}"
        else:
            return gradients[index]
        raise GradientError(
            f"{self.backward.qualified} must give '{arg.name}' a {self.mode.noun} of the shape "
            f"{list(shape)}, and gave {got}. Correct its declaration."
        )

    def input_refusal(self, slot: int) -> str:
        """Why this argument's old value has no gradient, or its tangent has nowhere to go."""
        return self.refusal(slot, is_incoming=self.mode is Mode.FORWARD)

    def output_refusal(self, slot: int) -> str:
        """The same for a result, or for the new value of a `mut` argument."""
        return self.refusal(slot, is_incoming=self.mode is Mode.REVERSE)

    def refusal(self, slot: int, is_incoming: bool | None = None) -> str:
        """Why no gradient reaches this argument, or leaves this result.

        A `mut` argument's gradient goes both ways, so for one `is_incoming` says which is meant.
        """
        name = self.params[slot].name
        noun = self.mode.noun
        wired = name + self.mode.suffix
        if self.backward is None and self._is_derived:
            return (
                f"{self.qualified} has no {noun}, since 'backward: auto' stops at the second "
                "order. For a third, write the gradient ops by hand."
            )
        if self.backward is None:
            return (
                f"{self.qualified} {self._why_no_backward}, so '{name}' has no {noun}. "
                "Declare one, or detach the op's arguments."
            )
        backward = self.backward.op.name
        if is_incoming is None:
            is_incoming = slot not in self.mode.outgoing(self.op)
        if not is_incoming:
            source = f"'{name}'" if self.mode is Mode.REVERSE else "the op's arguments"
            return (
                f"{self.qualified}: '{name}' needs a {noun}, and {backward} returns no "
                f"'{wired}'. Add that result, or detach {source}."
            )
        role = "argument" if slot < len(self.op.args) else "result"
        return (
            f"{self.qualified}: a {noun} has reached the {role} '{name}', and {backward} takes "
            f"no '{wired}'. Add that argument, or detach '{name}'."
        )


@functools.cache
def gradients_served_by(operator: Operator) -> list[Gradient]:
    """Those whose gradient op or jvp op it is.

    A forward op that is itself a derivative of this one is left out, so that following them ends.
    """
    derivatives_of = {
        name: [str(declaration.get(mode.value, "")).strip() for mode in Mode]
        for name, declaration in operator.module_declarations.items()
    }
    descendants = [operator.op.name]
    for name in descendants:  # it grows as it is walked
        for derivative in derivatives_of.get(name, ()):
            if derivative not in descendants:
                descendants.append(derivative)
    served = []
    for name, derivatives in derivatives_of.items():
        if operator.op.name in derivatives and name not in descendants:
            forward = operator_of(operator.home.functions[name])
            both = (forward.gradient, forward.tangent)
            served += [gradient for gradient in both if gradient.backward is operator]
    return served


def is_derivative(operator: Operator) -> bool:
    """Whether it is the gradient op or the jvp op of another."""
    return bool(gradients_served_by(operator))


def primal_ops(operator: Operator) -> list[Op]:
    """Those that it is a derivative of, to any order, and that are none themselves.

    Only their declarations promise anything of a derivative's cases. The gradient of a mean has a
    leading `...` too.
    """
    primals = []
    for gradient in gradients_served_by(operator):
        primals += primal_ops(gradient.forward) or [gradient.op]
    return primals


def in_place_refusal(op: Op, name: str, framework: str) -> ArgumentError:
    writes = f"{op.out_keyword}= is given"
    if op.writes and not op.backward:
        writes = "the op writes in place and declares no 'backward'"
    return ArgumentError(
        f"{op.name}: '{name}' records a gradient, which cannot be kept when {writes}. "
        f"Detach it, or call the op under {framework}.no_grad()."
    )


def leaf_refusal(subject: str, what: str, framework: str) -> ArgumentError:
    """For a `mut` argument whose place in the graph autograd cannot change."""
    return ArgumentError(
        f"{subject} is written in place while a gradient is recorded, so it cannot be {what}. "
        f"Pass x.clone(), or call the op under {framework}.no_grad()."
    )
