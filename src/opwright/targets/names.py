"""Targets, and the ways people spell them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from opwright.errors import Error, suggest

_EXAMPLES = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", "native", "portable")
_LISTING = (
    "Targets look like x86-64, x86-64-v3, aarch64, sm_80, sm_90a, sm_100f, compute_90, gfx90a or "
    "native. A device plugin's need that plugin to be installed."
)
_CPU_FEATURES = {"sse4": "x86-64-v2", "avx2": "x86-64-v3", "avx512": "x86-64-v4", "neon": "aarch64"}


class TargetError(Error):
    """A target is misspelt or cannot exist. Whoever catches this knows where it was written."""


@dataclass(frozen=True)
class Target:
    device: str  # "cpu", "cuda", "hip" or "portable"
    level: int  # the x86-64 level, 0 for aarch64, the compute capability as in 86, or 0x90A
    suffix: str = ""  # "a" or "f"
    ptx: bool = False
    plugged: str = ""  # the name of a plugin's target. `device` is then the plugin's

    @property
    def name(self) -> str:
        if self.plugged:
            return self.plugged
        if self.device == "cuda":
            return f"{'compute' if self.ptx else 'sm'}_{self.level}{self.suffix}"
        if self.device != "cpu":
            return f"gfx{self.level:x}" if self.device == "hip" else self.device
        return {0: "aarch64", 1: "x86-64"}.get(self.level, f"x86-64-v{self.level}")

    @property
    def machine(self) -> str | None:
        """The processor that a CPU target is for, as `platform.machine()` names it."""
        if self.device != "cpu":
            return None
        return "x86_64" if self.level else "aarch64"

    def __str__(self) -> str:
        return self.name


PORTABLE = Target("portable", 0)  # the recorded form of kernels/portable/

_plugged: dict[str, Target] = {}

Group = tuple[Target, ...]  # the targets that share one library


def family_of(target: Target) -> str | None:
    """The extra that has a GPU target's code in a split wheel."""
    return {"cuda": f"sm{target.level // 10}x", "hip": target.name}.get(target.device)


def group_name(group: Group) -> str:
    return "+".join(target.name for target in group)


def baseline(machine: str) -> Target:
    return Target("cpu", 1 if machine == "x86_64" else 0)


def declare_target(name: str, device: str) -> Target:
    """A manifest may name a plugin's target though the plugin is not installed."""
    return _plugged.setdefault(name, Target(device, 0, plugged=name))


def parse_target(text: str) -> Target:
    word = text.strip().lower()
    if found := re.fullmatch(r"(?:x86[-_]?64|amd64)(?:[-_]?v([1-4]))?", word):
        return Target("cpu", int(found[1] or 1))
    if word in ("aarch64", "arm64"):
        return Target("cpu", 0)
    if found := re.fullmatch(r"(?:(sm|compute)[-_]?)?([3-9]|1[0-9])\.?([0-9])([af]?)", word):
        target = Target("cuda", int(found[2] + found[3]), found[4], found[1] == "compute")
        least = {"a": 90, "f": 100}.get(target.suffix, 0)
        if target.level < least:
            meant = "sm_90a" if target.level == 90 else f"sm_{target.level}"
            raise TargetError(
                f"'{text}' does not exist: '{target.suffix}' starts at sm_{least}. "
                f"Did you mean '{meant}'?"
            )
        return target
    if found := re.fullmatch(r"gfx[-_]?([1-9][0-9]{1,2}[0-9a-f])", word):
        return Target("hip", int(found[1], 16))
    if word == "portable":
        return PORTABLE
    if word not in _plugged:
        from opwright import plugins

        for device, toolchain in plugins.toolchains():
            for name in toolchain.targets:
                declare_target(name, device)
    if word in _plugged:
        return _plugged[word]
    feature = next((level for name, level in _CPU_FEATURES.items() if word.startswith(name)), None)
    hint = (
        f"Did you mean '{feature}'?"
        if feature
        else suggest(word, [*_EXAMPLES, *_plugged], _LISTING)
    )
    raise TargetError(f"'{text[:80]}' is not a target. {hint}")


def parse_targets(text: str) -> list[Target]:
    """One target, or for `8.0+PTX`, the machine code and its PTX."""
    word, count = re.subn(r"\s*\+\s*ptx$", "", text.strip(), flags=re.IGNORECASE)
    target = parse_target(word)
    if not count:
        return [target]
    if target.device != "cuda":
        raise TargetError(f"'{text}' asks for PTX, which only CUDA targets have. Write '{target}'.")
    return [Target("cuda", target.level, target.suffix, ptx) for ptx in (False, True)]
