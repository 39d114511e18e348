"""`opwright new`."""

from __future__ import annotations

import argparse
import re
import shlex
import string
import sys
from pathlib import Path

from opwright.cli import UsageError
from opwright.dist.wheel import write_tree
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
    files = {
        file.relative_to(_TEMPLATE)
        .as_posix()
        .removesuffix(".in")
        .replace("dot-", "."): string.Template(file.read_text())
        .substitute(name=name, module=module)
        .encode()
        for file in sorted(_TEMPLATE.rglob("*.in"))
    }
    write_tree(folder, files)
    print(f"Wrote {', '.join(files)} in {folder}. Next:\n")
    print(
        f"  cd {shlex.quote(str(folder))}\n  opwright test\n  opwright build\n  pip install "
        "dist/*.whl numpy "
        "pytest\n  pytest"
    )
    return 0
