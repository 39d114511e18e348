"""The seconds from an edit of a kernel to the end of the next import, in an editable install."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples/llm_ops"
EDITED = {
    "my_ops": ["kernels/cpu/scale.cc"],
    "llm_ops": ["kernels/cpu/get_padding_offset.cc", "kernels/portable/rms_norm.cc"],
}


def python(*words):
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)


def seconds_after_edit(file, site, module):
    with file.open("a") as source:  # a comment would be a hit in ccache
        source.write(f"static_assert({time.time_ns()} > 0);\n")
    start = time.perf_counter()
    python("-c", f"import site; site.addsitedir({str(site)!r}); import {module}")
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        python("-m", "opwright", "new", work / "my_ops")
        shutil.copytree(EXAMPLE, work / "llm_ops", ignore=shutil.ignore_patterns("build", "dist"))
        print("| Project | Edited | Seconds |\n|---|---|--:|")
        for module, files in EDITED.items():
            site = work / f"{module}-site"
            options = ["--no-deps", "--no-build-isolation", "-C", "targets=native"]
            python("-m", "pip", "install", *options, "--target", site, "-e", work / module)
            for file in files:
                best = min(seconds_after_edit(work / module / file, site, module) for _ in range(3))
                print(f"| `{module}` | `{file}` | {best:.1f} |")


if __name__ == "__main__":
    main()
