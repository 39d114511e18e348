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


def _fused_add_rms_norm(x, residual, weight):
    if torch.compiler.is_compiling():  # Inductor fails on the form below, with a KeyError
        total = residual + x
        return functional.rms_norm(total, weight.shape, weight, 1e-6), total
    residual += x
    return x.copy_(functional.rms_norm(residual, weight.shape, weight, 1e-6)), residual


def _rotary_embedding(positions, query, key, cache):
    cos, sin = cache[positions, None].chunk(2, -1)
    a, b = query.chunk(2, -1)
    query.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], -1))


def _write_kv_cache(key, value, key_cache, value_cache, slots):
    key_cache.flatten(0, 1).index_copy_(0, slots, key)
    value_cache.flatten(0, 1).index_copy_(0, slots, value)


def _quantize_fp8(x):
    scale = (x.abs().amax(-1, keepdim=True).float() / 448).clamp(min=1 / (448 * 512))
    return (x / scale).to(torch.float8_e4m3fn), scale


def _get_padding_offset(ids, lengths):
    is_token = torch.arange(ids.shape[1]) < lengths[:, None]
    (places,) = is_token.flatten().nonzero(as_tuple=True)
    offsets = places - torch.arange(len(places))
    return ids.flatten()[places], offsets, functional.pad(lengths.cumsum(0), (1, 0))


# These take one tensor and their weights, and return one.
PLAIN = {
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    "softmax": lambda x: functional.softmax(x, -1),
    "silu_and_mul": _gated(functional.silu),
    "gelu_and_mul": _gated(functional.gelu),
    "gelu_tanh_and_mul": _gated(lambda x: functional.gelu(x, approximate="tanh")),
    "gelu": functional.gelu,
}
IN_TORCH = PLAIN | {
    "gemma_rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, 1 + weight, 1e-6),
    "fused_add_rms_norm": _fused_add_rms_norm,
    "dropout": lambda x, seed: functional.dropout(x),
    "rotary_embedding": _rotary_embedding,
    "write_kv_cache": _write_kv_cache,
    "quantize_fp8": _quantize_fp8,
    "get_padding_offset": _get_padding_offset,
}
WRITTEN = {"fused_add_rms_norm": (0, 1), "rotary_embedding": (1,), "write_kv_cache": (2, 3)}


def in_jax(name):
    """It computes in float32, as torch and the kernels do, and returns what it writes.

    None for an op whose results' sizes depend on data.
    """
    import jax
    import jax.numpy as jnp

    def rms_norm(x, weight):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight

    def rotary_embedding(positions, query, key, cache):
        cos, sin = jnp.split(cache[positions, None], 2, -1)
        a, b = jnp.split(query, 2, -1)
        return (jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1),)

    def write_kv_cache(key, value, key_cache, value_cache, slots):
        places = jnp.divmod(slots, key_cache.shape[1])
        return key_cache.at[places].set(key), value_cache.at[places].set(value)

    def quantize_fp8(x):
        scale = jnp.maximum(
            jnp.abs(x).max(-1, keepdims=True).astype("float32") / 448, 1 / 448 / 512
        )
        return (x / scale).astype(jnp.float8_e4m3fn), scale

    def in_float32(function):
        def widened(*args):
            dtype = next(a.dtype for a in args if jnp.issubdtype(a.dtype, jnp.floating))
            args = jax.tree.map(lambda a: a.astype("float32") if a.dtype == dtype else a, args)
            return jax.tree.map(lambda a: a.astype(dtype), function(*args))

        return widened

    computing = {
        "rms_norm": rms_norm,
        "gemma_rms_norm": lambda x, weight: rms_norm(x, 1 + weight),
        "fused_add_rms_norm": lambda x, residual, w: (rms_norm(x + residual, w), x + residual),
        "layer_norm": lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
        "softmax": jax.nn.softmax,
        "silu_and_mul": _gated(jax.nn.silu),
        "gelu_and_mul": _gated(lambda x: jax.nn.gelu(x, approximate=False)),
        "gelu_tanh_and_mul": _gated(jax.nn.gelu),
        "gelu": lambda x: jax.nn.gelu(x, approximate=False),
        "dropout": lambda x, seed: 2 * x * jax.random.bernoulli(jax.random.key(seed), 0.5, x.shape),
        "rotary_embedding": rotary_embedding,
    }
    moving = {"write_kv_cache": write_kv_cache, "quantize_fp8": quantize_fp8}
    function = in_float32(computing[name]) if name in computing else moving.get(name)
    return function and jax.jit(function, donate_argnums=WRITTEN.get(name, ()))


def arguments(name, rows, columns, dtype, device="cpu"):
    """The main input is rows x columns. Heads of 64 and a gate's halves round the columns down."""

    def normal(*shape):
        return torch.randn(shape, dtype=getattr(torch, dtype), device=device)

    heads = columns // 64
    if name == "rotary_embedding":
        angles = torch.rand(rows, 32)
        cache = torch.cat([angles.cos(), angles.sin()], -1).to(normal())
        return [torch.arange(rows), normal(rows, heads, 64), None, cache]
    if name == "write_kv_cache":
        blocks = rows // 8 + 1
        tokens = [normal(rows, heads, 64) for _ in "kv"]
        return [
            *tokens,
            *(normal(blocks, 16, heads, 64) for _ in "kv"),
            torch.randperm(blocks * 16)[:rows],
        ]
    if name == "get_padding_offset":
        return [torch.randint(1000, (rows, columns)), torch.randint(columns + 1, (rows,))]
    if name == "dropout":
        return [normal(rows, columns), torch.tensor(7)]
    if name == "fused_add_rms_norm":
        return [normal(rows, columns), normal(rows, columns), normal(columns)]
    if name.endswith("_and_mul"):
        return [normal(rows, columns // 2 * 2)]
    weights = {"rms_norm": 1, "gemma_rms_norm": 1, "layer_norm": 2}.get(name, 0)
    return [normal(rows, columns), *(normal(columns) for _ in range(weights))]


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
