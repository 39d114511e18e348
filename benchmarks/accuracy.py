"""Measure the largest error of each float32 function of portable.h, on each CPU level here."""

import math
import tempfile
from pathlib import Path
from shutil import copytree

import numpy as np
from scipy.special import erf

import opwright

PROJECT = Path(opwright.__file__).with_name("testing") / "conformance"
FUNCTIONS = {  # the first rows of the op `maths`
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": erf,
    "sigmoid": lambda x: np.where(x > -87, 1 / (1 + np.exp(-x)), math.nan),  # without its denormals
    "sin": np.sin,
    "cos": np.cos,
    "expm1": np.expm1,
    "log1p": np.log1p,
    "pow": lambda x: x**1.5,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


@np.errstate(all="ignore")
def main():
    with tempfile.TemporaryDirectory() as folder:
        ops = opwright.load(
            copytree(PROJECT, Path(folder, "project")), targets="x86-64,native,aarch64"
        )
        worst = {
            target: np.zeros(len(FUNCTIONS)) for target in opwright.explain(ops.maths).usable[::-1]
        }
        for start in range(0, 1 << 32, chunk := 61 << 18):
            x = np.arange(start, min(start + chunk, 1 << 32), 61).astype("uint32").view("float32")
            want = np.stack([function(x.astype(float)) for function in FUNCTIONS.values()])
            ulp = np.abs(np.spacing(want.astype("float32")))  # NaN where the result is not finite
            for target, most in worst.items():
                with opwright.use(target):
                    errors = np.abs(ops.maths(x)[: len(FUNCTIONS)] - want) / ulp
                np.maximum(most, np.where(np.isfinite(ulp), errors, 0).max(1), out=most)
    print(
        "| Target |",
        " | ".join(f"`{name}`" for name in FUNCTIONS),
        "|\n|---|" + "--:|" * len(FUNCTIONS),
    )
    for target, most in worst.items():
        print(f"| {target} |", " | ".join(f"{error:.1f}" for error in most), "|")


if __name__ == "__main__":
    main()
