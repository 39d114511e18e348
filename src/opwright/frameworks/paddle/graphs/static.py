"""A user's call of an op, added to the Paddle program that is being built."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import paddle

from opwright.errors import ArgumentError
from opwright.frameworks.common.adapter import Adapter, framework_limit
from opwright.frameworks.common.autocast import autocast
from opwright.frameworks.common.devices import find_device
from opwright.frameworks.common.gradient import Gradient, in_place_refusal
from opwright.frameworks.common.operator import (
    Operator,
    declared_dtype,
    map_tensors,
    returned,
    tensors_in,
    tensors_of,
    written_tensors,
)
from opwright.frameworks.common.sites import Node, Port, numbered, stale_graph
from opwright.frameworks.common.tracing import checked_arguments, destinations, result_tensors
from opwright.frameworks.common.values import as_items, dtype_name
from opwright.frameworks.paddle import compat
from opwright.frameworks.paddle.graphs import writes
from opwright.frameworks.paddle.graphs.open_sizes import ResultsDependOnOpenSize, solve_open
from opwright.frameworks.paddle.graphs.programs import fields_of
from opwright.frameworks.paddle.graphs.registry import append
from opwright.frameworks.paddle.graphs.sot import leave_sot
from opwright.schema.dtypes import INEXACT
from opwright.schema.model import Op, Param
from opwright.schema.solver import Solution

# An op with effects takes a token from the one before it, which keeps them in order.
_TOKEN = Port("token", "int32", (1,))
_NEXT_TOKEN = _TOKEN._replace(name="next_token")

_nonces = itertools.count()


def call(adapter: Adapter, operator: Operator, given: Sequence[Any], out: Any, device: Any) -> Any:
    op = operator.op
    _check_expressible(op, given)
    if op.writes or op.effects or out is not None:
        leave_sot()  # it takes every op for pure
    args = checked_arguments(operator, given, "paddle", _is_tensor)
    args = map_tensors(lambda _, tensor: compat.convert_load(tensor), op.args, args)
    recording = [arg.name for arg, value in tensors_of(op.args, args) if _records_gradient(value)]
    if recording and ((op.writes and not op.backward) or out is not None):
        refusal = in_place_refusal(op, recording[0], "paddle")
        raise ArgumentError(f"{refusal} An InputSpec needs stop_gradient=True.")
    if op.writes and _is_in_loop():
        _refuse(op, "it writes in place, and is inside a loop whose condition is a tensor")
    if out is None and compat.mixes_precision():
        args = autocast(op, args, paddle.cast) or args
    if device is not None:
        _, named = find_device(op.name, device, adapter)
        if named != adapter.device(compat.current_place()):
            _refuse(op, f"{op.device_keyword}= names another device than the program's")
    if recording and op.writes:
        results = _add_recorded_write(operator, given, args)
    else:
        results, _ = _add_call(operator, args)
    if out is not None:
        for destination, result in destinations(op, out, results):
            paddle.assign(result, destination)
    return returned(results)


def _refuse(op: Op, reason: str) -> NoReturn:
    leave_sot()
    raise framework_limit(
        f"{op.name} cannot be in a Paddle static graph, since {reason}. "
        "Call it in dynamic mode, or pass full_graph=False."
    ) from None


def _check_expressible(op: Op, given: Sequence[Any]) -> None:
    for param in op.args + op.results:
        if param.csr:
            _refuse(op, f"'{param.name}' is sparse")
        if param in op.results and param.tensor is None:
            _refuse(op, f"its result '{param.name}' is a Python number")
    for arg, value in zip(op.args, given, strict=True):
        is_computed = any(isinstance(item, paddle.pir.Value) for item in as_items(value))
        if arg.tensor is None and is_computed:
            _refuse(op, f"its attribute '{arg.name}' is a value that only the graph knows")


def _is_tensor(value: object) -> bool:
    return isinstance(value, paddle.pir.Value | paddle.Tensor)


def _is_in_loop() -> bool:
    block = compat.insertion_point().block()
    while (parent := block.parent_op).name() != "builtin.module":
        if parent.name() == "pd_op.while":
            return True
        block = parent.get_parent_block()
    return False


def _records_gradient(value: Any) -> bool:
    return not value.stop_gradient and dtype_name(value) in INEXACT and paddle.is_grad_enabled()


def _add_recorded_write(operator: Operator, given: Sequence[Any], args: Sequence[Any]) -> list[Any]:
    """The op writes copies of what its gradient has to do with. Mere state is written as usual."""
    op = operator.op
    gradient = operator.gradient
    slots = {*gradient.tensor_slots, *gradient.grad_output_slots, *gradient.wiring.gradients}
    copied = [arg for slot, arg in enumerate(op.args) if arg.mut and slot in slots]
    written = written_tensors(op, args)

    def copy(arg: Param, value: Any) -> Any:
        if arg not in copied:
            return value
        subject = f"{op.name}: '{arg.name}'"
        if sum(map(value.is_same, written)) > 1:
            raise ArgumentError(
                f"{subject} is written, and shares memory with another argument. Pass a copy."
            )
        if obstacle := writes.obstacle(value):
            raise framework_limit(
                f"{subject} is written in place while a gradient is recorded, {obstacle}."
            )
        return paddle.assign(value)

    results, updated = _add_call(operator, map_tensors(copy, op.args, args), copied)
    olds = [(arg, value) for arg, value in tensors_of(op.args, args) if arg.mut]
    for (arg, old), new in zip(olds, updated, strict=True):
        if arg in copied:
            writes.note(f"{op.name}: '{arg.name}'", old)
            compat.inplace_map.add(paddle.static.default_main_program(), old, new)
    for arg, value in zip(op.args, given, strict=True):
        if arg.mut and isinstance(value, list):  # to_static does not look inside it
            value[:] = map(compat.convert_load, value)
    return results


def _add_call(
    operator: Operator, args: Sequence[Any], copied: Sequence[Param] = ()
) -> tuple[list[Any], list[Any]]:
    """One value for each result, and the new value of each tensor that the op writes.

    Nothing else reads the values of the arguments in `copied`.
    """
    op = operator.op
    try:
        solution = solve_open(operator, args)
    except ResultsDependOnOpenSize:
        _refuse(op, "which results it has depends on a size that the graph leaves open")
    written = written_tensors(op, args)
    arg_numbers, values = numbered(op.args, _read_before_writing(op, args, written))
    result_numbers, _ = numbered(op.results, solution.shapes)
    inputs = [
        Port(f"x{number}", dtype_name(value), tuple(value.shape), _records_gradient(value))
        for number, value in enumerate(values)
    ]
    if op.effects and (token := _last_token()) is not None:
        values.append(token)
        inputs.append(_TOKEN)
    outputs = _output_ports(op, solution, written)
    # Paddle would merge two calls with one key.
    nonce = next(_nonces) if op.effects or op.writes else None
    node = Node(operator, arg_numbers, result_numbers, inputs, outputs, nonce=nonce)
    tensors = _append_padded(node, values)

    def output_value(param: Param, number: int) -> Any:
        return _guard_gradient(operator.gradient, param, node, values, tensors[number], number)

    updated = []
    written_args = [arg for arg, _ in tensors_of(op.args, args) if arg.mut]
    for arg, (output, source) in zip(written_args, node.aliases.items(), strict=True):
        updated.append(output_value(arg, output) if node.has_gradient else tensors[output])
        if arg not in copied:
            _note_write(values[source], updated[-1])
    return map_tensors(output_value, op.results, result_numbers), updated


def check_saved_results(node: Node) -> None:
    """Raise unless the op still gives what the rest of a saved program was built to read."""
    operator = node.operator
    if operator is None:
        return
    op = operator.op
    args = map_tensors(lambda _, number: node.inputs[number], op.args, node.args)
    # A gradient's node takes a tensor in place of its shape.
    args = [node.inputs[arg["shape"]].shape if isinstance(arg, dict) else arg for arg in args]
    try:
        solution = solve_open(operator, args)
    except (ArgumentError, ResultsDependOnOpenSize):
        return  # real sizes may fit. If they do not, running it says so
    types = op.types(solution.combination)
    for result, numbers, shapes in zip(op.results, node.results, solution.shapes, strict=True):
        dtype = declared_dtype(result, types)
        # Running it refuses another number of tensors.
        pairs = zip(tensors_in(result, numbers), tensors_in(result, shapes), strict=False)
        for number, shape in pairs:
            if number >= 0 and not _fits(node.outputs[number], dtype, shape):
                port = node.outputs[number]
                saved = f"{port.dtype}{list(port.shape or ())}"
                change = f"'{result.name}' was {saved}, and is now {dtype}{list(shape)}"
                raise stale_graph(operator, change)


def _fits(port: Port, dtype: str, shape: Sequence[int]) -> bool:
    saved = port.shape or ()
    if port.dtype != dtype or len(saved) != len(shape):
        return False
    return all(old == new or -1 in (old, new) for old, new in zip(saved, shape, strict=True))


def _read_before_writing(op: Op, args: Sequence[Any], written: list[Any]) -> list[Any]:
    """As in an eager call, an input that is also written is read as it was before."""

    def readable(arg: Param, value: Any) -> Any:
        is_overwritten = not arg.mut and any(map(value.is_same, written))
        return paddle.assign(value) if is_overwritten else value

    return map_tensors(readable, op.args, args)


def _output_ports(op: Op, solution: Solution, written: list[Any]) -> list[Port]:
    ports = [
        Port(f"y{number}", dtype, shape)
        for number, (_, dtype, shape) in enumerate(result_tensors(op, solution))
    ]
    for port in ports:
        if not hasattr(paddle, port.dtype):
            raise framework_limit(
                f"{op.name}: Paddle cannot make a result of {port.dtype}. "
                "Use another dtype or framework."
            )
    written_ports = [
        Port(f"y{number}", dtype_name(value), tuple(value.shape))
        for number, value in enumerate(written, len(ports))
    ]
    if op.effects:
        ports.append(_NEXT_TOKEN)
    return ports + written_ports


def _note_write(value: Any, updated: Any) -> None:
    if not value.shape:  # the op has written a reshaped copy
        paddle.assign(updated, value)
    # Later code reads the new value, so that no pass moves it up or merges it with earlier code.
    compat.inplace_map.add(paddle.static.default_main_program(), value, updated)


def _guard_gradient(
    gradient: Gradient, param: Param, node: Node, values: Sequence[Any], tensor: Any, number: int
) -> Any:
    """The node's output `number`, behind a node that refuses a gradient which would be lost."""
    port = node.outputs[number]
    recording = [index for index, source in enumerate(node.inputs) if source.recording]
    if port.dtype not in INEXACT or not recording:
        tensor.stop_gradient = True
        return tensor
    slot = gradient.params.index(param)
    if gradient.backward is None or slot in gradient.grad_output_slots:
        return tensor
    # The guard also takes an input, or nothing would read its gradient and Paddle would drop it.
    source = recording[0]
    guard = Node(None, (), (), [port, node.inputs[source]], [port], gradient.output_refusal(slot))
    (guarded,) = _append_padded(guard.renamed(), [tensor, values[source]])
    return guarded


def _last_token() -> Any:
    for operation in reversed(compat.insertion_point().block().ops):
        names = [name for name, *_ in fields_of(operation).get("outputs", ())]
        if _NEXT_TOKEN.name in names:
            return operation.result(names.index(_NEXT_TOKEN.name))
    return None


def _append_padded(node: Node, values: Sequence[Any]) -> list[Any]:
    """Paddle takes a tensor without dimensions for an absent one, so those travel as [1]."""
    padded = [value if value.shape else value.reshape([1]) for value in values]
    for source in node.aliases.values():
        if not values[source].shape:  # Paddle refuses to write a view
            padded[source] = paddle.assign(padded[source])
    return [
        value if port.shape else value.reshape([])
        for value, port in zip(append(node, padded), node.outputs, strict=True)
    ]
