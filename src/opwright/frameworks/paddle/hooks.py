"""Where Paddle must hear of ops before they are called: its tracers, and saved programs.

Paddle has no hooks for these. Each function that is patched treats other ops as before, and
docs/frameworks.md lists them.
"""

from __future__ import annotations

import functools

from opwright.frameworks.paddle.graphs import conversion, saved, sot, vjp, writes
from opwright.imported import OpsModule


def introduce(module: OpsModule) -> None:
    _install()
    if any(name in module.functions for name in conversion.REPLACED):
        conversion.install()


@functools.cache
def _install() -> None:
    sot.install()
    saved.install()
    vjp.install()
    writes.install()
