"""`opwright test`."""

from __future__ import annotations

import argparse
import collections
import contextlib
import textwrap

from opwright.build.report import Reporter, table
from opwright.cli import UsageError, words_in
from opwright.errors import choices
from opwright.testing.session import FAILED, FRAMEWORKS, PASSED, UNTESTED, Session


def run(arguments: argparse.Namespace) -> int:
    named = [name.lower() for name in words_in(arguments.frameworks)] or FRAMEWORKS
    for name in (name for name in named if name not in (*FRAMEWORKS, "numpy")):
        raise UsageError(f"there is no framework '{name}'. {choices(name, [*FRAMEWORKS, 'numpy'])}")
    session = Session(
        arguments.folder,
        Reporter(),
        targets=",".join(arguments.targets) if arguments.targets else None,
        ops=words_in(arguments.op),
        frameworks=[name for name in named if name != "numpy"],
        seed=arguments.seed,
        timeout=arguments.timeout,
    )
    rows = [("Op", *session.columns)]
    gaps: dict[str, dict[str, list[str]]] = {}
    with contextlib.closing(session):
        for note in session.notes():
            print(f"note: {note}")
        for op in session.ops:
            print(f"Testing {op}", flush=True)
            verdicts = {column: session.verdict(op, column) for column in session.columns}
            rows.append((op, *(verdict.status for verdict in verdicts.values())))
            for column, (status, text) in verdicts.items():
                if status == FAILED:
                    kind, _, rest = text.partition("\n")
                    print(f"\nFAILED {op} on {column}: {kind}\n{textwrap.indent(rest, '  ')}\n")
                elif text and column not in session.absent:
                    gaps.setdefault(text, {}).setdefault(op, []).append(column)
    if gaps or session.absent:
        print("\nNot tested:")
    for column, reason in session.absent.items():
        print(f"  {column} {reason}")
    for text, places in gaps.items():
        columns = dict.fromkeys(column for some in places.values() for column in some)
        print(f"  {', '.join(places)} on {', '.join(columns)}: {text}")
    counts = collections.Counter(status for row in rows[1:] for status in row[1:])
    print(f"\n{table(rows)}\n")
    print(
        f"{counts[PASSED]} passed, {counts[FAILED]} failed, {counts[UNTESTED]} untested (seed "
        f"{session.seed})"
    )
    return 1 if counts[FAILED] or not counts[PASSED] else 0
