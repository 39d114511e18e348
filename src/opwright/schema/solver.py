"""Checks a call against its declaration, and finds its results' dtypes and shapes.

native/shapes.cc does the same on the call path, without the messages: when it rejects a call, this
module says why. A property test holds the two equal.

This one also serves graph compilers, whose sizes may be symbols. It leaves any check of a symbol to
the call path, so that tracing adds no guard.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opwright.errors import ArgumentError
from opwright.schema.evaluate import TensorInfo, Undefined, Unknown, differ, evaluate, is_symbolic
from opwright.schema.expressions import INT64, linear_names
from opwright.schema.inferred import inferred_shapes
from opwright.schema.model import MAX_RANK, Condition, Dim, Expr, Item, Kind, Op, Param, TensorType

Shape = tuple[int, ...]


class Solution(NamedTuple):
    combination: int
    # Per result: a shape with -1 for each `?` size, a list of shapes, or None if there is no
    # tensor.
    shapes: tuple[Shape | list[Shape] | None, ...]


class _Tensor(NamedTuple):
    label: str
    declared: TensorType
    info: TensorInfo


class _Check(NamedTuple):
    """An expression in a tensor's shape, and the size or run that it must equal."""

    tensor: _Tensor
    item: Item
    expr: Expr
    actual: int | Shape


def solve(op: Op, given: Mapping[str, Any], infer: Callable[..., object] | None = None) -> Solution:
    """Solve a call, or raise `ArgumentError`.

    `given` holds each argument: a `TensorInfo`, a tuple for a list, a dtype's name, a number, a
    string or None. It may hold, under a result's name, the destination given for that result.
    """
    tensors = list(_tensors(op, given))
    combination = _combination(op, given, tensors)
    solver = _Solver(op, given, op.types(combination))
    solver.bind(tensors)
    for condition in op.require:
        solver.require(condition)
    inferred = inferred_shapes(op, given, infer) if infer else {}
    return Solution(combination, tuple(solver.result(r, inferred) for r in op.results))


def find_combination(op: Op, given: Mapping[str, Any]) -> int:
    """The part of `solve` that needs only dtypes."""
    return _combination(op, given, list(_tensors(op, given)))


def _tensors(op: Op, given: Mapping[str, Any]) -> Iterator[_Tensor]:
    for arg in op.args:
        value = given[arg.name]
        if arg.tensor is None or value is None:
            continue
        if arg.kind is Kind.TENSOR:
            yield _Tensor(arg.name, arg.tensor, value)
        else:
            yield from (
                _Tensor(f"{arg.name}[{i}]", arg.tensor, info) for i, info in enumerate(value)
            )


def _either(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} or {names[-1]}"


def _combination(op: Op, given: Mapping[str, Any], tensors: list[_Tensor]) -> int:
    """The first declared combination of types that every argument agrees with."""
    facts = [
        (arg.name, TensorType(arg.variable, ()), given[arg.name])
        for arg in op.args
        if arg.kind is Kind.DTYPE and given[arg.name] is not None
    ] + [(t.label, t.declared, t.info.dtype) for t in tensors]
    facts += [
        (f"{t.label}.indices", TensorType(t.declared.index, ()), t.info.indices)
        for t in tensors
        if t.declared.csr
    ]
    remaining = list(range(len(op.combinations)))
    fixed_by: dict[str, str] = {}
    for label, declared, dtype in sorted(facts, key=lambda fact: fact[1].compute):
        allowed = [declared.dtype(op.types(c)) for c in remaining]
        if dtype not in allowed:
            narrowed = {declared.dtype(op.types(c)) for c in range(len(op.combinations))} - set(
                allowed
            )
            causes = (
                [fixed_by[declared.element]] if declared.element in fixed_by else fixed_by.values()
            )
            because = f" to go with {' and '.join(causes)}" if narrowed else ""
            expected = _either(list(dict.fromkeys(allowed)))
            raise ArgumentError(f"{op.name}: '{label}' must be {expected}{because}, got {dtype}")
        remaining = [
            c for c, candidate in zip(remaining, allowed, strict=True) if candidate == dtype
        ]
        if declared.element in op.variables:
            fixed_by.setdefault(declared.element, f"{dtype} '{label}'")
    return remaining[0]


class _Solver:
    def __init__(self, op: Op, given: Mapping[str, Any], types: dict[str, str]) -> None:
        self.op, self.types = op, types
        self.values = {name: value for name, value in given.items() if value is not None}
        self.arguments = {arg.name for arg in op.args}  # an absent one stays absent
        self.origins: dict[str, str] = {}  # the tensor that fixed each size
        self.checks: list[_Check] = []

    def bind(self, tensors: list[_Tensor]) -> None:
        """Bind every size that the arguments fix. The rest depend on absent optionals."""
        while True:
            open_before = len(tensors), len(self.values)
            tensors = [tensor for tensor in tensors if not self.match(tensor)]
            if open_before == (len(tensors), len(self.values)):
                self.checks = [check for check in self.checks if not self.settle(check)]
            if open_before == (len(tensors), len(self.values)):
                return

    def match(self, tensor: _Tensor) -> bool:
        """Lay the tensor's sizes over its declared shape. False while two runs are open."""
        items, shape = tensor.declared.shape, tensor.info.shape
        lengths = [self.length(tensor, item) for item in items]
        if lengths.count(None) > 1:
            return False
        spare = len(shape) - sum(length or 0 for length in lengths)
        if spare < 0 or (spare and None not in lengths):
            raise self.mismatch(tensor, [item for item in items if item.is_run])
        position = 0
        for item, length in zip(items, lengths, strict=True):
            end = position + (spare if length is None else length)
            actual = shape[position:end] if item.is_run else shape[position]
            position = end
            if item.expr is not None:
                self.checks.append(_Check(tensor, item, item.expr, actual))
            elif item.kind in (Dim.SIZE, Dim.RUN):
                if item.name not in self.values and item.name not in self.arguments:
                    self.values[item.name], self.origins[item.name] = actual, tensor.label
                if differ(self.values.get(item.name, actual), actual):
                    raise self.mismatch(tensor, [item])
                if item.name in self.origins and not is_symbolic(actual):
                    self.values[item.name] = actual  # a number says more than a symbol
        return True

    def length(self, tensor: _Tensor, item: Item) -> int | None:
        if not item.is_run:
            return 1
        try:
            return None if item.kind is Dim.ANY_RUN else len(self.value(item))
        except Unknown:
            return None
        except Undefined as reason:
            raise self.mismatch(tensor, [item], f"; '{item.text}' has no value: {reason}") from None

    def value(self, item: Item) -> Any:
        return evaluate(item.expr or Expr("name", value=item.name), self.values)

    def settle(self, check: _Check) -> bool:
        """Verify an expression, or solve it for its one unknown. False if it is too early."""
        try:
            try:
                if not differ(evaluate(check.expr, self.values), check.actual):
                    return True
                raise self.mismatch(check.tensor, [check.item])
            except Unknown as unknown:
                name = unknown.name
            if (
                isinstance(check.actual, tuple)
                or name in self.arguments
                or name not in linear_names(check.expr)
            ):
                return False
            offset = evaluate(check.expr, self.values | {name: 0})
            slope = evaluate(check.expr, self.values | {name: 1}) - offset
        except Unknown:
            return False
        except Undefined as reason:
            note = f"; '{check.item.text}' has no value: {reason}"
            raise self.mismatch(check.tensor, [check.item], note) from None
        if not is_symbolic(slope) and slope == 0 and not differ(check.actual, offset):
            return False
        rest = check.actual - offset
        if not is_symbolic((rest, slope)) and (
            slope == 0
            or rest % slope
            or rest // slope < 0
            or rest not in INT64
            or slope not in INT64
        ):
            note = f"; no whole {name} makes {check.item.text} equal {check.actual}"
            raise self.mismatch(check.tensor, [check.item], note)
        self.values[name], self.origins[name] = rest // slope, check.tensor.label
        return True

    def known(self, names: list[str], text: str = "") -> str:
        """The values of `names` for a message, as in " with d = 4096 (from 'x')"."""
        facts = []
        for name in dict.fromkeys(names):
            value = self.values.get(name)
            if isinstance(value, TensorInfo):
                at = f" at address {value.address:#x}" if "aligned" in text else ""
                steps = f" of strides {list(value.strides)}" if "stride" in text else ""
                facts.append(f"'{name}'{steps}{at}" if at or steps else f"'{name}' given")
            elif isinstance(value, tuple) and any(isinstance(v, TensorInfo) for v in value):
                facts.append(f"len({name}) = {len(value)}")
            elif value is not None:
                origin = f" (from '{self.origins[name]}')" if name in self.origins else ""
                facts.append(
                    f"{name} = {list(value) if isinstance(value, tuple) else value!r}{origin}"
                )
        return f" with {', '.join(facts)}" if facts else ""

    def mismatch(self, tensor: _Tensor, items: list[Item], note: str = "") -> ArgumentError:
        declared = tensor.declared.dtype(self.types) + tensor.declared.shape_text
        known = self.known([name for item in items for name in item.names()])
        got = f"{tensor.info.dtype}{list(tensor.info.shape)}"
        return ArgumentError(
            f"{self.op.name}: '{tensor.label}' must be {declared}{known}, got {got}{note}"
        )

    def holds(self, condition: Condition) -> bool | None:
        """None if the condition needs an absent optional."""
        try:
            return bool(evaluate(condition.expr, self.values))
        except Unknown:
            return None
        except Undefined as reason:
            known = self.known(list(condition.expr.names()), condition.text)
            raise ArgumentError(
                f"{self.op.name}: '{condition.text}' has no value{known}: {reason}"
            ) from None

    def require(self, condition: Condition) -> None:
        if is_symbolic(tuple(map(self.values.get, condition.expr.names()))):
            return
        if self.holds(condition) is False:
            known = self.known(list(condition.expr.names()), condition.text)
            raise ArgumentError(f"{self.op.name}: requires {condition.text}, which is false{known}")

    def result(
        self, result: Param, inferred: Mapping[str, Shape | list[Shape] | None]
    ) -> Shape | list[Shape] | None:
        if result.tensor is None or (result.condition and not self.holds(result.condition)):
            return None
        if result.name in inferred:
            shapes = inferred[result.name]
            if shapes is None:
                raise ArgumentError(
                    f"{self.op.name}: {self.op.infer} gave None for result '{result.name}'. "
                    "Return its shape."
                )
            label, dtype = f"{result.name} from {self.op.infer}", result.tensor.dtype(self.types)
            every = shapes if isinstance(shapes, list) else [shapes]
            self.bind([_Tensor(label, result.tensor, TensorInfo(dtype, shape)) for shape in every])
            return shapes
        subject = f"{self.op.name}: result '{result.name}', declared {result.text},"
        shape: list[int] = []
        for item in result.shape:
            try:
                value: Any = -1 if item.kind is Dim.DYNAMIC else self.value(item)
            except Unknown as unknown:
                raise ArgumentError(
                    f"{subject} needs '{unknown.name}', which these arguments leave open. "
                    "Pass the optional or non-empty argument that fixes it."
                ) from None
            except Undefined as reason:
                raise ArgumentError(
                    f"{subject} has no shape{self.known(item.names())}: {reason}"
                ) from None
            sizes = value if item.is_run else [value]
            if item.kind is not Dim.DYNAMIC and any(
                isinstance(size, int) and size < 0 for size in sizes
            ):
                raise ArgumentError(
                    f"{subject} would have a negative size{self.known(item.names())}"
                )
            shape += (size if is_symbolic(size) else int(size) for size in sizes)
        if len(shape) > MAX_RANK:
            raise ArgumentError(
                f"{subject} would have {len(shape)} dimensions. The limit is {MAX_RANK}."
            )
        return tuple(shape)
