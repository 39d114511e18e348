"""Reads calls and tensors from a stopped process's memory, as abi.h and running.h lay them out."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_SHOWN = 8  # elements of a tensor
_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}
_FORMATS = {"bool": "?", "float16": "e", "float32": "f", "float64": "d", "complex64": "ff"}
_FORMATS.update(complex128="dd", int8="b", int16="h", int32="i", int64="q")
_FORMATS.update(uint8="B", uint16="H", uint32="I", uint64="Q", float8_e4m3fn="B")
_WIDER = {"bfloat16": "f", "float8_e5m2": "e"}  # each is the upper half of that
_IN_CXX = [
    ("HalfFormat", "float16"),
    ("BrainFormat", "bfloat16"),
    ("4, 3", "float8_e4m3fn"),
    ("5, 2", "float8_e5m2"),
    ("complex<float", "complex64"),
    ("complex<double", "complex128"),
    ("float", "float32"),
    ("double", "float64"),
    ("bool", "bool"),
]


class Unreadable(Exception):
    pass


def number(dtype: str, data: bytes) -> Any:
    """One element, from its bytes."""
    if dtype in _WIDER:
        return struct.unpack("<" + _WIDER[dtype], bytes(len(data)) + data)[0]
    parts = struct.unpack("<" + _FORMATS[dtype], data)
    if dtype == "float8_e4m3fn":
        power, rest = parts[0] >> 3 & 15, parts[0] & 7
        size = math.ldexp(rest + 8, power - 10) if power else math.ldexp(rest, -9)
        return math.nan if (power, rest) == (15, 7) else -size if parts[0] & 128 else size
    return complex(*parts) if len(parts) == 2 else parts[0]


def dtype_in_cxx(name: str, size: int) -> str:
    unsigned = "u" * ("unsigned" in name or "uint" in name)
    return next((dtype for word, dtype in _IN_CXX if word in name), f"{unsigned}int{8 * size}")


class Memory:
    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        """`read` takes an address and a size, and raises `Unreadable`."""
        self.read = read

    def fields(self, address: int, layout: str) -> tuple[Any, ...]:
        size = struct.calcsize("<" + layout)
        return struct.unpack("<" + layout, self.read(address, size) if size else b"")

    def tensor(
        self, dtype: str, item: int, data: int, shape: Sequence[int], strides: Sequence[int]
    ) -> str:
        count, shown = math.prod(shape), []
        try:
            for element in range(min(count, _SHOWN)):
                offset = 0
                for size, stride in reversed(list(zip(shape, strides))):  # noqa: B905
                    element, offset = element // size, offset + element % size * stride
                value = number(dtype, self.read(data + offset * item, item))
                shown.append(str(value) if isinstance(value, int) else f"{value:.6g}")
        except Unreadable:
            return f"{dtype}{list(shape)} at {data:#x}, which the host cannot read"
        return f"{dtype}{list(shape)} {{{', '.join(shown + ['...'] * (count > _SHOWN))}}}"

    def view(self, address: int, element: str, item: int) -> str:
        """An ow::View."""
        data, _, ndim, *sizes = self.fields(address, "Qqi4x24q")
        if not 0 <= ndim <= 12:
            return "(not set yet)"
        dtype = dtype_in_cxx(element, item)
        return self.tensor(dtype, item, data, sizes[:ndim], sizes[12 : 12 + ndim])

    def _dense(self, address: int) -> str:
        data, device, _, ndim, code, bits, *arrays = self.fields(address, "Qiii BB2x QQ")
        shape, strides = (self.fields(array, f"{ndim}q") for array in arrays)
        dtype = _NAMED.get(code) or f"{_CODES[code]}{bits}"
        if device != 1:
            return f"{dtype}{list(shape)} on the device, at {data:#x}"
        return self.tensor(dtype, bits // 8, data, shape, strides)

    def _value(self, address: int) -> str:
        kind, word = self.fields(address, "i4xq")
        if kind in (9, 32, 33, 34):
            data, size = self.fields(word, "QQ")
            if kind == 9:
                return repr(self.fields(data, f"{min(size, 200)}s")[0].decode(errors="replace"))
            few = min(size, _SHOWN)
            items = (
                [self._dense(data + 48 * i) for i in range(few)]
                if kind == 34
                else list(map(str, self.fields(data, f"{few}{'qd'[kind - 32]}")))
            )
            return f"[{', '.join(items + ['...'] * (size > few))}]"
        if kind == 36:
            shape = list(self.fields(self.fields(word + 24, "Q")[0], "2q"))
            parts = enumerate(("crows", "cols", "values"), 1)
            return f"csr{shape}" + "".join(
                f"\n    {n} = {self._dense(word + 48 * i)}" for i, n in parts
            )
        if kind == 7:
            return self._dense(word)
        real = self.fields(address + 8, "d")[0]
        return str({1: word, 2: bool(word), 3: real, 35: "(for the kernel to allocate)"}.get(kind))

    def running(self, threads: int, thread_id: int) -> tuple[str, int] | None:
        """The op that a thread is working for, and its OwCall. `threads` is opwright_threads."""
        (thread,) = self.fields(threads, "Q")
        while thread:
            thread, own, running = self.fields(thread, "QqQ")
            if own == thread_id and running:
                call, kernel = self.fields(running, "QQ")
                return self.read(kernel + 160, 128).partition(b"\0")[0].decode(), call
        return None

    def arguments(self, threads: int, thread_id: int, names: dict[str, list[str]]) -> Iterator[str]:
        running = self.running(threads, thread_id) if threads else None
        if running is None:
            yield "This thread is in no declared op."
            return
        values, count, target = self.fields(running[1] + 16, "Qi20xQ")
        letters: list[bytes] = []
        while (letter := self.read(target + len(letters), 1)) != b"\0":
            letters.append(letter)
        yield f"{running[0]} on {b''.join(letters).decode()}, with"
        for i, name in enumerate(names.get(running[0]) or map(str, range(count))):
            yield f"  {name} = {self._value(values + 16 * i)}"
