"""What the process that runs kernels and the one that watches it say to each other."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from opwright.schema.samples import Sample
from opwright.schema.wiring import Mode


class Case(NamedTuple):
    """One call, in a form from which any process can make the same arrays."""

    op: str
    combination: int
    seed: int
    number: int
    sample: Sample | None = None  # None: it is that number of `OP_cases`
    strided: bool = False
    gradients: int = 0  # the call is that of this many gradient ops or jvp ops after `op`
    modes: tuple[Mode, ...] = ()  # which of the two each is. Any further ones are ignored

    @property
    def mode(self) -> Mode:
        """That of the last step from `op`."""
        return self.modes[self.gradients - 1]


class Elements(NamedTuple):
    """Those of a gradient that are zero, or the others."""

    gradient: str
    are_zero: bool


@dataclass(frozen=True)
class Checked:
    """What a case that passed has shown."""

    compared: bool  # whether anything checked its values
    # For each gradient, the elements that finite differences bore out, and said nothing about.
    agreed: Counter[Elements] = field(default_factory=Counter)
    unmeasured: Counter[Elements] = field(default_factory=Counter)
    reused_seconds: float = 0  # what the differences took, if that was on another target


class ReferenceCall(NamedTuple):
    """What is running, when that is a function of reference.py and not an op."""

    name: str


class OutOfTime(BaseException):
    """A drawn case was given up. It is no Exception, which the reference it ends might catch."""


class Failed(Exception):
    """A check has found a fault. `kind` stays the same while its case shrinks."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail


class Untested(Exception):
    """A check cannot be made. The message says why."""


class Blocked(Untested):
    """Another op, which the case needs, fails before this one runs."""


class NotEmulated(Untested):
    """A case needs what the emulator lacks. The op has not passed, whatever the others show."""
