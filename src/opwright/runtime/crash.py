"""Switches on the crash reports of native/crash.cc."""

from __future__ import annotations

import os
import sys

from opwright import _native
from opwright.errors import UnavailableError

descriptor = 2  # pytest captures this one, so its plugin sets another
_started = False

_HELPER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from opwright.debug.frames import main; main(sys.argv[2])"
)


def watch(library: os.PathLike[str], module: str) -> None:
    """For a library that has just been loaded."""
    written = os.environ.get("OPWRIGHT_CRASH_REPORT", "").strip().lower() or "1"
    if written not in ("0", "off", "false", "no", "1", "on", "true", "yes"):
        raise UnavailableError(f"OPWRIGHT_CRASH_REPORT must be 0 or 1, got '{written}'")
    if written in ("1", "on", "true", "yes"):
        _start()
        _native.watch_library(os.fsencode(library), module)
        _native.renew_crash_handler()


def _start() -> None:
    global _started
    import faulthandler
    import signal

    if _started:
        return
    _started = True
    # Only faulthandler can print Python's stacks safely. It is lent a signal that nothing uses,
    # just long enough to learn where its handler is.
    spare = range(signal.SIGRTMAX - 3, signal.SIGRTMIN, -1)
    lent = next(number for number in spare if signal.getsignal(number) == signal.SIG_DFL)
    faulthandler.register(lent, descriptor, all_threads=True)
    site = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    helper = (sys.executable or "", "-P", "-c", _HELPER, site)
    _native.report_crashes(descriptor, tuple(map(os.fsencode, helper)), lent)
