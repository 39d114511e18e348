"""Declarations as frozen values that know their source line."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import NamedTuple

from opwright.schema.dtypes import DTYPES
from opwright.schema.source import Location

MAX_RANK = 12  # OW_MAX_RANK in abi.h
MAX_COMBINATIONS = 1024  # OW_MAX_COMBINATIONS in abi.h
NEEDED = "needed"
AUTO = "auto"  # as the value of `backward`
KEYWORD_MARKER = "*"  # the entry of `args` after which they are keyword-only

Default = None | bool | int | float | str | tuple[int, ...] | tuple[float, ...] | tuple[str, ...]


class Expr(NamedTuple):
    """A node of a shape expression. `value` is the constant, or the name that the node reads."""

    op: str
    args: tuple[Expr, ...] = ()
    value: int | float | str = 0

    def names(self) -> Iterator[str]:
        if self.op in ("name", "is_none"):
            yield str(self.value)
        for arg in self.args:
            yield from arg.names()

    def calls(self, function: str) -> bool:
        return self.op == function or any(arg.calls(function) for arg in self.args)


class Condition(NamedTuple):
    text: str
    expr: Expr
    at: Location


class Dim(IntEnum):
    """The kinds of item in a shape. The call module shares the numbers."""

    ANY = 0  # _
    SIZE = 1  # d
    EXPR = 2  # 2*d
    DYNAMIC = 3  # ?n
    ANY_RUN = 4  # *_
    RUN = 5  # ... or *name
    SPLICE = 6  # *drop(s, axis)


class Item(NamedTuple):
    """One comma-separated part of a shape."""

    kind: Dim
    text: str
    name: str = ""
    expr: Expr | None = None

    @property
    def is_run(self) -> bool:
        return self.kind in (Dim.ANY_RUN, Dim.RUN, Dim.SPLICE)

    @property
    def is_wildcard(self) -> bool:
        return self.kind in (Dim.ANY, Dim.ANY_RUN)

    def as_expr(self) -> Expr:
        return self.expr or Expr("name", value=self.name)

    def names(self) -> list[str]:
        """The names that this item binds or reads."""
        if self.expr is not None:
            return list(self.expr.names())
        return [self.name] if self.kind in (Dim.SIZE, Dim.RUN) else []


@dataclass(frozen=True)
class TensorType:
    element: str  # a dtype or a type variable
    shape: tuple[Item, ...]
    compute: bool = False
    mut: bool = False
    strided: bool = False
    host: bool = False
    index: str = ""  # for a CSR matrix, the dtype or type variable of its indices

    @property
    def csr(self) -> bool:
        return bool(self.index)

    @property
    def dynamic(self) -> bool:
        return any(item.kind is Dim.DYNAMIC for item in self.shape)

    @property
    def shape_text(self) -> str:
        return f"[{', '.join(item.text for item in self.shape)}]"

    def dtype(self, types: dict[str, str]) -> str:
        """The tensor's dtype, given those of the type variables."""
        name = types.get(self.element, self.element)
        return DTYPES[name].compute if self.compute else name

    def index_dtype(self, types: dict[str, str]) -> str:
        """That of a CSR matrix's indices. It is empty for a dense tensor."""
        return types.get(self.index, self.index)


class Kind(Enum):
    """What an argument or result is. The call module numbers them in this order."""

    TENSOR = "tensor"
    TENSORS = "list of tensors"
    INT = "int"
    FLOAT = "float"
    BOOL = "bool"
    STR = "str"
    INTS = "list[int]"
    FLOATS = "list[float]"
    DTYPE = "dtype"
    BOOLS = "list[bool]"
    STRS = "list[str]"


# The attributes that are lists, and what each holds.
ITEM_KINDS = {
    Kind.INTS: Kind.INT,
    Kind.FLOATS: Kind.FLOAT,
    Kind.BOOLS: Kind.BOOL,
    Kind.STRS: Kind.STR,
}


@dataclass(frozen=True)
class Param:
    """An argument or a result."""

    name: str
    text: str
    at: Location
    kind: Kind
    tensor: TensorType | None = None
    variable: str = ""  # the type variable that a `dtype[U]` attribute fixes
    optional: bool = False
    has_default: bool = False
    default: Default = None
    condition: Condition | None = None
    # It is the attribute that `if needed` adds, whose bit i is set if result i is asked for.
    is_needed_mask: bool = False
    keyword_only: bool = False
    optional_items: bool = False  # a list of tensors that may hold None
    follows: str = ""  # for `dtype[U] = T`, T. Such an attribute is optional, and None stands for T

    @property
    def reaches_kernel(self) -> bool:
        return self.kind is not Kind.DTYPE and not self.is_needed_mask

    @property
    def shape(self) -> tuple[Item, ...]:
        return self.tensor.shape if self.tensor else ()

    @property
    def mut(self) -> bool:
        return self.tensor is not None and self.tensor.mut

    @property
    def host(self) -> bool:
        return self.tensor is not None and self.tensor.host

    @property
    def csr(self) -> bool:
        return self.tensor is not None and self.tensor.csr

    @property
    def dynamic(self) -> bool:
        return self.tensor is not None and self.tensor.dynamic

    @property
    def may_be_absent(self) -> bool:
        return self.optional or self.condition is not None

    @property
    def takes_destination(self) -> bool:
        """For a result: whether its memory is there before the kernel runs."""
        return self.tensor is not None and not self.dynamic and not self.csr


@dataclass(frozen=True)
class Op:
    name: str
    at: Location
    doc: str
    variables: tuple[str, ...]
    # The allowed dtypes of `variables`, in declared order.
    combinations: tuple[tuple[str, ...], ...]
    args: tuple[Param, ...]
    results: tuple[Param, ...]
    require: tuple[Condition, ...]
    backward: str | None
    effects: bool
    aliases: tuple[tuple[str, str], ...]
    infer: str | None
    written: str  # the declaration as JSON, which is how the manifest stores it
    jvp: str | None = None
    split: tuple[str, ...] = ()

    def types(self, combination: int) -> dict[str, str]:
        return dict(zip(self.variables, self.combinations[combination], strict=True))

    def dtypes_of(self, variable: str) -> list[str]:
        """All that a type variable may be."""
        column = self.variables.index(variable)
        return list(dict.fromkeys(dtypes[column] for dtypes in self.combinations))

    def possible_dtypes(self, param: Param) -> set[str]:
        """All that a tensor argument or result may be."""
        assert param.tensor
        return {param.tensor.dtype(self.types(number)) for number in range(len(self.combinations))}

    @property
    def argument_sizes(self) -> set[str]:
        """The names in its arguments' shapes."""
        return {name for arg in self.args for item in arg.shape for name in item.names()}

    def types_text(self, combination: int) -> str:
        return ", ".join(f"{name}={dtype}" for name, dtype in self.types(combination).items())

    @property
    def writes(self) -> bool:
        return any(arg.mut for arg in self.args)

    @property
    def positional_count(self) -> int:
        """How many arguments a user may pass by position. They come first."""
        keyword_only = (number for number, arg in enumerate(self.args) if arg.keyword_only)
        return next(keyword_only, len(self.args))

    @property
    def has_keyword_only(self) -> bool:
        return self.positional_count < len(self.args)

    @property
    def out_keyword(self) -> str | None:
        """The keyword that takes destinations, if some result can have one."""
        if not any(result.takes_destination for result in self.results):
            return None
        return self._free_keyword("out")

    @property
    def device_keyword(self) -> str | None:
        """The keyword that names the device, if no argument is sure to."""
        if any(arg.tensor and not arg.tensor.host and not arg.optional for arg in self.args):
            return None
        return self._free_keyword("device")

    def _free_keyword(self, keyword: str) -> str:
        taken = {arg.name for arg in self.args} | {alias for alias, _ in self.aliases}
        while keyword in taken:
            keyword += "_"
        return keyword
