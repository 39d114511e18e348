"""A recorded program, read from the memory that opwright/program.h describes."""

from __future__ import annotations

import ctypes

from opwright.schema.dtypes import BY_DLPACK

MAX_RANK = 12
MAX_OPERANDS = 16


class Operand(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("role", ctypes.c_int32),
        ("strides", ctypes.c_int64 * MAX_RANK),
    )

    @property
    def dtype(self) -> str:
        return BY_DLPACK[self.code, self.bits].name


class Instruction(ctypes.Structure):
    _fields_ = (
        ("code", ctypes.c_uint8),
        ("type", ctypes.c_uint8),
        ("a", ctypes.c_uint16),
        ("b", ctypes.c_uint16),
        ("c", ctypes.c_uint16),
    )


class Constant(ctypes.Union):
    _fields_ = (("integer", ctypes.c_int64), ("real", ctypes.c_double))


class Program(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32),
        ("size", ctypes.c_uint32),
        ("kind", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
        ("operand_count", ctypes.c_int32),
        ("output_count", ctypes.c_int32),
        ("operands", Operand * MAX_OPERANDS),
        ("extent", ctypes.c_int64),
        ("step", ctypes.c_int64),
        ("instructions", ctypes.POINTER(Instruction)),
        ("constants", ctypes.POINTER(Constant)),
        ("instruction_count", ctypes.c_int32),
        ("constant_count", ctypes.c_int32),
    )
