"""`opwright schema`."""

from __future__ import annotations

import argparse
import json

from opwright.project.json_schema import ops_schema, pyproject_schema


def run(arguments: argparse.Namespace) -> int:
    print(json.dumps(ops_schema() if arguments.file == "ops" else pyproject_schema(), indent=2))
    return 0
