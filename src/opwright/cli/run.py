"""`opwright run`."""

from __future__ import annotations

import argparse
import os

from opwright.cli import UsageError
from opwright.debug.debuggers import program_of
from opwright.debug.locate import packages_in
from opwright.runtime import sanitizers


def run(arguments: argparse.Namespace) -> int:
    if not arguments.program:
        raise UsageError(
            f"name a program, as in: opwright run {arguments.module} -- python train.py"
        )
    packages = packages_in(arguments.module)
    needed = sanitizers.environment(one for p in packages for one in p.extended[0].libraries)
    words = program_of(arguments.program)
    os.execve(words[0], words, os.environ | needed)
