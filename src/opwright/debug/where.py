"""Where an op is declared and implemented, and which kernel wins on this machine."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from opwright import backends
from opwright.backends.base import Hardware
from opwright.debug.locate import Installed
from opwright.manifest import Kernel
from opwright.runtime.dispatch.choose import choose
from opwright.runtime.dispatch.choose_library import choose_library
from opwright.runtime.dispatch.machine import forced_target, forced_targets, visible
from opwright.schema.model import Op


class _Win(NamedTuple):
    kernel: Kernel
    device: str
    combination: int


def _devices(found: Installed, notes: list[str]) -> Iterator[tuple[str, Hardware]]:
    """Those of this machine that the op may have code for."""
    targets = [library.target(kernel.target) for library, kernel in found.kernels()]
    for backend in backends.installed():
        if backend is backends.HOST or any(map(backend.takes, targets)):
            probe = visible(backend)
            if backend.is_plugin and probe.problem:
                notes.append(probe.problem)
            yield from ((hardware.name, hardware) for hardware in probe.hardware)


def _extension_wins(found: Installed, devices: dict[str, Hardware]) -> Iterator[_Win]:
    """An extension loads one library, which serves every device."""
    manifest = found.package.extended.manifest
    chosen = choose_library(manifest, list(devices.values()), forced_targets())
    for library, kernel in found.kernels():
        if library == chosen.library and kernel.target in chosen.targets:
            yield _Win(kernel, library.backend.name, 0)


def _declared_wins(found: Installed, op: Op, devices: dict[str, Hardware]) -> Iterator[_Win]:
    manifest = found.package.extended.manifest
    for name, hardware in devices.items():
        for combination in range(len(op.combinations)):
            choice = choose(manifest, op, combination, hardware, forced_target(hardware))
            if choice.winner:
                yield _Win(choice.winner[1], name, combination)


def _describe_op(found: Installed, devices: dict[str, Hardware]) -> dict[str, Any]:
    op = found.op
    wins = list(_declared_wins(found, op, devices) if op else _extension_wins(found, devices))

    def dtypes(combinations: list[int]) -> list[str]:
        if op is None or not op.variables:
            return []
        return ["+".join(op.combinations[combination]) for combination in combinations]

    kernels = []
    for library, kernel in found.kernels():
        dtypes_by_device: dict[str, list[str]] = {}
        for win in wins:
            # The kernel of an extension's gradient is made anew each time that it is asked for.
            if win.kernel is kernel or (op is None and win.kernel == kernel):
                dtypes_by_device.setdefault(win.device, []).extend(dtypes([win.combination]))
        kernels.append(
            {
                "target": kernel.target,
                "dtypes": dtypes(kernel.combinations),
                "function": kernel.function,
                "source": found.place(kernel.definition or kernel.source, library),
                "registered": found.place(kernel.source, library),
                "library": str(found.package.folder / library.path),
                "wins": dtypes_by_device,
            }
        )
    entry = found.package.manifest.ops[found.name]
    declared = (
        kernels[0]["registered"] if found.order else found.place(f"{entry.file}:{entry.line}")
    )
    described: dict[str, Any] = {"op": found.qualified, "declared": declared, "kernels": kernels}
    if op and entry.derived_from:
        described["derived"] = {"from": entry.derived_from, "steps": entry.steps or []}
    return described


def _gradient_of(found: Installed) -> Installed | None:
    if op := found.op:
        return dataclasses.replace(found, name=op.backward) if op.backward else None
    gradient = dataclasses.replace(found, order=found.order + 1)
    return gradient if gradient.kernels() else None


def describe(found: Installed) -> dict[str, Any]:
    """The op, and under `gradients` the chain of its gradient ops."""
    notes = [f"{who} {why}" for who, why in found.package.extended[1].get(found.name, {}).items()]
    devices = dict(_devices(found, notes))
    chain = [found]
    while (gradient := _gradient_of(chain[-1])) and gradient not in chain:
        chain.append(gradient)
    tangents = [link.op.jvp for link in chain if link.op and link.op.jvp]
    first, *gradients = (_describe_op(link, devices) for link in chain)
    if found.root() is None:
        notes.append("Paths start at the project's folder. With --source DIR they start at DIR.")
    return first | {"gradients": gradients, "jvps": tangents, "notes": notes}
