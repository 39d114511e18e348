"""How builds, packing and imports grow, on generated projects of 10, 100 and 1,000 ops."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import print_table

PYPROJECT = '[project]\nname = "many"\nversion = "1"\n[tool.opwright]\ntargets = ["native"]\n'
DECLARATION = """\
op{0}:
  doc: Multiply each row by a weight and by {0}, as the {0}th op of a generated project.
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., d]
    weight: T[d]
    alpha: float = 1
  returns:
    out: T[..., d]
"""
KERNEL = """\
#include <opwright/kernel.h>

template <class T>
void Op{0}(ow::Context& ctx, ow::In<T> x, ow::In<T> weight, double alpha, ow::Out<T> out) {{
  using F = ow::Compute<T>;
  const int64_t d = x.shape(-1);
  ctx.parallel_for(d ? x.size() / d : 0, 64, [&](int64_t begin, int64_t end) {{
    for (int64_t at = begin * d; at < end * d; at += d) {{
      for (int64_t i = 0; i < d; ++i) out[at + i] = T(F({0} * alpha) * F(weight[i]) * F(x[at + i]));
    }}
  }});
}}

OW_KERNEL(op{0}, Op{0});
"""
PEAK = "print(next(x.split()[1] for x in open('/proc/self/status') if x.startswith('VmHWM')))"
# All that a build does in its own process, when ninja has nothing to do.
PLAN = f"""
import time; from opwright.cli import build, main
start = time.process_time(); main(["build"]); print(time.process_time() - start); {PEAK}
"""
PACK = f"""
import sys; from pathlib import Path; from opwright.dist.archive import Wheel, write_wheels
write_wheels(Path(), [Wheel("big-1", "py3-none-any", {{"big.so": Path("big")}}, {{}})], [], None)
{PEAK}
"""
IMPORT = "import time; start = time.perf_counter(); import many; print(time.perf_counter() - start)"


def generate(folder, count):
    (folder / "kernels/cpu").mkdir(parents=True)
    (folder / "pyproject.toml").write_text(PYPROJECT)
    (folder / "ops.yaml").write_text("".join(map(DECLARATION.format, range(count))))
    for number in range(count):
        (folder / f"kernels/cpu/op{number}.cc").write_text(KERNEL.format(number))
    return folder


def python(folder, *words):
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, *words], cwd=folder, text=True)
    return time.perf_counter() - start, output


def build(folder, *words):
    seconds, output = python(folder, "-m", "opwright", "build", *words)
    return seconds, output.count("] compile ")


def edited(folder, name, old, new):
    (folder / name).write_text((folder / name).read_text().replace(old, new, 1))
    return folder


def measure(scratch, count):
    project = generate(scratch / f"{count}", count)
    os.environ["CCACHE_DIR"] = str(scratch / f"ccache-{count}")
    found = {"cold": build(project)[0], "again": min(build(project)[0] for _ in range(3))}
    plans = [python(project, "-c", PLAN)[1].split()[-2:] for _ in range(3)]
    found["plan"], found["memory"] = min((float(s), int(peak) / 1000) for s, peak in plans)
    found["warm"] = build(generate(scratch / f"{count}-fresh", count))[0]
    build(project, "--into", "site")
    python(project / "site", "-m", "compileall", "-q", ".")  # as pip does
    found["import"] = min(float(python(project / "site", "-c", IMPORT)[1]) for _ in range(20)) * 1e3
    kernel = build(edited(project, "kernels/cpu/op1.cc", ", 64,", ", 32,"))
    declaration = build(edited(project, "ops.yaml", ", bfloat16", ""))
    print(
        f"{count} ops. Editing a kernel compiles {kernel[1]} file, in {kernel[0]:.1f} s;", end=" "
    )
    print(f"editing a declaration {declaration[1]}, in {declaration[0]:.1f} s", flush=True)
    return found


def main(few=10, some=100, many=1000):
    if not shutil.which("ccache"):
        sys.exit("This needs ccache.")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ.pop("OPWRIGHT_CACHE", None)
        os.environ |= {"XDG_CACHE_HOME": name, "OPWRIGHT_LAUNCHER": "ccache"}
        found = {count: measure(scratch, count) for count in (few, some, many)}
        rows = [
            (f"{count} ops, {what}, s", found[count][key], "cold build", found[count]["cold"])
            for count in (some, many)
            for key, what in (("again", "nothing changed"), ("warm", "fresh checkout, warm ccache"))
        ]
        for key, what, base in (
            ("plan", "planning and packing, CPU s", some),
            ("memory", "planning and packing, MB", some),
            ("import", "import, ms", few),
        ):
            rows.append((f"{many} ops, {what}", found[many][key], f"{base} ops", found[base][key]))
        with (scratch / "big").open("wb") as file:
            block = os.urandom(1 << 20)  # too long for zlib to see it repeat
            file.writelines([block] * 2100)
        peak = int(python(scratch, "-c", PACK)[1]) / 1000
        size = next(scratch.glob("big-*.whl")).stat().st_size / 1e6
        print_table([*rows, ("Packing a wheel, MB of memory", peak, "its size", size)])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
