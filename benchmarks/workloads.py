"""The ops that kernels.py and gpu.py time, and each one as torch and JAX would have it written."""

import importlib
import subprocess
import sys
from pathlib import Path

import torch
from torch.nn import functional

from opwright import emulator

HERE = Path(__file__).resolve().parent
PROJECTS = {"llm_ops": HERE.parent / "examples/llm_ops", "gated": HERE / "gated"}


def _gated(activation):
    def function(x):
        half = x.shape[-1] // 2
        return activation(x[..., :half]) * x[..., half:]

    return function


IN_TORCH = {
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    "softmax": lambda x: functional.softmax(x, -1),
    "silu_and_mul": _gated(functional.silu),
    "gelu_and_mul": _gated(functional.gelu),
    "gelu_tanh_and_mul": _gated(lambda x: functional.gelu(x, approximate="tanh")),
    "gelu": functional.gelu,
}


def in_jax(name):
    """It computes in float32, as torch and the kernels do."""
    import jax

    def rms_norm(x, weight):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight

    function = {
        "rms_norm": rms_norm,
        "layer_norm": lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
        "softmax": jax.nn.softmax,
        "silu_and_mul": _gated(jax.nn.silu),
        "gelu_and_mul": _gated(lambda x: jax.nn.gelu(x, approximate=False)),
        "gelu_tanh_and_mul": _gated(jax.nn.gelu),
        "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    }[name]
    return jax.jit(
        lambda *args: function(*(a.astype("float32") for a in args)).astype(args[0].dtype)
    )


def arguments(name, rows, columns, dtype, device="cpu"):
    """The main input is rows x columns."""
    shapes = [(rows, columns), *[(columns,)] * {"rms_norm": 1, "layer_norm": 2}.get(name, 0)]
    return [torch.randn(shape, dtype=getattr(torch, dtype), device=device) for shape in shapes]


def build(folder):
    for project in PROJECTS.values():
        command = ["opwright", "build", project, "--targets", "native", "--into", folder]
        command += ["--emulatable"] * emulator.is_active()  # a rehearsal of scripts/gpu
        if subprocess.run([sys.executable, "-m", *command], stdout=sys.stderr).returncode:
            sys.exit(f"{project} did not build.")


def import_ops(folder):
    sys.path.insert(0, folder)
    modules = map(importlib.import_module, PROJECTS)
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def size(text):
    rows, columns = text.split("x")
    return int(rows), int(columns)


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells, first=("Op", "dtype", "Size")):
    print_row(*first, *cells)
    print_row(*["---"] * len(first), *["--:"] * len(cells))
