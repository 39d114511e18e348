"""Traces a launcher along every path, and gives the tree of its branches."""

from __future__ import annotations

import dis
import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opwright.errors import BuildError
from opwright.schema.model import Op, Param
from opwright.triton.ir import Site
from opwright.triton.trace import dtypes, for_paddle, path
from opwright.triton.trace.actions import Action, Copy, Fail, Pointer, SetResult, Storage
from opwright.triton.trace.arguments import Arguments, variable_of
from opwright.triton.trace.expressions import Expr, apply, constant
from opwright.triton.trace.numbers import NeedsConversion, expr_of, is_number, parts_of, same
from opwright.triton.trace.operations import copy_
from opwright.triton.trace.path import CallFails, Path, Unreachable, Untraceable
from opwright.triton.trace.surroundings import Builtins
from opwright.triton.trace.tensor import Tensor, plain

MOST_PATHS = 4096  # for one combination of types


class Leaf(NamedTuple):
    actions: list[Action]
    storages: list[Storage]


class Branch(NamedTuple):
    condition: Expr
    if_true: Tree
    if_false: Tree


Tree = Branch | Leaf


def leaves_of(tree: Tree) -> list[Leaf]:
    return [tree] if isinstance(tree, Leaf) else leaves_of(tree.if_true) + leaves_of(tree.if_false)


def _sites(error: BaseException) -> list[Site]:
    """The user's lines that led to it, from the innermost."""
    frames = traceback.walk_tb(error.__traceback__)
    return [Site(frame.f_code.co_filename, line) for frame, line in frames if path.is_users(frame)][
        ::-1
    ]


def _is_deliberate(error: Exception) -> bool:
    """Whether it comes from a `raise` or an `assert` of the user's, and not from a gap of ours."""
    innermost = error.__traceback__
    assert innermost
    while innermost.tb_next:
        innermost = innermost.tb_next
    instruction = innermost.tb_frame.f_code.co_code[innermost.tb_lasti]
    return path.is_users(innermost.tb_frame) and dis.opname[instruction] == "RAISE_VARARGS"


class _NeedsDigits(BaseException):
    """A call has put numbers into text and has not failed, so that text may have been a key."""

    def __init__(self, numbers: set[Expr]) -> None:
        self.numbers = numbers


def _has_few_values(traced: Path, expr: Expr) -> bool:
    values = traced.declared.values(expr)
    return values is not None and len(values) <= path.MOST_CONSTANTS


@dataclass
class Launcher:
    op: Op
    function: Callable[..., Any]
    site: Site  # where it is registered
    builtins: Builtins
    _spelled: set[Expr] = field(default_factory=set, init=False)

    def trace(self, combination: int) -> Tree:
        try:
            self._paths = 0
            tree = self._explore(combination, [])
        except NeedsConversion as need:
            self.builtins.add_conversion(need.namespace, need.builtin)
            return self.trace(combination)
        except _NeedsDigits as need:
            self._spelled |= need.numbers
            return self.trace(combination)
        if tree is None:
            raise BuildError(f"{self.op.at}: {self.op.name}: no call can meet its 'require'.")
        leaves = leaves_of(tree)
        failures = [
            action for leaf in leaves for action in leaf.actions if isinstance(action, Fail)
        ]
        if failures and len(failures) == sum(bool(leaf.actions) for leaf in leaves):
            site, parts = failures[-1]
            message = f"every call fails: {''.join(map(str, parts))}"
            raise self._error(combination, message, [site] if site else [])
        return tree

    def _explore(self, combination: int, script: list[tuple[Expr, bool]]) -> Tree | None:
        """The tree below the branches that `script` decides."""
        self._paths += 1
        if self._paths > MOST_PATHS:
            message = (
                f"there are more than {MOST_PATHS} ways through the launcher. Narrow its sizes "
                "with 'require', or move branches and loops over sizes into a kernel."
            )
            raise self._error(combination, message, [])
        traced = Path(script, self._spelled)
        tree: Tree | None = self._run(combination, traced)
        if len(traced.branches) < len(script):
            raise self._error(combination, path.KEEPS_STATE, [])
        for depth in reversed(range(len(script), len(traced.branches))):
            condition, _ = traced.branches[depth]
            other = self._explore(combination, [*traced.branches[:depth], (condition, False)])
            tree = Branch(condition, tree, other) if tree and other else tree or other
        return tree

    def _run(self, combination: int, traced: Path) -> Leaf | None:
        path.active.append(traced)
        sizes: Sequence[Any] = ()
        try:
            with self.builtins.swapped():
                arguments = Arguments(self.op, combination)
                sizes = arguments.sizes
                if arguments.has_work():
                    traced.declared = traced.facts.copy()
                    self._call(arguments)
            if numbers := {expr for expr in traced.quoted if _has_few_values(traced, expr)}:
                raise _NeedsDigits(numbers)
            return Leaf(traced.actions, traced.storages)
        except Unreachable:
            return None
        except (Exception, CallFails, Untraceable) as error:
            return self._failed(combination, error, any(same(size, 0) for size in sizes))
        finally:
            path.active.pop()

    def _failed(self, combination: int, error: BaseException, has_empty_size: bool) -> Leaf:
        """Raises, unless it is only the calls on this path that are to fail."""
        sites = _sites(error)
        message = str(error)
        if isinstance(error, Exception) and not isinstance(error, BuildError):
            message = f"{type(error).__name__}: {message}".removesuffix(": ")
        if isinstance(error, CallFails) or (isinstance(error, Exception) and _is_deliberate(error)):
            return Leaf([Fail((sites or [self.site])[0], parts_of(message))], [])
        if has_empty_size:  # few launchers allow for that, and it should not stop their build
            parts = parts_of(f"the launcher cannot take a size of 0: {message}")
            return Leaf([Fail((sites or [self.site])[0], parts)], [])
        raise self._error(combination, "".join(map(str, parts_of(message))), sites) from None

    def _error(self, combination: int, message: str, sites: Sequence[Site]) -> BuildError:
        first, *callers = sites or [self.site]
        types = self.op.types_text(combination)
        subject = f"{self.op.name} with {types}" if types else self.op.name
        trail = "".join(f"\n  called from {site}" for site in callers)
        return BuildError(f"{first}: {subject}: {message}{trail}")

    # Calling it

    def _call(self, arguments: Arguments) -> None:
        op = self.op
        signature = inspect.signature(self.function)
        values = arguments.values
        if dtypes.framework() == "paddle":
            values = {name: for_paddle.wrapped(value) for name, value in values.items()}
        taken = [a for a in op.args if a.reaches_kernel or a.name in signature.parameters]
        _check_order(signature, [param.name for param in (*taken, *op.results)])
        given = [values[arg.name] for arg in taken]
        if _takes(signature, given):
            returned = self._returned(self.function(*given))
        elif all(result.tensor for result in op.results) and _takes(
            signature, [*given, *op.results]
        ):
            ignored = self.function(*given, *(values[result.name] for result in op.results))
            if ignored is not None:
                self._check_results_are_written(arguments)
            returned = []
        else:
            names = [param.name for param in op.args if param.reaches_kernel]
            results = [result.name for result in op.results]
            raise Untraceable(
                f"the launcher takes {signature}. It must take ({', '.join(names + results)}), or "
                f"take ({', '.join(names)}) and return the results."
            )
        copies = _copy_written_inputs(path.current())
        for result, value in zip(op.results, returned, strict=False):
            self._deliver(result, plain(value), arguments)
        path.current().actions[:0] = copies

    def _check_results_are_written(self, arguments: Arguments) -> None:
        for result in self.op.results:
            out = arguments.values[result.name]
            if out is not None and not out.memory.is_written and out.numel() != 0:
                raise Untraceable(
                    f"the launcher takes the result '{result.name}' and never writes to it, and "
                    "what it returns is not used. Write to it, or take only the op's arguments."
                )

    def _returned(self, returned: Any) -> list[Any]:
        count = len(self.op.results)
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        if count and len(values) != count:
            names = ", ".join(result.name for result in self.op.results)
            raise Untraceable(
                f"the launcher returns {len(values)} values, and the op declares {count}: {names}. "
                "Register a function that calls it, and returns just those."
            )
        return values

    def _deliver(self, result: Param, value: Any, arguments: Arguments) -> None:
        if not result.tensor:
            if not is_number(value) or result.may_be_absent:
                raise Untraceable(f"'{result.name}' is declared {result.text}, got {value!r}.")
            path.current().actions.append(SetResult(variable_of(self.op, result), expr_of(value)))
            return
        out = arguments.values[result.name]
        if out is None:
            return
        if type(value) is not Tensor or value.dtype_name != out.dtype_name:
            raise Untraceable(
                f"'{result.name}' is declared {out}, and the launcher returns {value!r}."
            )
        if value.shape != out.shape:
            raise CallFails(f"'{result.name}' is declared {out}, and the launcher returns {value}")
        storage = value.pointer.storage
        is_whole = same(value.offset, 0) and storage.count == expr_of(value.numel())
        if (
            storage.address is None
            and is_whole
            and storage.item_bytes == value.itemsize
            and value.is_contiguous()
        ):
            # It was then made in the right place.
            storage.address, storage.name = out.memory.address, out.memory.name
        else:
            copy_(out, value)


def _check_order(signature: inspect.Signature, declared: Sequence[str]) -> None:
    """Arguments go by their places, so a declared name in another place would get another's."""
    for parameter, name in zip(signature.parameters.values(), declared, strict=False):
        if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            return
        is_required = parameter.default is parameter.empty
        if is_required and parameter.name != name and parameter.name in declared:
            raise Untraceable(
                f"the launcher's parameter '{parameter.name}' would get '{name}'. Put them in the "
                f"declared order, ({', '.join(declared)}), or register a lambda that does."
            )


def _takes(signature: inspect.Signature, arguments: Sequence[object]) -> bool:
    try:
        signature.bind(*arguments)
    except TypeError:
        return False
    return True


def _copy_written_inputs(traced: Path) -> list[Action]:
    """Many kernels use an input as their workspace. They get a copy of it."""
    copies: list[Action] = []
    for storage in list(traced.storages):
        if not (storage.is_input and storage.is_written):
            continue
        if storage.count is None:
            raise Untraceable(
                f"a kernel may write to {storage.name}, which is a strided input. "
                "Declare it `mut`, or not `strided`."
            )
        original = Storage(storage.dtype, storage.count, storage.address)
        traced.storages.append(original)
        storage.address = storage.tensor = None
        size = apply("*", storage.count, constant(storage.item_bytes))
        copies.append(
            Copy(None, Pointer(storage, constant(0)), Pointer(original, constant(0)), size)
        )
    return copies
