"""Run each op once on the CPU and on each GPU, check it, and say which target runs and why."""

import argparse
import functools
import importlib
import importlib.util
import sys
from pathlib import Path

import llm_ops
import numpy as np
import reference

import opwright


def frameworks(numpy_only):
    """Yield each installed framework's name, and its function that copies a NumPy array."""
    yield "numpy", np.array
    for name, function in [] if numpy_only else [("torch", "tensor"), ("paddle", "to_tensor")]:
        if importlib.util.find_spec(name):
            yield name, getattr(importlib.import_module(name), function)


def arguments():
    rng = np.random.default_rng(0)
    x, residual = rng.standard_normal((2, 4, 256), np.float32)
    weight, bias = rng.standard_normal((2, 256), np.float32)
    return {
        "rms_norm": {"x": x, "weight": weight},
        "fused_add_rms_norm": {"x": x, "residual": residual, "weight": weight},
        "layer_norm": {"x": x, "weight": weight, "bias": bias},
        "silu_and_mul": {"x": x},
        "gelu": {"x": x},
        "softmax": {"x": x},
        "dropout": {"x": x, "seed": np.array(7)},
        "rotary_embedding": next(reference.rotary_embedding_cases(rng, T="float32")),
        "write_kv_cache": next(reference.write_kv_cache_cases(rng, T="float32")),
        "get_padding_offset": next(reference.get_padding_offset_cases(rng, I="int32")),
    }


def run(op, kwargs, copy):
    """Return the results, then the tensor arguments, which some ops update, as NumPy arrays."""
    tensors = {name: copy(x) for name, x in kwargs.items() if isinstance(x, np.ndarray)}
    results = op(**kwargs | tensors)
    results = results if isinstance(results, tuple) else (results,)
    return [opwright.to_device(x, "cpu") for x in (*results, *tensors.values()) if x is not None]


def same(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    return (
        np.allclose(got, want, rtol=1e-5, atol=1e-5)
        if want.dtype.kind == "f"
        else np.array_equal(got, want)
    )


def check_gpu(device):
    """Hold each op's results on a GPU to the CPU's. Return how many differ."""
    print(f"\n{device.name} ({device.description})")
    copy = functools.partial(opwright.to_device, device=device.name)
    failures = 0
    for name, kwargs in arguments().items():
        op = getattr(llm_ops, name)
        pairs = zip(run(op, kwargs, copy), run(op, kwargs, np.array), strict=True)
        matches = all(same(*pair) for pair in pairs)
        failures += not matches
        there = {key: copy(x) if isinstance(x, np.ndarray) else x for key, x in kwargs.items()}
        library = Path(opwright.explain(op, **there).library).name
        print(f"  {name:20}{library:16}{'equals' if matches else 'DIFFERS from'} the CPU's result")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--numpy-only", action="store_true", help="skip torch and Paddle")
    options = parser.parse_args()

    failures = 0
    for framework, copy in frameworks(options.numpy_only):
        for name, kwargs in arguments().items():
            got = run(getattr(llm_ops, name), kwargs, copy)
            want = run(getattr(reference, name), kwargs, np.array)
            matches = all(same(*pair) for pair in zip(got, want, strict=True))
            failures += not matches
            print(f"{framework:8}{name:20}{'ok' if matches else 'DIFFERS from reference.py'}")
    for device in opwright.devices():
        if device.name.startswith("cuda:"):
            failures += check_gpu(device)
    print()
    print(opwright.explain(llm_ops.rms_norm, **arguments()["rms_norm"]))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
