"""Declares the ops that `backward: auto` adds, as a user would have."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from opwright.build.derive.checks import BY_HAND, cannot_derive, has_gradient
from opwright.build.derive.shapes import Piece, Shapes
from opwright.errors import fail_on
from opwright.schema.declare import declare
from opwright.schema.model import NEEDED, Kind, Op, Param
from opwright.schema.source import Problems
from opwright.schema.wiring import Mode, input_slots, name_faults, output_slots
from opwright.shapes_like import function_for
from opwright.util.text import unused_name


class Derivative(NamedTuple):
    op: Op
    # For each of the parent's tensors that it does not take, where its sizes are, if that is known.
    pieces: dict[Param, list[Piece]]


def redeclared(op: Op, **keys: str) -> Op:
    return _declared(op, op.name, json.loads(op.written) | keys)


def _declared(parent: Op, name: str, body: dict[str, Any]) -> Op:
    problems = Problems()
    op = declare(name, body, parent.at, problems)
    fail_on(cannot_derive(parent, f"{line} {BY_HAND}") for line in problems.lines())
    assert op
    return op


def derivative(
    parent: Op, name: str, mode: Mode, saved: Collection[Param] | None, lost: Collection[Param]
) -> Derivative:
    """The gradient op or the jvp op of `parent`.

    A gradient op takes the `saved` tensors, or with None all the arguments. The `lost` arguments
    have no derivative.
    """
    writer = _Writer(parent, mode, lost)
    if mode is Mode.FORWARD:
        writer.take(parent.args + parent.results)
    else:
        writer.take(parent.args if saved is None else saved)
    op = _declared(parent, name, writer.body())
    fail_on(cannot_derive(parent, message) for _, message in name_faults(parent, op, mode))
    return Derivative(op, writer.pieces)


def _tensor_text(param: Param, shape: str) -> str:
    assert param.tensor
    element = f"compute[{param.tensor.element}]" if param.tensor.compute else param.tensor.element
    text = f"{'host ' if param.host else ''}{element}[{shape}]"
    return f"list[{text}]" if param.kind is Kind.TENSORS else text


def _optional(text: str, is_optional: bool) -> str:
    return f"{text} | None" if is_optional else text


class _Writer:
    def __init__(self, parent: Op, mode: Mode, lost: Collection[Param]) -> None:
        self.parent = parent
        self.mode = mode
        self.params = parent.args + parent.results
        inputs = [arg for arg in self._with_gradients(input_slots(parent)) if arg not in lost]
        outputs = self._with_gradients(output_slots(parent))
        self.incoming = outputs if mode is Mode.REVERSE else inputs
        self.outgoing = inputs if mode is Mode.REVERSE else outputs
        self.taken: list[Param] = []
        self.pieces: dict[Param, list[Piece]] = {}
        self.names = {param.name for param in self.params} | {name for name, _ in parent.aliases}
        self.names |= {name for p in self.params for item in p.shape for name in item.names()}
        self.args: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        self.present_as: dict[Param, str] = {}  # the argument that is None when the tensor is

    def _with_gradients(self, slots: list[int]) -> list[Param]:
        return [self.params[slot] for slot in slots if has_gradient(self.parent, self.params[slot])]

    @property
    def has_lists(self) -> bool:
        return any(param.kind is Kind.TENSORS for param in self.outgoing)

    @property
    def shaping(self) -> list[Param]:
        """The tensors whose shapes and dtypes each call has. A tangent may be left out."""
        return self.taken + self.incoming if self.mode is Mode.REVERSE else self.taken

    def take(self, wanted: Collection[Param]) -> None:
        """Those, and the tensors whose shape or dtype it could not be told in another way."""
        tensors = [param for param in self.params if param.tensor]
        self.taken = [param for param in tensors if param in wanted or param.host]
        shapes = Shapes(self.parent, self.shaping)
        for param in tensors:
            # With a list among the results, `infer` gives each the shape of an argument.
            gives_shape = self.has_lists and param in self.outgoing
            is_known = param in self.shaping or self._can_do_without(param, shapes)
            if param not in self.taken and (gives_shape or not is_known):
                self.taken.append(param)

    def _can_do_without(self, param: Param, shapes: Shapes) -> bool:
        assert param.tensor
        told = {
            other.tensor.element
            for other in self.shaping
            if other.tensor and not other.tensor.compute and not other.may_be_absent
        }
        if param.tensor.element in set(self.parent.variables) - told:
            return False
        if param.kind is Kind.TENSORS:
            return False
        if param in self.parent.args:
            return f"{param.name}_shape" not in self.names
        return not param.may_be_absent and shapes.pieces(param) is not None

    def body(self) -> dict[str, Any]:
        shapes = Shapes(self.parent, self.shaping)
        for param in self.params:
            self._add_value(param, shapes)
        for param in self.incoming:
            text = _tensor_text(param, shapes.text(param))
            wired = param.name + self.mode.suffix
            if self.mode is Mode.FORWARD:
                # torch's dispatcher does not look inside an optional list, so vmap would miss it.
                is_optional = param.kind is Kind.TENSOR or param.may_be_absent
                self._add_renamed(wired, f"{param.name}_dot", _optional(text, is_optional))
            elif param.mut:  # its gradient goes out under that name too
                name = self._add_renamed(wired, f"{wired}_in", _optional(text, param.may_be_absent))
                self.present_as.setdefault(param, name)
            else:
                self.args[wired] = _optional(text, param.may_be_absent)
        noun = "gradient" if self.mode is Mode.REVERSE else "jvp"
        body = {
            "doc": f"The {noun} of {self.parent.name}, which opwright has derived.",
            "types": json.loads(self.parent.written).get("types", ""),
            "args": self.args,
            "returns": {p.name + self.mode.suffix: self._result(p, shapes) for p in self.outgoing},
            "aliases": self.aliases,
        }
        if self.has_lists:
            places = [list(self.args).index(self.present_as[param]) for param in self.outgoing]
            body["infer"] = function_for(places)
        return {key: value for key, value in body.items() if value}

    def _add_renamed(self, wired: str, own: str, text: str) -> str:
        """An argument with a name of its own, so that the next order can tell it from others."""
        name = unused_name(own, self.names)
        self.args[name] = text
        self.aliases[wired] = name
        return name

    def _add_value(self, param: Param, shapes: Shapes) -> None:
        if param.tensor is None:
            if param in self.parent.args and param.reaches_kernel:
                self.args[param.name] = _optional(param.kind.value, param.optional)
        elif param in self.taken:
            text = _optional(_tensor_text(param, shapes.text(param)), param.may_be_absent)
            if self.mode is Mode.FORWARD and (param.mut or param in self.parent.results):
                self.present_as[param] = self._add_renamed(param.name, f"{param.name}_value", text)
            else:
                self.args[param.name] = text
                self.present_as[param] = param.name
        elif param not in self.incoming:
            pieces = shapes.pieces(param)
            if pieces is not None:
                self.pieces[param] = pieces
            if pieces is None or param.optional:
                self.present_as[param] = f"{param.name}_shape"
                self.args[f"{param.name}_shape"] = _optional("list[int]", param.optional)

    def _result(self, param: Param, shapes: Shapes) -> str:
        is_known = param in self.shaping or param in self.pieces
        text = _tensor_text(param, shapes.text(param) if is_known else f"*{param.name}_shape")
        conditions = []
        sizes = {name for other in self.params for item in other.shape for name in item.names()}
        if self.mode is Mode.REVERSE and NEEDED not in {*self.args, *sizes}:
            conditions.append(NEEDED)
        if param.may_be_absent:
            conditions.append(f"{self.present_as[param]} is not None")
        return f"{text} if {' and '.join(conditions)}" if conditions else text
