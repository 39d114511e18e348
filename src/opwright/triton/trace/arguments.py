"""The arguments and results that a launcher gets, from the op's declaration."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from opwright.codegen.signatures import c_string
from opwright.frameworks.common.batching import has_batch
from opwright.schema.evaluate import TensorInfo, Undefined, Unknown, evaluate
from opwright.schema.expressions import linear_names
from opwright.schema.model import MAX_RANK, Dim, Expr, Item, Kind, Op, Param
from opwright.schema.split import depends_on_batch_rank
from opwright.triton.trace import path
from opwright.triton.trace.actions import Storage
from opwright.triton.trace.dtypes import dtype_object
from opwright.triton.trace.expressions import symbol
from opwright.triton.trace.facts import Range
from opwright.triton.trace.numbers import expr_of, fixed, number
from opwright.triton.trace.path import CallFails, Unreachable, Untraceable
from opwright.triton.trace.tensor import Tensor

_OTHER_TEXT = "\0"  # stands for every string that `require` does not name
_MOST_BOOLS = 6  # in a list. Each doubles the ways through a launcher


def variable_of(op: Op, param: Param) -> str:
    """Its name in the generated C++."""
    return f"a{(op.args + op.results).index(param)}"


def _integer(code: str, shown: str, limits: Range) -> Any:
    expr = symbol(code, shown)
    path.current().facts.narrow(expr, limits)
    return number(expr)


def _size(code: str, shown: str) -> Any:
    return _integer(code, shown, Range(low=0))


def _holds(code: str) -> bool:
    return bool(_integer(code, code, Range(0, 1)))


def _strings_in(expr: Expr) -> list[str]:
    own = [expr.value] if expr.op == "const" and isinstance(expr.value, str) else []
    return [*own, *(text for arg in expr.args for text in _strings_in(arg))]


class Arguments:
    """Making them forks the path for each bool, string, optional and number of dimensions."""

    def __init__(self, op: Op, combination: int) -> None:
        self._op = op
        self._types = op.types(combination)
        self._names: dict[str, Any] = {}  # what expressions read
        self.values: dict[str, Any] = {}  # for each argument, and each result that is a tensor
        self.sizes: list[Any] = []
        tensors = []
        for param in op.args + op.results:
            self._check(param)
            variable = variable_of(op, param)
            if param.may_be_absent and param.kind is not Kind.DTYPE:
                if not _holds(f"{variable}.has_value()"):
                    self.values[param.name] = None
                    continue
                variable = f"(*{variable})"
            if param.tensor:
                tensors.append((param, variable))
            elif param in op.args:
                self.values[param.name] = self._attribute(param, variable)
        self._make_tensors(tensors)
        self._assume_conditions()

    def _check(self, param: Param) -> None:
        lacks = {
            "a list of tensors": param.kind is Kind.TENSORS,
            "a list of strings": param.kind is Kind.STRS,
            "a sparse matrix": param.csr,
            "a `host` tensor": param.host,
            "of a size that only the kernel knows": param.dynamic,
        }
        if what := next(filter(lacks.get, lacks), None):
            raise Untraceable(
                f"'{param.name}' is {what}, which a Triton launcher cannot take. "
                "Declare it in another way, or write this op in C++."
            )

    def _attribute(self, param: Param, variable: str) -> Any:
        name = param.name
        value: Any
        if param.kind is Kind.DTYPE:
            return dtype_object(self._types[param.variable])
        if param.kind is Kind.BOOL:
            value = _holds(variable)
        elif param.kind is Kind.STR:
            conditions = [own.expr for own in self._op.require if name in own.expr.names()]
            texts = dict.fromkeys(text for expr in conditions for text in _strings_in(expr))
            matching = (text for text in texts if _holds(f"{variable} == {c_string(text)}"))
            value = next(matching, _OTHER_TEXT)
        elif param.kind in (Kind.INT, Kind.FLOAT):
            value = number(symbol(variable, name, is_float=param.kind is Kind.FLOAT))
        else:
            length = _size(f"{variable}.size()", f"len({name})")
            most = _MOST_BOOLS if param.kind is Kind.BOOLS else MAX_RANK
            if length > most:
                raise CallFails(f"a Triton launcher takes up to {most} items in '{name}'")
            is_float = param.kind is Kind.FLOATS
            items = (symbol(f"{variable}[{i}]", f"{name}[{i}]", is_float) for i in range(length))
            if param.kind is Kind.BOOLS:
                value = tuple(_holds(f"{variable}[{i}]") for i in range(length))
            else:
                value = tuple(map(number, items))
        self._names[name] = value
        return value

    # Shapes

    def _value(self, item: Item) -> Any:
        """None while it is not known."""
        if item.is_wildcard or item.as_expr().calls("broadcast"):
            return None
        try:
            return evaluate(item.as_expr(), self._names)
        except Unknown:
            return None
        except Undefined:
            raise Unreachable from None

    def _open_runs(self, param: Param) -> int:
        return sum(item.is_run and self._value(item) is None for item in param.shape)

    def _make_tensors(self, tensors: list[tuple[Param, str]]) -> None:
        """Arguments with plain names come first, so that expressions find their sizes."""
        while tensors:
            ready = [tensor for tensor in tensors if self._open_runs(tensor[0]) <= 1]
            if not ready:
                raise Untraceable(
                    f"the shape of '{tensors[0][0].name}' has two runs that nothing else fixes."
                )
            plain = [
                (param, variable)
                for param, variable in ready
                if param in self._op.args
                and all(not item.expr or self._value(item) is not None for item in param.shape)
            ]
            param, variable = (plain or ready)[0]
            tensors.remove((param, variable))
            self.values[param.name] = self._tensor(param, variable)

    def _merges_batch(self) -> bool:
        """A leading `...` holds independent cases, so one size can stand for it."""
        tensors = (param.tensor for param in self._op.args if has_batch(param))
        is_strided = any(tensor and tensor.strided for tensor in tensors)
        return not (is_strided or self._op.infer or depends_on_batch_rank(self._op))

    def _tensor(self, param: Param, variable: str) -> Tensor:
        assert param.tensor
        shape = self._shape(param, variable)
        self.sizes += shape
        strides = None
        if param.tensor.strided:
            strides = [
                number(symbol(f"{variable}.stride({axis})", f"stride({param.name}, {axis})"))
                for axis in range(len(shape))
            ]
        storage = Storage(
            param.tensor.dtype(self._types),
            count=None if param.tensor.strided else expr_of(math.prod(shape)),
            address=f"AddressOf({variable})",
            name=f"'{param.name}'",
            tensor=variable,
            is_input=param in self._op.args and not param.mut,
        )
        path.current().storages.append(storage)
        tensor = Tensor(storage, shape, strides)
        self._names[param.name] = TensorInfo(storage.dtype, tuple(shape), tensor.strides)
        return tensor

    def _shape(self, param: Param, variable: str) -> list[Any]:
        items = param.shape
        lengths = [len(self._value(item) or ()) if item.is_run else 1 for item in items]
        shape: list[Any] = []
        is_merged = has_batch(param) and self._merges_batch()
        for place, item in enumerate(items):
            known = self._value(item)
            after = sum(lengths[place + 1 :])
            if known is not None:
                shape += known if item.is_run else [known]
            elif not item.is_run:
                axis = -1 - after if is_merged else len(shape)
                shape.append(self._named(item, f"{variable}.shape({axis})", param, axis))
            else:
                if item.name == "..." and is_merged:
                    run = [_size(f"Leading({variable}, {after})", "prod(...)")]
                else:
                    least = len(shape) + after
                    rank = _integer(f"{variable}.ndim()", "rank", Range(least, MAX_RANK))
                    axes = range(len(shape), fixed(rank, "the number of dimensions") - after)
                    label = item.name or param.name
                    run = [_size(f"{variable}.shape({i})", f"{label}[{i - axes[0]}]") for i in axes]
                if item.kind is Dim.RUN:
                    self._names[item.name] = tuple(run)
                shape += run
        return shape

    def _named(self, item: Item, code: str, param: Param, axis: int) -> Any:
        """A size that no earlier tensor has fixed."""
        if item.kind is Dim.SIZE:
            self._names[item.name] = _size(code, item.name)
            return self._names[item.name]
        actual = _size(code, f"the size of axis {axis} of {param.name}")
        unknown = [name for name in item.names() if name not in self._names]
        if item.expr and len(set(unknown)) == 1 and unknown[0] in linear_names(item.expr):
            name = unknown[0]
            offset = evaluate(item.expr, self._names | {name: 0})
            slope = evaluate(item.expr, self._names | {name: 1}) - offset
            self._names[name] = _size(expr_of((actual - offset) // slope).code, name)
            return self._value(item)
        return actual

    def _assume_conditions(self) -> None:
        """The runtime has checked them."""
        for condition in self._op.require:
            if condition.expr.calls("aligned") or condition.expr.calls("broadcast"):
                continue
            with contextlib.suppress(Unknown, Undefined):
                if not evaluate(condition.expr, self._names):
                    raise Unreachable
        for result in self._op.results:
            if result.condition:
                with contextlib.suppress(Unknown, Undefined):
                    is_made = bool(evaluate(result.condition.expr, self._names))
                    if result.tensor and is_made != (self.values[result.name] is not None):
                        raise Unreachable
        for name, value in self.values.items():
            if value is _OTHER_TEXT:
                raise Untraceable(
                    f"'{name}' may be any string, and each needs its own code. Say which can "
                    f"occur, in the op's declaration:\n    require:\n      - {name} in ['a', 'b']"
                )

    def has_work(self) -> bool:
        """False if all that the op would write is empty."""
        op = self._op
        written: Sequence[Param] = [*filter(lambda arg: arg.mut, op.args), *op.results]
        if op.effects or not written or any(not param.tensor for param in written):
            return True
        tensors = [self.values[param.name] for param in written]
        return any(
            all(size != 0 for size in tensor.shape) for tensor in tensors if tensor is not None
        )
