"""Checks a call against its declaration, and finds its results' dtypes and shapes.

call/shapes.h does the same on the call path, without the messages: when it rejects a call, this
module says why. A property test holds the two equal.

This one also serves graph compilers, whose sizes may be symbols. It leaves any check of a symbol to
the call path, so that tracing adds no guard.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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


class _GivenDType(NamedTuple):
    label: str
    declared: TensorType  # only its element type matters
    dtype: str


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
    return Solution(combination, tuple(solver.result(result, inferred) for result in op.results))


def bound_sizes(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    """The value of each name in the arguments' shapes, for a valid call."""
    tensors = list(_tensors(op, given))
    solver = _Solver(op, given, op.types(_combination(op, given, tensors)))
    solver.bind(tensors)
    return {name: solver.values[name] for name in op.argument_sizes if name in solver.values}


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
            for index, info in enumerate(value):
                label = f"{arg.name}[{index}]"
                if info is not None:
                    yield _Tensor(label, arg.tensor, info)
                elif not arg.optional_items:
                    raise ArgumentError(f"{op.name}: '{label}' must be a tensor, got None")


def _either(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} or {names[-1]}"


def _given_dtypes(op: Op, given: Mapping[str, Any], tensors: list[_Tensor]) -> list[_GivenDType]:
    """In the order in which they narrow the combinations. A `compute[T]` says least about T."""
    dtypes = [
        _GivenDType(arg.name, TensorType(arg.variable, ()), given[arg.name])
        for arg in op.args
        if arg.kind is Kind.DTYPE and given[arg.name] is not None
    ]
    dtypes += [_GivenDType(label, declared, info.dtype) for label, declared, info in tensors]
    dtypes += [
        _GivenDType(f"{label}.indices", TensorType(declared.index, ()), info.indices)
        for label, declared, info in tensors
        if declared.csr
    ]
    return sorted(dtypes, key=lambda dtype: dtype.declared.compute)


def _combination(op: Op, given: Mapping[str, Any], tensors: list[_Tensor]) -> int:
    """The first declared combination of types that every argument agrees with."""
    every = range(len(op.combinations))
    remaining = list(every)
    fixed_by: dict[str, str] = {}  # for each type variable, the first argument that has it
    for label, declared, dtype in _given_dtypes(op, given, tensors):
        allowed = {combination: declared.dtype(op.types(combination)) for combination in remaining}
        remaining = [combination for combination in allowed if allowed[combination] == dtype]
        if not remaining:
            expected = _either(list(dict.fromkeys(allowed.values())))
            possible = {declared.dtype(op.types(combination)) for combination in every}
            if possible != set(allowed.values()):
                cause = fixed_by.get(declared.element) or " and ".join(fixed_by.values())
                expected += f" to go with {cause}"
            raise ArgumentError(f"{op.name}: '{label}' must be {expected}, got {dtype}")
        if declared.element in op.variables:
            fixed_by.setdefault(declared.element, f"{dtype} '{label}'")
    for arg in op.args:
        if arg.follows and given[arg.name] is None:
            remaining = _with_default_dtype(op, arg, remaining)
    return remaining[0]


def _with_default_dtype(op: Op, arg: Param, combinations: list[int]) -> list[int]:
    """Those in which U is T, for a `dtype[U] = T` that was left out."""
    every = {combination: op.types(combination) for combination in combinations}
    kept = [number for number, types in every.items() if types[arg.variable] == types[arg.follows]]
    if not kept:
        expected = _either(list(dict.fromkeys(types[arg.variable] for types in every.values())))
        default = every[combinations[0]][arg.follows]
        raise ArgumentError(
            f"{op.name}: '{arg.name}' must be {expected}, and defaults to {arg.follows}, "
            f"which is {default} here. Pass it."
        )
    return kept


def _has_whole_solution(slope: int, product: int) -> bool:
    """Whether `slope * size == product` for some size, all within 64 bits."""
    if slope == 0 or slope not in INT64 or product not in INT64:
        return False
    return product % slope == 0 and product // slope >= 0


class _Solver:
    def __init__(self, op: Op, given: Mapping[str, Any], types: dict[str, str]) -> None:
        self.op = op
        self.types = types
        self.values = {name: value for name, value in given.items() if value is not None}
        self.arguments = {arg.name for arg in op.args}  # an absent one stays absent
        self.origins: dict[str, str] = {}  # the tensor that fixed each size
        self.checks: list[_Check] = []

    def bind(self, tensors: list[_Tensor]) -> None:
        """Bind every size that the arguments fix. The rest depend on absent optionals."""
        while True:
            before = len(tensors), len(self.values)
            tensors = [tensor for tensor in tensors if not self.match(tensor)]
            if (len(tensors), len(self.values)) != before:
                continue
            # Only when no plain name can be bound is an expression solved for one.
            self.checks = [check for check in self.checks if not self.settle(check)]
            if (len(tensors), len(self.values)) == before:
                return

    def match(self, tensor: _Tensor) -> bool:
        """Lay the tensor's sizes over its declared shape. False while two runs are open."""
        items = tensor.declared.shape
        shape = tensor.info.shape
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
                self.bind_name(tensor, item, actual)
        return True

    def bind_name(self, tensor: _Tensor, item: Item, actual: int | Shape) -> None:
        if item.name not in self.values and item.name not in self.arguments:
            self.values[item.name] = actual
            self.origins[item.name] = tensor.label
        if differ(self.values.get(item.name, actual), actual):
            raise self.mismatch(tensor, [item])
        if item.name in self.origins and not is_symbolic(actual):
            self.values[item.name] = actual  # a number says more than a symbol

    def length(self, tensor: _Tensor, item: Item) -> int | None:
        """How many sizes an item stands for, if that is known yet."""
        if not item.is_run:
            return 1
        try:
            return None if item.kind is Dim.ANY_RUN else len(self.value(item))
        except Unknown:
            return None
        except Undefined as reason:
            raise self.mismatch(tensor, [item], f"; '{item.text}' has no value: {reason}") from None

    def value(self, item: Item) -> Any:
        return evaluate(item.as_expr(), self.values)

    def settle(self, check: _Check) -> bool:
        """Verify an expression, or solve it for its one unknown. False if it is too early."""
        try:
            return self.verify_or_solve(check)
        except Unknown:  # it has a second unknown
            return False
        except Undefined as reason:
            note = f"; '{check.item.text}' has no value: {reason}"
            raise self.mismatch(check.tensor, [check.item], note) from None

    def verify_or_solve(self, check: _Check) -> bool:
        try:
            expected = evaluate(check.expr, self.values)
        except Unknown as unknown:
            name = unknown.name
        else:
            if differ(expected, check.actual):
                raise self.mismatch(check.tensor, [check.item])
            return True
        if (
            isinstance(check.actual, tuple)
            or name in self.arguments
            or name not in linear_names(check.expr)
        ):
            return False
        # The expression is `slope * name + offset`.
        offset = evaluate(check.expr, self.values | {name: 0})
        slope = evaluate(check.expr, self.values | {name: 1}) - offset
        if not is_symbolic(slope) and slope == 0 and not differ(check.actual, offset):
            return False  # any value fits
        product = check.actual - offset
        if not is_symbolic((product, slope)) and not _has_whole_solution(slope, product):
            note = f"; no whole {name} makes {check.item.text} equal {check.actual}"
            raise self.mismatch(check.tensor, [check.item], note)
        self.values[name] = product // slope
        self.origins[name] = check.tensor.label
        return True

    def known(self, names: Iterable[str], condition: Expr | None = None) -> str:
        """The values of `names` for a message, as in " with d = 4096 (from 'x')"."""
        given = [name for name in dict.fromkeys(names) if self.values.get(name) is not None]
        facts = [self.describe(name, condition) for name in given]
        return f" with {', '.join(facts)}" if facts else ""

    def describe(self, name: str, condition: Expr | None) -> str:
        """Of a tensor, it tells what `condition` asks about."""
        value = self.values[name]
        if isinstance(value, TensorInfo):
            details = ""
            if condition and condition.calls("stride"):
                details += f" of strides {list(value.strides)}"
            if condition and condition.calls("aligned"):
                details += f" at address {value.address:#x}"
            return f"'{name}'{details or ' given'}"
        if isinstance(value, tuple):
            if any(isinstance(member, TensorInfo | None) for member in value):
                return f"len({name}) = {len(value)}"
            value = list(value)
        origin = f" (from '{self.origins[name]}')" if name in self.origins else ""
        return f"{name} = {value!r}{origin}"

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
            known = self.known(condition.expr.names(), condition.expr)
            raise ArgumentError(
                f"{self.op.name}: '{condition.text}' has no value{known}: {reason}"
            ) from None

    def require(self, condition: Condition) -> None:
        if is_symbolic(tuple(map(self.values.get, condition.expr.names()))):
            return
        if self.holds(condition) is False:
            known = self.known(condition.expr.names(), condition.expr)
            raise ArgumentError(f"{self.op.name}: requires {condition.text}, which is false{known}")

    def result(
        self, result: Param, inferred: Mapping[str, Shape | list[Shape] | None]
    ) -> Shape | list[Shape] | None:
        if result.tensor is None or (result.condition and not self.holds(result.condition)):
            return None
        if result.name not in inferred:
            return self.declared_shape(result)
        shapes = inferred[result.name]
        if shapes is None:
            raise ArgumentError(
                f"{self.op.name}: {self.op.infer} gave None for result '{result.name}'. "
                "Return its shape."
            )
        # What `infer` gave must fit the declaration, as an argument must.
        label = f"{result.name} from {self.op.infer}"
        dtype = result.tensor.dtype(self.types)
        every = shapes if isinstance(shapes, list) else [shapes]
        self.bind([_Tensor(label, result.tensor, TensorInfo(dtype, shape)) for shape in every])
        return shapes

    def declared_shape(self, result: Param) -> Shape:
        subject = f"{self.op.name}: result '{result.name}', declared {result.text},"
        shape: list[int] = []
        for item in result.shape:
            if item.kind is Dim.DYNAMIC:
                shape.append(-1)
                continue
            try:
                value = self.value(item)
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
            if any(isinstance(size, int) and size < 0 for size in sizes):
                raise ArgumentError(
                    f"{subject} would have a negative size{self.known(item.names())}"
                )
            shape += (size if is_symbolic(size) else int(size) for size in sizes)
        if len(shape) > MAX_RANK:
            raise ArgumentError(
                f"{subject} would have {len(shape)} dimensions. The limit is {MAX_RANK}."
            )
        return tuple(shape)
