"""Chooses a kernel from a manifest, without loading anything."""

from __future__ import annotations

import sys
from typing import NamedTuple

from opwright.manifest import Kernel, Library, Manifest
from opwright.schema.model import Op
from opwright.targets.names import PORTABLE, Target, parse_target
from opwright.targets.rules import Hardware, Plugged, obstacle, preference


class Choice(NamedTuple):
    winner: tuple[Library, Kernel] | None
    why: str  # why it won, or the whole message if nothing runs
    rejected: dict[str, str]
    usable: tuple[str, ...] = ()  # the targets that could run it, best first
    on_host: bool = False  # the device has no kernel, and this is the CPU's


def choose(
    manifest: Manifest,
    op: Op,
    combination: int,
    hardware: Hardware,
    forced: tuple[Target, str] | None = None,
) -> Choice:
    rejected: dict[str, str] = {}
    candidates = []
    for library in manifest.libraries:
        for name in library.targets:
            target = parse_target(name)
            kernels = [k for k in library.kernels if k.op == op.name and k.target == name]
            kernel = next((k for k in kernels if combination in k.combinations), None)
            interpreted = target == PORTABLE and forced is not None and forced[0] == PORTABLE
            if not interpreted and (reason := obstacle(target, library.toolkit_version, hardware)):
                rejected[name] = reason
            elif kernel is None:
                rejected[name] = (
                    f"has no kernel for {op.types_text(combination) if kernels else op.name}"
                )
            else:
                if isinstance(hardware, Plugged):
                    order: object = -hardware.targets.index(name)
                else:
                    order = preference(target, library.toolkit_version)
                # Another package's libraries come last, and so lose ties.
                candidates.append(((order, kernel.rank or [sys.maxsize]), library, kernel))
    candidates.sort(key=lambda candidate: candidate[0], reverse=True)
    usable = tuple(dict.fromkeys(kernel.target for _, _, kernel in candidates))
    allowed = [(lib, k) for _, lib, k in candidates if not forced or k.target == forced[0].name]
    if forced:
        rejected |= dict.fromkeys(usable, f"would run, but {forced[1]} asks for {forced[0]}")
    elif usable:
        rejected |= dict.fromkeys(usable, f"would run, but {usable[0]} is a closer match")
    if not allowed:
        return Choice(None, _refusal(manifest, op, hardware, forced, rejected), rejected, usable)
    del rejected[allowed[0][1].target]
    why = f"{forced[1]} asks for it" if forced else f"it is the best target that runs on {hardware}"
    return Choice(allowed[0], why, rejected, usable)


def reason_lines(rejected: dict[str, str]) -> list[str]:
    """One line for each reason, naming all the targets that share it."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in rejected.items():
        by_reason.setdefault(reason, []).append(name)
    return [
        f"{', '.join(names)}: {_plural(reason) if len(names) > 1 else reason}"
        for reason, names in by_reason.items()
    ]


def _plural(reason: str) -> str:
    verb, _, rest = reason.partition(" ")
    plural = {"is": "are", "has": "have", "was": "were", "does": "do"}.get(
        verb, verb.removesuffix("s")
    )
    return f"{plural} {rest.replace(' and needs ', ' and need ')}"


def _refusal(
    manifest: Manifest,
    op: Op,
    hardware: Hardware,
    forced: tuple[Target, str] | None,
    rejected: dict[str, str],
) -> str:
    device = forced[0].device if forced else hardware.own.device
    devices = (device, "portable") if isinstance(hardware, Plugged) else (device,)
    relevant = {
        name: reason for name, reason in rejected.items() if parse_target(name).device in devices
    }
    reasons = " ".join(relevant.values())
    kernels = (kernel for library in manifest.libraries for kernel in library.kernels)
    unwritten = relevant and not any(k.op == op.name and k.target in relevant for k in kernels)
    own = hardware.own
    advice = f"Rebuild with: opwright build --targets {own}"
    if forced:
        absent = "" if forced[0].name in rejected else ", which is not in the package"
        advice = (
            f"{forced[1]} asks for {forced[0]}{absent}. Drop that, or name a target that runs here."
        )
    elif unwritten or "no kernel" in reasons or (isinstance(hardware, Plugged) and not relevant):
        advice = (
            f"Add a kernel for it under kernels/{device}/, or call it with other dtypes or on "
            "another device."
        )
    elif "the driver" in reasons:
        advice = (
            "Upgrade the driver, or rebuild with an older toolkit in CUDA_HOME: "
            f"opwright build --targets {own}"
        )
    lines = [*reason_lines(relevant or rejected), advice]
    return "\n  ".join([f"{manifest.module}.{op.name} has no code for {hardware}.", *lines])
