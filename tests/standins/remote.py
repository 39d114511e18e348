"""Calls a package's ops in runner.cc, with the checks and shapes of the same package built here."""

import json
import struct
import subprocess

import numpy as np

from opwright import KernelError, _native
from opwright.schema.model import Kind

BASE = 1 << 40  # where the runner keeps a call's memory
CODES = {"bool": 6, "bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}


class Image:
    """The memory of one call, laid out as abi.h says."""

    def __init__(self):
        self.data, self.arrays = bytearray(64), []

    def add(self, data, shift=0):
        self.data += bytes(-len(self.data) % 64 + shift)
        self.data += data
        return BASE + len(self.data) - len(data)

    def view(self, array, address):
        return np.ndarray(array.shape, array.dtype, self.data, address - BASE, array.strides)

    def tensor(self, array):
        reaches = [
            (n - 1) * s for n, s in zip(array.shape, array.strides, strict=True) if array.size
        ]
        before, room = -sum(min(r, 0) for r in reaches), sum(map(abs, reaches)) + array.itemsize
        address = self.add(bytes(room), (array.ctypes.data - before) % 64) + before
        if array.size:
            self.view(array, address)[...] = array
            self.arrays.append((array, address))
        strides = [stride // array.itemsize for stride in array.strides]
        code = CODES.get(array.dtype.name) or "iuf".index(array.dtype.kind)
        head = struct.pack("<QiiiBBH", address, 1, 0, array.ndim, code, 8 * array.itemsize, 1)
        return self.add(head + struct.pack("<QQQ", self.ints(array.shape), self.ints(strides), 0))

    def ints(self, values):
        return self.add(struct.pack(f"<{len(values)}q", *values))

    def value(self, value):
        if isinstance(value, np.ndarray):
            return struct.pack("<qQ", 7, self.tensor(value))
        if isinstance(value, str | list | tuple):
            text = isinstance(value, str)
            start = self.add(value.encode()) if text else self.ints(value)
            return struct.pack("<qQ", 9 if text else 32, self.ints([start, len(value)]))
        return (
            struct.pack("<qd", 3, value)
            if isinstance(value, float)
            else struct.pack("<qq", 1, value)
        )


class Remote:
    def __init__(self, module, folder, target, command):
        libraries = json.loads((folder / "manifest.json").read_text())["libraries"]
        (library,) = (one for one in libraries if one["targets"] == [target])
        self.module, self.records = module, {k["op"]: k["record"] for k in library["kernels"]}
        words = [*command, folder / library["path"], str(BASE)]
        self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __getattr__(self, name):
        return lambda *args: self.call(getattr(self.module, name), args)

    def call(self, function, args):
        op, (_, combination, shapes) = (
            _native.bound_op(function).op,
            _native.describe(function, *args),
        )
        dtypes = (result.tensor.dtype(op.types(combination)) for result in op.results)
        results = list(map(np.empty, shapes, dtypes))
        given = [
            value for arg, value in zip(op.args, args, strict=True) if arg.kind is not Kind.DTYPE
        ]
        image = Image()
        values = [image.value(value) for value in (*given, *results)]
        call = (
            1,
            64,
            0,
            image.add(b"".join(values)),
            len(values),
            combination,
            1,
            0,
            0,
            image.add(b"\0"),
        )
        image.data[:56] = struct.pack("<IIQQiiiiQQ", *call)
        self.process.stdin.write(
            struct.pack("<QQ", self.records[op.name], len(image.data)) + image.data
        )
        self.process.stdin.flush()
        message, image.data = (
            self.process.stdout.read(2048),
            self.process.stdout.read(len(image.data)),
        )
        assert image.data, f"the runner ended with status {self.process.wait()}"
        if message[0]:
            raise KernelError(message.partition(b"\0")[0].decode())
        for array, address in image.arrays:
            if array.flags.writeable:
                array[...] = image.view(array, address)
        return results[0] if len(results) == 1 else tuple(results) or None
