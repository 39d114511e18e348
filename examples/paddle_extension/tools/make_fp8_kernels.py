"""Writes a source file for each 8-bit format. It runs in a private copy of the project."""

from pathlib import Path

SOURCE = """\
#include <cuda_fp8.h>

#include "for_each.cuh"

void LaunchRoundTo{upper}(const float* x, float* out, int64_t n, cudaStream_t stream) {{
  ForEach(n, stream, [=] __device__(int64_t i) {{ out[i] = float(__nv_fp8_{name}(x[i])); }});
}}
"""

folder = Path("custom_ops/fp8/generated")
folder.mkdir(exist_ok=True)
for name in ("e4m3", "e5m2"):
    (folder / f"round_to_{name}.cu").write_text(SOURCE.format(name=name, upper=name.upper()))
