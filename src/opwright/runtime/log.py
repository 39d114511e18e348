"""The `opwright` logger, and what OPWRIGHT_LOG does to it."""

from __future__ import annotations

import functools
import logging
import os

from opwright.errors import UnavailableError


def level() -> int:
    written = os.environ.get("OPWRIGHT_LOG", "").strip() or "0"
    if not written.isdecimal():
        raise UnavailableError(f"OPWRIGHT_LOG must be 0, 1, 2 or 3, got '{written}'")
    return min(int(written), 100)


@functools.cache
def logger() -> logging.Logger:
    log = logging.getLogger("opwright")
    if level():
        log.setLevel(logging.DEBUG)
        if not log.hasHandlers():
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("opwright: %(message)s"))
            log.addHandler(handler)
    elif log.level == logging.NOTSET:
        log.setLevel(logging.WARNING)  # importing Paddle lowers the root logger to INFO
    return log
