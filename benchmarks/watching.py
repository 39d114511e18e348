"""What logs, checks and crash reports cost a call when they are off, and what a trace costs.

    python benchmarks/watching.py OLDER

OLDER is a folder with an opwright that has none of them: pip install --target OLDER.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import cpu_seconds, print_table

ROUNDS = 150
TIMER = """
import sys, timeit, {framework}, scale_opwright
x = {framework}.ones(1, dtype={framework}.float32)
timer = timeit.Timer("f(x, 2.0)", globals=dict(f=scale_opwright.scale, x=x))
for _ in sys.stdin:
    print(timer.timeit(2000) * 5e5, flush=True)
"""


def nanoseconds(framework, *environments):
    """The best round in each of three processes for each, which take turns."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", TIMER.format(framework=framework)]
    children = [subprocess.Popen(command, env=os.environ | e, **pipes) for e in environments * 3]
    best = [float("inf")] * len(environments)
    for _ in range(ROUNDS):
        for index, child in enumerate(children):
            print(file=child.stdin, flush=True)
            index %= len(environments)
            best[index] = min(best[index], float(child.stdout.readline()))
    for child in children:
        child.communicate()
    return best


def main(older):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        project = shutil.copytree(
            Path(__file__).with_name("peers") / "opwright", folder / "project"
        )
        words = [sys.executable, "-m", "opwright", "build", "--into"]
        cpu_seconds(project, *words, folder / "now")
        cpu_seconds(project, "env", f"PYTHONPATH={older}", *words, folder / "then")
        now, then = {"PYTHONPATH": f"{folder}/now"}, {"PYTHONPATH": f"{older}:{folder}/then"}
        rows = []
        for framework in ("numpy", "torch"):
            traced = now | {"OPWRIGHT_TRACE": f"{folder}/trace.json"}
            before, off, on = nanoseconds(framework, then, now, traced)
            rows += [
                (f"Call from {framework}, all off, ns", off, "without them", before),
                (f"Call from {framework}, traced, ns", on, "all off", off),
            ]
        print_table(rows)


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
