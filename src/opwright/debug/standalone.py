"""Makes a replayed call a native program, for any debugger or for valgrind."""

from __future__ import annotations

import shutil
import struct
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import opwright
from opwright import backends, symbols
from opwright.backends.cpu import CPU
from opwright.backends.cpu.compiler import find_compiler
from opwright.codegen.signatures import c_string, dlpack_type
from opwright.debug.raw import Raw
from opwright.debug.replay import Replay
from opwright.errors import BuildError, UnavailableError
from opwright.schema.model import Kind, Param
from opwright.util import processes
from opwright.util.files import replacing

_SCALARS = {Kind.INT: "OW_VALUE_INT", Kind.BOOL: "OW_VALUE_BOOL", Kind.FLOAT: "OW_VALUE_FLOAT"}
_LISTS = {Kind.INTS: "OW_VALUE_INTS", Kind.FLOATS: "OW_VALUE_FLOATS"}
_ABSENT = "OwTensor{nullptr, {}, OW_ABSENT_RANK}"


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _bits(value: float) -> str:
    """Any number exactly, as the bits of its OwValue."""
    packed = struct.pack(">d" if isinstance(value, float) else ">q", value)
    return f"0x{packed.hex()}u"


class _Call:
    """Writes a call in terms of the functions of standalone.cc."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.types = replay.op.types(replay.combination)
        self.data = bytearray()  # the memory of the tensors that have been written so far

    def _given(self, tensor: Raw) -> str:
        at = len(self.data)
        size = len(tensor.image)
        self.data += tensor.image[:]
        layout = f"{_braced(tensor.shape)}, {_braced(tensor.strides)}"
        return f"Given({dlpack_type(tensor.dtype)}, {layout}, {at}, {size}, {tensor.start})"

    def argument(self, arg: Param, value: Any) -> str:
        if value is None:
            return "OwValue{}"
        if arg.kind in _SCALARS:
            return f"Value<uint64_t>({_SCALARS[arg.kind]}, {_bits(value)})"
        if arg.kind in _LISTS:
            return f"Span<uint64_t>({_LISTS[arg.kind]}, {_braced(map(_bits, value))})"
        if arg.kind is Kind.STR:
            return f"Span<uint8_t>(OW_VALUE_STRING, {_braced(value.encode())})"
        if arg.kind is Kind.BOOLS:
            return f"Span<uint8_t>(OW_VALUE_BOOLS, {_braced(map(int, value))})"
        if arg.kind is Kind.STRS:
            spans = (f"OwSpan{{{c_string(text)}, {len(text.encode())}}}" for text in value)
            return f"Span<OwSpan>(OW_VALUE_STRINGS, {_braced(spans)})"
        if arg.kind is Kind.TENSORS:
            members = (_ABSENT if item is None else self._given(item) for item in value)
            return f"Span<OwTensor>(OW_VALUE_TENSORS, {_braced(members)})"
        if arg.csr:
            parts = [f"Fresh({{}}, {_braced(value.shape)})", *map(self._given, value.parts)]
            return f"Value(OW_VALUE_CSR, Kept<OwTensor>({_braced(parts)}))"
        return f"Value(OW_VALUE_TENSOR, new OwTensor({self._given(value)}))"

    def result(self, index: int, result: Param, shape: Any) -> str:
        if result.tensor is None:
            return f"Value({_SCALARS[result.kind]}, int64_t())"
        if shape is None:
            return "OwValue{}"
        if not result.takes_destination:
            return f"Value(OW_VALUE_DYNAMIC, int64_t({index}))"
        dtype = dlpack_type(result.tensor.dtype(self.types))
        if result.kind is Kind.TENSORS:
            members = _braced(f"Fresh({dtype}, {_braced(sizes)})" for sizes in shape)
            return f"Span<OwTensor>(OW_VALUE_TENSORS, {members})"
        return f"Value(OW_VALUE_TENSOR, new OwTensor(Fresh({dtype}, {_braced(shape)})))"

    def pending(self, result: Param, shape: Any) -> str:
        """What the kernel may ask to have allocated for a result."""
        if result.tensor is None or shape is None or result.takes_destination:
            return "Pending{}"
        dtype = dlpack_type(result.tensor.dtype(self.types))
        indices = dlpack_type(result.tensor.index_dtype(self.types)) if result.csr else "{}"
        return f"Pending{{{_braced(shape)}, {dtype}, {indices}}}"

    def header(self, library: Path) -> str:
        replay = self.replay
        values = [
            self.argument(arg, value)
            for arg, value in zip(replay.op.args, replay.args, strict=True)
            if arg.kind is not Kind.DTYPE
        ]
        pending = []
        for index, result in enumerate(replay.op.results):
            values.append(self.result(index, result, replay.shapes[index]))
            pending.append(self.pending(result, replay.shapes[index]))
        lines = [
            f"const char kName[] = {c_string(replay.bound.qualified)};",
            f"const char kOp[] = {c_string(replay.op.name)};",
            f"const char kTarget[] = {c_string(replay.kernel.target)};",
            f"const char kLibrary[] = {c_string(str(library))};",
            f"const int kRecord = {replay.kernel.record}, kCombination = {replay.combination};",
            f"const uint64_t kSignature = {int(replay.kernel.signature, 16)}u;",
            f"const std::vector<Pending> kPending = {_braced(pending)};",
            f"static std::vector<OwValue> Values() {{ return {_braced(values)}; }}",
            r'__asm__(".pushsection .rodata\nrecorded: .incbin \"data\"\n.byte 0\n.popsection");',
        ]
        return "\n".join(lines) + "\n"


def _with_symbols(replay: Replay, output: Path, scratch: Path, notes: list[str]) -> Path:
    """A copy of the library that names its symbols, so that a debugger needs no settings."""
    library = replay.bound.package.folder / replay.library.path
    build_id = replay.library.build_id
    found = symbols.find(build_id, scratch) if build_id else None
    if found is None:
        if not replay.library.debug:
            notes.append(symbols.advice(str(library), build_id))
        return library
    copy = output.with_name(f"{output.name}.so")
    debug = output.with_name(f"{output.name}.so.debug")
    with replacing(debug) as partial:
        shutil.copyfile(found, partial)
    with replacing(copy) as partial:
        objcopy = find_compiler().tool("objcopy")
        _run([objcopy, f"--add-gnu-debuglink={debug}", str(library), str(partial)], scratch)
    return copy


def _run(command: list[str], folder: Path) -> None:
    done = processes.run(command, folder=folder)
    if done.returncode:
        raise BuildError(f"the program cannot be built:\n{done.stderr}".strip())


def write_program(replay: Replay, output: Path) -> list[str]:
    """Returns notes for the user."""
    if replay.library.backend is not backends.HOST or replay.device != CPU:
        raise UnavailableError("a program of its own runs CPU kernels only. Add --target cpu.")
    call = _Call(replay)
    notes: list[str] = []
    output = output.absolute()
    with tempfile.TemporaryDirectory() as name, replacing(output) as partial:
        scratch = Path(name)
        (scratch / "call.h").write_text(call.header(_with_symbols(replay, output, scratch, notes)))
        (scratch / "data").write_bytes(call.data)
        preloads = ["-Wl,--no-as-needed", *(replay.library.preload or ())]
        include = Path(opwright.__file__).with_name("include")
        source = str(Path(__file__).with_suffix(".cc"))
        flags = ["-std=c++17", "-g", "-rdynamic", "-I.", f"-I{include}", *preloads]
        _run([*find_compiler().command, *flags, source, "-ldl", "-o", str(partial)], scratch)
    return notes
