"""Under the release: writes the programs of some portable ops, with their tensors' values."""

import json
from pathlib import Path

import conformance
import numpy as np

from opwright.runtime import interpreter
from opwright.runtime.program import Program

INDEX = 2  # OW_ROLE_INDEX

MATRIX = np.float32([[0.5, -2, 3], [4, 1.5, -1]])
# Between them, these have every kind of program and every code of instruction.
CALLS = {
    "mixed": {"a": MATRIX.astype("f8"), "b": np.float32([1, 3, -4]), "scale": 1.5},
    "narrowed": {"x": np.float32([1.0003, 0.3]), "i": np.int64([-129, 2**40 + 3])},
    "maths": {"x": np.float32([0.3, 2.5])},
    "integers": {"a": np.int32([-7, 12]), "b": np.int32([2, 5])},
    "places": {"shape": [2, 2], "axis": 1, "seed": np.array(7)},
    "statistics": {"x": MATRIX, "weight": np.float32([1, 2, 3]), "shift": np.float32([1, -1])},
    "reduce": {"x": MATRIX, "axes": [0]},
    "take": {"x": MATRIX, "indices": np.int64([[2, 0]]), "axis": 1},
    "put": {
        "out": np.float32([1, 2, 3]),
        "source": np.float32([10, 20, 40]),
        "indices": np.int64([2, 0, 2]),
        "axis": 0,
    },
    "cumsum": {"x": MATRIX, "axis": 1},
    "top_k largest": {"x": MATRIX, "k": 2, "largest": True},
    "top_k smallest": {"x": MATRIX, "k": 2, "largest": False},
}


def describe_operand(operand, ndim, tensors):
    described = {
        "dtype": [operand.code, operand.bits, operand.lanes],
        "role": operand.role,
        "strides": operand.strides[:ndim],
    }
    if operand.role == INDEX:
        return described
    for number, tensor in enumerate(tensors):
        offset = operand.data - tensor.ctypes.data
        if 0 <= offset < tensor.nbytes:
            return described | {"tensor": number, "offset": offset}
    raise LookupError("an operand is in scratch memory")


def describe(program, tensors):
    operands = program.operands[: program.operand_count]
    instructions = program.instructions[: program.instruction_count]
    constants = program.constants[: program.constant_count]
    return {
        "version": program.version,
        "size": program.size,
        "kind": program.kind,
        "shape": program.shape[: program.ndim],
        "output_count": program.output_count,
        "operands": [describe_operand(operand, program.ndim, tensors) for operand in operands],
        "extent": program.extent,
        "step": program.step,
        "instructions": [[step.code, step.type, step.a, step.b, step.c] for step in instructions],
        "constants": [constant.integer for constant in constants],  # a real's bits too
    }


def record(op, arguments):
    tensors = [value for value in arguments.values() if isinstance(value, np.ndarray)]
    if op is not conformance.put:  # which has no result
        results = op(**arguments)
        results = results if isinstance(results, tuple) else (results,)
        arguments = arguments | {"out": tuple(map(np.zeros_like, results))}
        tensors += arguments["out"]
    before = [tensor.ravel().tolist() for tensor in tensors]

    programs = []
    interpret = interpreter.run

    def describe_and_interpret(address):
        programs.append(describe(Program.from_address(address), tensors))
        return interpret(address)

    interpreter.run = describe_and_interpret
    op(**arguments)
    interpreter.run = interpret
    described = [
        {"dtype": tensor.dtype.name, "before": values, "after": tensor.ravel().tolist()}
        for tensor, values in zip(tensors, before, strict=True)
    ]
    return {"tensors": described, "programs": programs}


lines = []
for name, arguments in CALLS.items():
    call = record(getattr(conformance, name.split()[0]), arguments)
    lines.append(json.dumps({"name": name, **call}, separators=(",", ":")) + "\n")
Path("programs.jsonl").write_text("".join(lines))
