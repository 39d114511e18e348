"""The `mut` arguments of a call that a static graph differentiates.

A graph counts no versions, and an earlier op's gradient may need the old value. So the op writes a
copy, and `to_static` reads that wherever it loads a name for the old one. Any other way to the old
value would miss the write, and is refused once the whole function has been traced.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import paddle

from opwright.errors import ArgumentError
from opwright.frameworks.paddle import compat

_SOURCES = ("pd_op.data", "builtin.parameter")
_OTHER_VIEWS = ("pd_op.share_data_", "builtin.split")


class _Write(NamedTuple):
    subject: str
    aliases: list[Any]  # the old value, and those that stand for the same memory
    readers: set[int]  # the ids of the operations that had read those by then


_writes: contextvars.ContextVar[list[_Write]] = contextvars.ContextVar("writes")


def install() -> None:
    compat.NAMES.patch("trace_function", _checking_writes)


def _checking_writes(trace: Callable[..., Any]) -> Any:
    @functools.wraps(trace)
    def patched(*args: Any, **kwargs: Any) -> Any:
        writes: list[_Write] = []
        token = _writes.set(writes)
        try:
            traced = trace(*args, **kwargs)
        finally:
            _writes.reset(token)
        for write in writes:
            _check_unread(write, paddle.utils.flatten(traced.outputs))
        return traced

    return staticmethod(patched)


def obstacle(value: Any) -> str | None:
    """Why writing a copy cannot stand for writing `value`, and what to do."""
    if _writes.get(None) is None:
        return "outside to_static. Use an op that returns new tensors"
    source = _base(value).get_defining_op()
    if source is None or source.name() in _SOURCES:
        return (
            "and is an input or a parameter of the graph, whose history Paddle cannot change. "
            "Pass x.clone() and return that, or pass full_graph=False"
        )
    return None


def note(subject: str, value: Any) -> None:
    """Later operations must not read `value`."""
    aliases = list(_with_views(_base(value)))
    _writes.get().append(_Write(subject, aliases, _readers(aliases)))


def _makes_views(operation: Any) -> bool:
    """Whether, in dynamic mode, its results share the memory of its first operand."""
    return operation.name() in compat.view_ops or operation.name() in _OTHER_VIEWS


def _base(value: Any) -> Any:
    while (source := value.get_defining_op()) is not None and _makes_views(source):
        value = source.operand_source(0)
    return value


def _with_views(value: Any) -> Iterator[Any]:
    yield value
    for reader in value.all_used_ops():
        if _makes_views(reader) and reader.operand_source(0).is_same(value):
            for view in reader.results():
                yield from _with_views(view)


def _readers(values: list[Any]) -> set[int]:
    return {reader.id() for value in values for reader in value.all_used_ops()}


def _check_unread(write: _Write, outputs: list[Any]) -> None:
    returned = [output for output in outputs if isinstance(output, paddle.pir.Value)]
    is_returned = any(output.is_same(alias) for output in returned for alias in write.aliases)
    if is_returned or not _readers(write.aliases) <= write.readers:
        raise ArgumentError(
            f"{write.subject} is written in place while a gradient is recorded, and is then read "
            "through a view, a container or another branch, where a Paddle static graph would "
            "miss the write. Read it only through its variable, or pass full_graph=False."
        )
