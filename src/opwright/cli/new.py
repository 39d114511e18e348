"""`opwright new`."""

from __future__ import annotations

import argparse
import re
import shlex
import string
import sys
from pathlib import Path

from opwright import plugins
from opwright.cli import UsageError
from opwright.dist.tree import write_tree
from opwright.errors import BuildError
from opwright.project.settings import is_module_name

_TEMPLATE = Path(__file__).with_name("template")


def run(arguments: argparse.Namespace) -> int:
    folder = Path(arguments.name)
    name = folder.resolve().name
    module = re.sub(r"[-_.]+", "_", name).lower()
    if not re.fullmatch(r"[A-Za-z]([\w.-]*[A-Za-z0-9])?", name, re.ASCII) or not is_module_name(
        module
    ):
        raise UsageError(
            f"'{name}' cannot name a package. "
            "Use ASCII letters, digits and dashes, a letter first, and no Python keyword: my-ops"
        )
    if module in (*sys.stdlib_module_names, "opwright", "numpy", "torch", "paddle", "jax"):
        raise UsageError(f"'{name}' would hide the module {module}. Use a name like {name}-ops.")
    if folder.exists() and (
        not folder.is_dir() or any(path.name != ".git" for path in folder.iterdir())
    ):
        raise BuildError(f"{folder} exists, and is not an empty folder. Choose another name.")
    template = _TEMPLATE.with_name("device_template") if arguments.device else _TEMPLATE
    device = module.removeprefix("opwright_")
    if arguments.device and (fault := plugins.name_fault(device)):
        raise UsageError(fault)
    files = {
        file.relative_to(template)
        .as_posix()
        .removesuffix(".in")
        .replace("dot-", "."): string.Template(file.read_text())
        .substitute(name=name, module=module, device=device)
        .encode()
        for file in sorted(template.rglob("*.in"))
    }
    write_tree(folder, files)
    print(f"Wrote {', '.join(files)} in {folder}. Next:\n")
    steps = ["opwright test", "opwright build", "pip install dist/*.whl numpy pytest", "pytest"]
    if arguments.device:
        steps = [
            "opwright build",
            "pip install dist/*.whl numpy",
            f"opwright test --device {device}",
        ]
    print("\n".join(f"  {step}" for step in (f"cd {shlex.quote(str(folder))}", *steps)))
    return 0
