"""Measure the largest error of each function of portable.h, on each CPU level here."""

import os

import mpmath
import numpy as np
from functions import TARGETS, load_functions
from scipy import special
from workloads import print_header, print_row

import opwright

DRAWN = 1 << 18


def erf(x):
    """SciPy has none for long double, so there every 16th value is checked."""
    if x.dtype == np.float64:
        return special.erf(x)
    values = np.full_like(x, np.nan)
    with mpmath.workprec(80):
        values[::16] = [np.longdouble(str(mpmath.erf(float(value)))) for value in x[::16]]
    return values


def sigmoid(x):
    """Without the denormals of the type that is measured."""
    return np.where(x > (-87 if x.dtype == np.float64 else -708), 1 / (1 + np.exp(-x)), np.nan)


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log1p")},
    "tanh": np.tanh,
    "erf": erf,
    "sigmoid": sigmoid,
    "sin": np.sin,
    "cos": np.cos,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": np.power,
}


def inputs(dtype, rng):
    if dtype == "float32":
        for start in range(0, 1 << 32, chunk := 251 << 18):
            yield np.arange(start, min(start + chunk, 1 << 32), 251).astype("uint32").view(dtype)
    else:
        yield rng.integers(0, 1 << 64, DRAWN, "uint64").view(dtype)
        yield from (rng.uniform(-most, most, DRAWN) for most in (1, 7, 750))


def worst_errors(ops, targets, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    wide = np.float64 if dtype == "float32" else np.longdouble
    worst = {target: dict.fromkeys(FUNCTIONS, 0) for target in targets}
    for x in inputs(dtype, rng):
        # Exponents that spread the powers over the type's whole range
        y = (rng.uniform(limits.minexp, limits.maxexp, len(x)) / np.log2(abs(x))).astype(dtype)
        for name, function in FUNCTIONS.items():
            want = function(x.astype(wide), *[y.astype(wide)] * (name == "pow"))
            ulp = np.abs(np.spacing(want.astype(dtype)))  # NaN where the result is not finite
            for target, most in worst.items():
                with opwright.use(target):
                    errors = np.abs(getattr(ops, name)(x, y) - want) / ulp
                most[name] = np.maximum(most[name], errors.max(where=np.isfinite(ulp), initial=0))
    return worst


@np.errstate(all="ignore")
def main():
    os.environ["OPWRIGHT_TARGETS"] = TARGETS
    ops = load_functions()
    targets = opwright.explain(ops.exp).usable[::-1]
    print_header(*(f"`{name}`" for name in FUNCTIONS), first=["dtype", "Target"])
    for dtype in ("float32", "float64"):
        for target, most in worst_errors(ops, targets, dtype).items():
            print_row(dtype, target, *(f"{error:.1f}" for error in most.values()))


if __name__ == "__main__":
    main()
