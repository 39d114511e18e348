"""AMD's HIP compiler."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from opwright.build.compiler import ask
from opwright.errors import BuildError

INSTALL_HIP = (
    "Install ROCm (on Debian: apt install hipcc libamdhip64-dev "
    "rocm-device-libs), or set ROCM_PATH."
)
# Where it finds nvcc too, hipcc would otherwise hand its work to that.
ENVIRONMENT = {"HIP_PLATFORM": "amd"}


@dataclass(frozen=True)
class Hip:
    hipcc: str
    version: str
    library_dirs: tuple[str, ...]

    def __str__(self) -> str:
        return f"HIP {self.version} ({self.hipcc})"


def find_hip() -> Hip | None:
    home = os.environ.get("ROCM_PATH", "").strip()
    if home and not os.path.isfile(f"{home}/bin/hipcc"):
        raise BuildError(f"ROCM_PATH is '{home}', which has no bin/hipcc. Correct it, or unset it.")
    hipcc = shutil.which(f"{home}/bin/hipcc" if home else "hipcc") or shutil.which(
        "/opt/rocm/bin/hipcc"
    )
    if hipcc is None:
        return None
    release = re.search(r"HIP version: (\d+\.\d+)", ask([hipcc, "--version"], ENVIRONMENT))
    if release is None:
        raise BuildError(f"{hipcc} does not print a HIP version. {INSTALL_HIP}")
    libraries = Path(hipcc).resolve().parent.parent / "lib"
    own = (str(libraries),) if (libraries / "libamdhip64.so").exists() else ()
    return Hip(os.path.abspath(hipcc), release[1], own)
