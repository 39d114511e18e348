"""`opwright where`."""

from __future__ import annotations

import argparse
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from opwright.debug import paddle_ops, where
from opwright.debug.locate import find_op
from opwright.util.text import first_few, table


def _ours(found: dict[str, Any], title: str) -> Iterator[str]:
    if derived := found.get("derived"):
        yield f"{title}{found['op']} is derived from the portable kernel of {derived['from']}"
        yield from (f"  {line}" for line in derived["steps"])
        if title and not derived["steps"]:
            return
    else:
        yield f"{title}{found['op']} is declared at {found['declared']}"
    rows = [("Target", "Dtypes", "Kernel", "Function", "Wins here")]
    for kernel in found["kernels"]:
        wins = [
            device if dtypes == kernel["dtypes"] else f"{device} with {', '.join(dtypes)}"
            for device, dtypes in kernel["wins"].items()
        ]
        dtypes = first_few(kernel["dtypes"], 6) or "-"
        function = kernel["function"] or "-"
        rows.append((kernel["target"], dtypes, kernel["source"], function, "; ".join(wins)))
    if found["kernels"]:
        yield textwrap.indent(table(rows), "  ")


def _paddles(found: dict[str, Any], title: str) -> Iterator[str]:
    libraries = dict.fromkeys(kernel["library"] for kernel in found["kernels"])
    yield f"{title} {found['name']}, in {' and '.join(libraries) or 'no exported function'}"
    yield from (f"  {kernel['function']}" for kernel in found["kernels"])
    for key in ("declared", "registered", "defined"):
        yield from (f"  {key} at {place}" for place in found.get(key, ()))


def run(arguments: argparse.Namespace) -> int:
    if paddle_ops.is_built_in(arguments.op):
        found = paddle_ops.describe(arguments.op, arguments.source)
        blocks = [
            [f"{found['op']} is in Python at {place}" for place in found["python"]],
            *(_paddles(kernel, "The kernel") for kernel in found["forward"]),
            *(_paddles(kernel, "The gradient kernel") for kernel in found["gradients"]),
        ]
        if not arguments.source:
            blocks.append(["For their C++ files, add --source with a checkout of Paddle."])
    else:
        found = where.describe(find_op(arguments.op, arguments.source))
        blocks = [
            _ours(found, ""),
            *(_ours(gradient, "Its gradient ") for gradient in found["gradients"]),
            [f"Forward mode: {', '.join(found['jvps'])}"] if found["jvps"] else [],
            [f"note: {note}" for note in found["notes"]],
        ]
    text = "\n\n".join(filter(None, map("\n".join, blocks)))
    print(json.dumps(found, indent=2) if arguments.json else text)
    return 0
