"""A call of an op as a node of a graph, and the text that names it there.

A framework stores that key with the node and hands it to the call module, which asks `describe`
once what it means. Saved graphs hold keys, so their form is a format: docs/formats.md describes it.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from opwright.errors import UnavailableError
from opwright.frameworks.common.fingerprints import op_fingerprint
from opwright.frameworks.common.gradient import Gradient
from opwright.frameworks.common.operator import (
    Operator,
    map_tensors,
    operator_of,
    tensors_in,
    tensors_of,
    written_tensors,
)
from opwright.imported import find_module
from opwright.schema.dtypes import INDEX, INEXACT
from opwright.schema.model import Kind, Op, Param

FORMAT = 1


class Port(NamedTuple):
    """One tensor that enters or leaves a node."""

    name: str
    dtype: str
    shape: tuple[int, ...] | None = None  # with -1 for an open size. Only Paddle needs it
    recording: bool = False


@dataclass(frozen=True)
class Node:
    operator: Operator | None
    args: Sequence[Any]  # attributes as they are, and the number of an input for each tensor
    results: Sequence[Any]  # the number of an output for each tensor
    inputs: Sequence[Port]
    outputs: Sequence[Port]  # the results, any token, then the `mut` arguments
    refusal: str | None = None  # see OwSite
    nonce: int | None = None  # keeps a graph from merging this node with its like
    # It is some node's gradient. Nothing then guards an output whose gradient its own cannot take.
    derived: bool = False

    @property
    def aliases(self) -> dict[int, int]:
        """For each output that is a `mut` argument, its input."""
        written = written_tensors(self.operator.op, self.args) if self.operator else []
        first_output = len(self.outputs) - len(written)
        return dict(enumerate(written, first_output))

    @property
    def has_gradient(self) -> bool:
        """A node that writes has one only if it was traced for that, and so writes copies."""
        if self.aliases:
            return any(port.recording for port in self.inputs)
        return bool(self.outputs)

    @property
    def key(self) -> str:
        fields = {
            "format": FORMAT,
            "args": self.args,
            "results": self.results,
            "inputs": self.inputs,
            "outputs": self.outputs,
            "refusal": self.refusal,
            "nonce": self.nonce,
            "derived": self.derived,
        }
        if self.operator:
            fields["module"] = self.operator.home.name
            fields["edition"] = self.operator.home.edition
            fields["op"] = self.operator.op.name
            fields["signature"] = _signature(self.operator)
            fields["declaration"] = op_fingerprint(self.operator.op)  # only for caches' keys
        return json.dumps(fields, separators=(",", ":"))

    def renamed(self) -> Node:
        """With the names of a forward node."""
        inputs = [port._replace(name=f"x{i}") for i, port in enumerate(self.inputs)]
        outputs = [port._replace(name=f"y{i}") for i, port in enumerate(self.outputs)]
        return dataclasses.replace(self, inputs=inputs, outputs=outputs)

    def gradient_port(self, port: Port) -> Port:
        """The gradient of one of this node's tensors, named as Paddle names it."""
        name = f"{port.name}@GRAD"
        if any(other.name == name for other in (*self.inputs, *self.outputs)):
            name += "@NEW"
        return port._replace(name=name, recording=True)

    def gradient(self, needed: Collection[Port] | None = None) -> Node:
        """The node that computes this one's gradient, or that refuses to.

        `needed` has the inputs whose gradients are asked for. None stands for all.
        """
        if refusal := self._gradient_refusal():
            return self._refusing_node(refusal)
        assert self.operator
        return self._backward_node(self.operator.gradient, needed)

    def _refusing_node(self, refusal: str) -> Node:
        inputs = [port for port in self.inputs if port.dtype in INEXACT]
        grad_inputs = [self.gradient_port(port) for port in inputs]
        grad_outputs = [self.gradient_port(port) for port in self.outputs if port.dtype in INEXACT]
        return Node(None, (), (), inputs + grad_outputs, grad_inputs, refusal, derived=True)

    def _backward_node(self, gradient: Gradient, needed: Collection[Port] | None) -> Node:
        assert gradient.backward
        op = gradient.op
        backward = gradient.backward.op
        arg_ports = map_tensors(lambda _, number: self.inputs[number], op.args, self.args)
        after = self._ports_after_the_call(op)
        grad_ports = map_tensors(lambda _, port: self.gradient_port(port), gradient.params, after)
        needed_slots = [
            slot
            for slot in gradient.wiring.gradients
            if needed is None
            or any(port in needed for port in tensors_in(op.args[slot], arg_ports[slot]))
        ]
        values = gradient.arguments(
            dict(enumerate(after)),
            dict(enumerate(arg_ports)),
            dict(enumerate(grad_ports)),
            needed_slots,
        )

        inputs: list[Port] = []
        args = map_tensors(lambda _, port: _number(port, inputs), backward.args, values)
        # A port that is left stands for its shape. The node takes that tensor in the shape's place.
        args = [{"shape": _number(arg, inputs)} if isinstance(arg, Port) else arg for arg in args]

        outputs: list[Port] = []

        def output_number(_: Param, port: Port) -> int:
            return _number(self.gradient_port(port), outputs) if port.dtype in INEXACT else -1

        differentiated: list[Any] = [None] * len(backward.results)
        for slot, index in gradient.wiring.gradients.items():
            if slot in needed_slots or not backward.results[index].may_be_absent:
                differentiated[index] = arg_ports[slot]
        results = map_tensors(output_number, backward.results, differentiated)
        return Node(gradient.backward, args, results, inputs, outputs, derived=True)

    def _ports_after_the_call(self, op: Op) -> list[Any]:
        """A value for each slot, with ports for tensors. Those of `mut` arguments are outputs."""
        output_of = {source: output for output, source in self.aliases.items()}

        def output(_: Param, number: int) -> Port:
            return self.outputs[number]._replace(recording=True)

        def argument(arg: Param, number: int) -> Port:
            return output(arg, output_of[number]) if arg.mut else self.inputs[number]

        args = map_tensors(argument, op.args, self.args)
        return args + map_tensors(output, op.results, self.results)

    def _gradient_refusal(self) -> str | None:
        if self.operator is None:
            return self.refusal
        gradient = self.operator.gradient
        op = gradient.op
        for slot, (arg, value) in enumerate(zip(op.args, self.args, strict=True)):
            if slot in gradient.wiring.gradients:
                continue
            for port in _floating_ports(arg, value, self.inputs):
                if port.recording or gradient.backward is None:
                    return gradient.refusal(slot)
        if self.derived:
            results = zip(op.results, self.results, strict=True)
            for slot, (result, value) in enumerate(results, len(op.args)):
                is_taken = slot in gradient.grad_output_slots
                if not is_taken and _floating_ports(result, value, self.outputs):
                    return gradient.refusal(slot)
        return None if gradient.backward else gradient.refusal(0)


def _number(port: Port, ports: list[Port]) -> int:
    """The place of `port` in `ports`, to which it is added if it is new."""
    if port not in ports:
        ports.append(port)
    return ports.index(port)


def _floating_ports(param: Param, numbers: Any, ports: Sequence[Port]) -> list[Port]:
    present = [ports[number] for number in tensors_in(param, numbers) if number >= 0]
    return [port for port in present if port.dtype in INEXACT]


def numbered(params: Sequence[Param], values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The values with a number in place of each tensor, and those tensors."""
    numbers = itertools.count()
    tensors = [tensor for _, tensor in tensors_of(params, values)]
    return map_tensors(lambda *_: next(numbers), params, values), tensors


def signature_parts(params: Sequence[Param]) -> list[str]:
    """What must not change in arguments or results for a saved call to mean the same."""
    parts = []
    for param in params:
        part = f"{param.name}:{param.kind.name.lower()}"
        parts.append(f"mut {part}" if param.mut else part)
    return parts


def _signature(operator: Operator) -> str:
    return ",".join(signature_parts(operator.op.args + operator.op.results))


def stale_graph(operator: Operator, change: str) -> UnavailableError:
    return UnavailableError(
        f"this graph calls {operator.qualified}, which has changed: {change}. "
        "Save the graph again, or install the version that it was saved with."
    )


def read_node(key: str) -> Node:
    fields = json.loads(key)
    if fields["format"] > FORMAT:
        raise UnavailableError(
            f"this graph calls an op in format {fields['format']}, and this opwright reads up to "
            f"{FORMAT}. Upgrade opwright."
        )
    return Node(
        operator=_read_operator(fields) if "op" in fields else None,
        args=fields["args"],
        results=fields["results"],
        inputs=[_read_port(*port) for port in fields["inputs"]],
        outputs=[_read_port(*port) for port in fields["outputs"]],
        refusal=fields["refusal"],
        derived=fields["derived"],
    )


def _read_port(name: str, dtype: str, shape: list[int] | None, recording: bool) -> Port:
    return Port(name, dtype, None if shape is None else tuple(shape), recording)


def _read_operator(fields: dict[str, Any]) -> Operator:
    name = fields["op"]
    module = fields["module"]
    home = find_module(module, fields["edition"])
    if home is None:
        raise UnavailableError(f"this graph calls {module}.{name}. Import {module} first.")
    operator = operator_of(home.functions[name]) if name in home.functions else None
    if operator is None or _signature(operator) != fields["signature"]:
        now = f"is now ({_signature(operator)})" if operator else "is no longer declared"
        raise UnavailableError(
            f"this graph calls {module}.{name}({fields['signature']}), which {now}. "
            "Save the graph again, or install the version that it was saved with."
        )
    _check_arguments(operator, fields["args"])
    return operator


def _check_arguments(operator: Operator, saved: Sequence[Any]) -> None:
    args = operator.op.args
    if len(saved) != len(args):
        raise stale_graph(operator, f"it took {len(saved)} arguments, and now takes {len(args)}")
    for arg, value in zip(args, saved, strict=True):
        if value is None and not arg.optional:
            raise stale_graph(operator, f"'{arg.name}' was left out, and is no longer optional")


def describe(key: str, order: int) -> SimpleNamespace:
    """A node, or its gradient of some order, in the form that native/graph/site.cc reads."""
    node = read_node(key)
    for _ in range(order):
        node = node.gradient()
    operator = node.operator
    params = operator.op.args + operator.op.results if operator else ()
    aliases = node.aliases
    return SimpleNamespace(
        function=operator.function if operator else None,
        refusal=node.refusal,
        derived=node.derived,
        links=list(map(_link, params, [*node.args, *node.results])),
        scalars=[port.shape == () for port in node.inputs],
        outputs=[
            SimpleNamespace(
                dtype=INDEX[port.dtype], shape=port.shape or (), alias=aliases.get(number, -1)
            )
            for number, port in enumerate(node.outputs)
        ],
    )


def _link(param: Param, value: Any) -> SimpleNamespace:
    """Where an argument comes from, or a result goes: a constant, or some of the node's tensors."""
    if param.kind is Kind.INTS and isinstance(value, dict):
        return SimpleNamespace(constant=None, tensors=[value["shape"]])
    if param.tensor is None or value is None:
        return SimpleNamespace(constant=value, tensors=None)
    numbers = value if param.optional_items else tensors_in(param, value)
    return SimpleNamespace(constant=None, tensors=numbers)
