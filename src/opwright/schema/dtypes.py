"""The element types of tensors. All that Python knows of a dtype is its row here.

gdb and lldb load this file by its path, into a Python that may be as old as 3.8 and has no
opwright. So it imports only the standard library.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple


class DType(NamedTuple):
    name: str
    kind: Literal["bool", "int", "uint", "float", "complex", "packed"]
    bytes: int
    dlpack_code: int
    cxx: str  # as a kernel writes it
    demangled: str  # as a demangler or a debugger prints it
    decode: Callable[[Any], Any]  # from an element's bytes to a Python number, or a tuple of them
    # What `opwright test` allows: a share of the expected value, plus that share of the mean size.
    tolerance: float = 0.0
    widens_to: str = ""  # for a float that is too narrow to compute in
    saturates_at: float | None = None  # what a float without infinity holds for anything larger
    part: str = ""  # for a complex dtype, that of its real and imaginary parts
    in_numpy: bool = True  # False if NumPy needs ml_dtypes for it
    nicknames: tuple[str, ...] = ()  # what people write by mistake
    lanes: int = 1  # how many numbers are packed into an element

    @property
    def bits(self) -> int:
        """Of each lane, as DLPack counts them."""
        return 8 * self.bytes // self.lanes

    @property
    def compute(self) -> str:
        """The dtype of `compute[T]`."""
        return self.widens_to or self.name

    @property
    def real(self) -> str:
        return self.part or self.name


def _unpacking(layout: str, padding: int = 0) -> Callable[[bytes], Any]:
    """`layout` is for `struct`. With `padding`, an element is the upper bytes of such a number."""

    def decode(data: bytes) -> Any:
        import struct

        parts = struct.unpack(f"<{layout}", bytes(padding) + data)
        return complex(*parts) if len(parts) == 2 else parts[0]

    return decode


def _finite(bits: int, width: int, fraction_bits: int, bias: int) -> float:
    """A float of `width` bits, the first its sign, in a format whose every exponent is finite."""
    is_negative, magnitude = divmod(bits, 1 << (width - 1))
    exponent, fraction = divmod(magnitude, 1 << fraction_bits)
    hidden_bit = 1 if exponent else 0
    size = (hidden_bit + fraction / (1 << fraction_bits)) * 2.0 ** (max(exponent, 1) - bias)
    return -size if is_negative else size


def _decode_e4m3fn(data: bytes) -> float:
    return float("nan") if data[0] & 0x7F == 0x7F else _finite(data[0], 8, 3, bias=7)


def _decode_e4m3fnuz(data: bytes) -> float:
    return float("nan") if data[0] == 0x80 else _finite(data[0], 8, 3, bias=8)


def _decode_e5m2fnuz(data: bytes) -> float:
    return float("nan") if data[0] == 0x80 else _finite(data[0], 8, 2, bias=16)


def _decode_e8m0fnu(data: bytes) -> float:
    return float("nan") if data[0] == 0xFF else 2.0 ** (data[0] - 127)


def _decode_e2m1fn_x2(data: bytes) -> tuple[float, float]:
    second, first = divmod(data[0], 16)
    return _finite(first, 4, 1, bias=1), _finite(second, 4, 1, bias=1)


def shown(element: Any) -> str:
    """What `DType.decode` gave, in a few characters."""
    if isinstance(element, tuple):
        return f"({', '.join(map(shown, element))})"
    return str(element) if isinstance(element, int) else f"{element:.6g}"


# The call module numbers dtypes in this order.
# fmt: off
_ROWS = (
    DType("bool", "bool", 1, 6, "bool", "bool", _unpacking("?")),
    DType("int8", "int", 1, 0, "int8_t", "signed char", _unpacking("b")),
    DType("int16", "int", 2, 0, "int16_t", "short", _unpacking("h")),
    DType("int32", "int", 4, 0, "int32_t", "int", _unpacking("i"), nicknames=("i32",)),
    DType("int64", "int", 8, 0, "int64_t", "long", _unpacking("q"),
          nicknames=("int", "long", "i64")),
    DType("uint8", "uint", 1, 1, "uint8_t", "unsigned char", _unpacking("B")),
    DType("uint16", "uint", 2, 1, "uint16_t", "unsigned short", _unpacking("H")),
    DType("uint32", "uint", 4, 1, "uint32_t", "unsigned int", _unpacking("I")),
    DType("uint64", "uint", 8, 1, "uint64_t", "unsigned long", _unpacking("Q")),
    DType("float16", "float", 2, 2, "ow::float16",
          "ow::detail::Narrow<ow::detail::HalfFormat>", _unpacking("e"),
          tolerance=2e-3, widens_to="float32", nicknames=("half", "fp16", "f16")),
    DType("bfloat16", "float", 2, 4, "ow::bfloat16",
          "ow::detail::Narrow<ow::detail::BrainFormat>", _unpacking("f", padding=2),
          tolerance=1.6e-2, widens_to="float32", in_numpy=False, nicknames=("bf16",)),
    DType("float32", "float", 4, 2, "float", "float", _unpacking("f"),
          tolerance=1e-4, nicknames=("float", "fp32", "f32")),
    DType("float64", "float", 8, 2, "double", "double", _unpacking("d"),
          tolerance=1e-9, nicknames=("double", "fp64", "f64")),
    DType("float8_e4m3fn", "float", 1, 10, "ow::float8_e4m3fn",
          "ow::detail::Narrow<ow::detail::SmallFormat<unsigned char, 4, 3, false> >",
          _decode_e4m3fn, tolerance=0.13, widens_to="float32", saturates_at=448, in_numpy=False),
    DType("float8_e5m2", "float", 1, 12, "ow::float8_e5m2",
          "ow::detail::Narrow<ow::detail::SmallFormat<unsigned char, 5, 2, true> >",
          _unpacking("e", padding=1), tolerance=0.26, widens_to="float32", in_numpy=False),
    DType("complex64", "complex", 8, 5, "ow::complex64", "std::complex<float>", _unpacking("ff"),
          tolerance=1e-4, part="float32"),
    DType("complex128", "complex", 16, 5, "ow::complex128", "std::complex<double>",
          _unpacking("dd"), tolerance=1e-9, part="float64"),
    DType("float8_e4m3fnuz", "float", 1, 11, "ow::float8_e4m3fnuz",
          "ow::detail::Narrow<ow::detail::UnsignedZeroFormat<4, 3> >", _decode_e4m3fnuz,
          tolerance=0.13, widens_to="float32", in_numpy=False),
    DType("float8_e5m2fnuz", "float", 1, 13, "ow::float8_e5m2fnuz",
          "ow::detail::Narrow<ow::detail::UnsignedZeroFormat<5, 2> >", _decode_e5m2fnuz,
          tolerance=0.26, widens_to="float32", in_numpy=False),
    DType("float8_e8m0fnu", "float", 1, 14, "ow::float8_e8m0fnu",
          "ow::detail::Narrow<ow::detail::ExponentFormat>", _decode_e8m0fnu,
          widens_to="float32", in_numpy=False, nicknames=("e8m0", "ue8m0")),
    DType("float4_e2m1fn_x2", "packed", 1, 17, "ow::float4_e2m1fn_x2", "ow::float4_e2m1fn_x2",
          _decode_e2m1fn_x2, in_numpy=False, nicknames=("fp4", "float4", "float4_e2m1fn"), lanes=2),
)
# fmt: on

DTYPES = {dtype.name: dtype for dtype in _ROWS}
INDEX = {name: index for index, name in enumerate(DTYPES)}
BY_DLPACK = {(dtype.dlpack_code, dtype.bits): dtype for dtype in _ROWS}  # by code and bits
# Those that can have a gradient.
INEXACT = frozenset(dtype.name for dtype in _ROWS if dtype.kind in ("float", "complex"))
NARROW = frozenset(dtype.name for dtype in _ROWS if dtype.widens_to)
CSR_INDICES = ("int32", "int64")
