"""Reads calls and tensors from a stopped process's memory, as abi.h and running.h lay them out."""

from __future__ import annotations

import importlib.util
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from opwright.schema import dtypes
else:  # importing it by name would run the rest of opwright, which needs a newer Python
    _spec = importlib.util.spec_from_file_location(
        "opwright_dtypes", Path(__file__).parents[3] / "schema/dtypes.py"
    )
    dtypes = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(dtypes)

_MOST_ELEMENTS = 8  # that are shown of a tensor or a list
_MOST_LETTERS = 200

# From abi.h.
_MAX_RANK = 12
_CPU = 1
_TENSOR_BYTES = 48
_VALUE_BYTES = 16
_SPAN_BYTES = 16
_INT = 1
_BOOL = 2
_FLOAT = 3
_TENSOR = 7
_STRING = 9
_INTS = 32
_FLOATS = 33
_TENSORS = 34
_DYNAMIC = 35
_CSR = 36
_BOOLS = 37
_STRINGS = 38
_ABSENT_RANK = -1


class Unreadable(Exception):
    pass


class Running(NamedTuple):
    op: str
    call: int  # the address of its OwCall


def dtype_in_cxx(name: str, size: int) -> dtypes.DType:
    """The dtype of an element, from what a debugger calls its type."""
    # Debuggers differ in spaces and qualifiers, and have many names for each integer.
    squeezed = name.replace(" ", "")
    named = [
        dtype
        for dtype in dtypes.DTYPES.values()
        if dtype.kind not in ("int", "uint") and dtype.demangled.replace(" ", "") in squeezed
    ]
    if named:
        return max(named, key=lambda dtype: len(dtype.demangled))
    kind = "uint" if "unsigned" in name or "uint" in name else "int"
    return dtypes.DTYPES[f"{kind}{8 * size}"]


def _listed(shown: list[str], count: int) -> str:
    return ", ".join([*shown, "..."] if count > len(shown) else shown)


def _offset(element: int, shape: Sequence[int], strides: Sequence[int]) -> int:
    """Where an element lies, in elements, given its number in row-major order."""
    offset = 0
    for axis in reversed(range(len(shape))):
        element, index = divmod(element, shape[axis])
        offset += index * strides[axis]
    return offset


class Memory:
    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        """`read` takes an address and a size, and raises `Unreadable`."""
        self.read = read

    def _fields(self, address: int, layout: str) -> tuple[Any, ...]:
        size = struct.calcsize("<" + layout)
        return struct.unpack("<" + layout, self.read(address, size) if size else b"")

    def _c_string(self, address: int) -> str:
        letters = b""
        while (letter := self.read(address + len(letters), 1)) != b"\0":
            letters += letter
        return letters.decode()

    def _elements(
        self, dtype: dtypes.DType, data: int, shape: Sequence[int], strides: Sequence[int]
    ) -> str:
        count = math.prod(shape)
        shown = []
        try:
            for element in range(min(count, _MOST_ELEMENTS)):
                address = data + _offset(element, shape, strides) * dtype.bytes
                value = dtype.decode(self.read(address, dtype.bytes))
                shown.append(dtypes.shown(value))
        except Unreadable:
            return f"{dtype.name}{list(shape)} at {data:#x}, which the host cannot read"
        return f"{dtype.name}{list(shape)} {{{_listed(shown, count)}}}"

    def view(self, address: int, element_type: str, element_size: int) -> str:
        """An ow::View."""
        data, _, ndim, *numbers = self._fields(address, f"Qqi4x{2 * _MAX_RANK}q")
        if not 0 <= ndim <= _MAX_RANK:
            return "(not set yet)"
        shape = numbers[:ndim]
        strides = numbers[_MAX_RANK : _MAX_RANK + ndim]
        return self._elements(dtype_in_cxx(element_type, element_size), data, shape, strides)

    def _tensor(self, address: int) -> str:
        """An OwTensor."""
        data, device, _, ndim, code, bits, *arrays = self._fields(address, "Qiii BB2x QQ")
        if ndim == _ABSENT_RANK:
            return "None"
        shape, strides = (self._fields(array, f"{ndim}q") for array in arrays)
        dtype = dtypes.BY_DLPACK[code, bits]
        if device != _CPU:
            return f"{dtype.name}{list(shape)} on the device, at {data:#x}"
        return self._elements(dtype, data, shape, strides)

    def _csr(self, address: int) -> str:
        """Four OwTensors, of which the first has only the matrix's shape."""
        (sizes,) = self._fields(address, "24xQ")
        lines = [f"csr{list(self._fields(sizes, '2q'))}"]
        for index, part in enumerate(("crows", "cols", "values"), 1):
            lines.append(f"    {part} = {self._tensor(address + _TENSOR_BYTES * index)}")
        return "\n".join(lines)

    def _span(self, kind: int, address: int) -> str:
        data, count = self._fields(address, "QQ")
        if kind == _STRING:
            (letters,) = self._fields(data, f"{min(count, _MOST_LETTERS)}s")
            return repr(letters.decode(errors="replace"))
        few = min(count, _MOST_ELEMENTS)
        if kind == _TENSORS:
            shown = [self._tensor(data + _TENSOR_BYTES * index) for index in range(few)]
        elif kind == _STRINGS:
            shown = [self._span(_STRING, data + _SPAN_BYTES * index) for index in range(few)]
        else:
            layout = str(few) + {_INTS: "q", _FLOATS: "d", _BOOLS: "?"}[kind]
            shown = [str(number) for number in self._fields(data, layout)]
        return f"[{_listed(shown, count)}]"

    def _value(self, address: int) -> str:
        """An OwValue."""
        kind, word = self._fields(address, "i4xq")
        if kind == _INT:
            return str(word)
        if kind == _BOOL:
            return str(bool(word))
        if kind == _FLOAT:
            return str(self._fields(address, "8xd")[0])
        if kind == _TENSOR:
            return self._tensor(word)
        if kind == _CSR:
            return self._csr(word)
        if kind in (_STRING, _INTS, _FLOATS, _TENSORS, _BOOLS, _STRINGS):
            return self._span(kind, word)
        return "(for the kernel to allocate)" if kind == _DYNAMIC else "None"

    def running(self, threads: int, thread_id: int) -> Running | None:
        """What a thread is working for. `threads` is the address of opwright_threads, or 0."""
        thread = self._fields(threads, "Q")[0] if threads else 0
        while thread:
            following, its_id, running = self._fields(thread, "QqQ")
            if its_id == thread_id and running:
                call, kernel = self._fields(running, "QQ")
                name = self.read(kernel + 160, 128).partition(b"\0")[0]  # OwKernel's `op`
                return Running(name.decode(), call)
            thread = following
        return None

    def arguments(self, threads: int, thread_id: int, names: dict[str, list[str]]) -> Iterator[str]:
        running = self.running(threads, thread_id)
        if running is None:
            yield "This thread is in no declared op."
            return
        values, count, target = self._fields(running.call + 16, "Qi20xQ")
        yield f"{running.op} on {self._c_string(target)}, with"
        for index, name in enumerate(names.get(running.op) or map(str, range(count))):
            yield f"  {name} = {self._value(values + _VALUE_BYTES * index)}"
