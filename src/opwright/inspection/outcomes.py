"""Which kernel each op of a module would run on some hardware, with its first dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opwright import backends
from opwright.backends.base import Hardware, Reason
from opwright.backends.targets import Version
from opwright.manifest import Kernel, Library, Manifest
from opwright.runtime.dispatch import machine
from opwright.runtime.dispatch.choose import choose
from opwright.runtime.dispatch.choose_library import choose_library


class Outcome(NamedTuple):
    winner: tuple[Library, Kernel] | None
    why_not: str
    rejected: dict[str, Reason]

    @property
    def target(self) -> str | None:
        return self.winner[1].target if self.winner else None


def newest_toolkit(manifests: Sequence[Manifest]) -> Version:
    """A driver of this version rules none of their libraries out."""
    toolkits = (library.toolkit_version for manifest in manifests for library in manifest.libraries)
    return max(filter(None, toolkits), default=(0, 0))


def outcomes_on(
    manifest: Manifest, devices: Sequence[Hardware], is_here: bool
) -> dict[str, Outcome]:
    """Only an extension is asked about several devices. OPWRIGHT_USE counts if they are here."""
    if manifest.is_extension:
        return _extension_outcomes(manifest, devices, is_here)
    forced = machine.forced_target(devices[0]) if is_here else None
    outcomes = {}
    for name in manifest.written_ops:
        op = manifest.op(name, manifest.module)
        choice = choose(manifest, op, 0, devices[0], forced, name_op=False)
        outcomes[name] = Outcome(choice.winner, choice.why, choice.rejected)
    return outcomes


def _extension_outcomes(
    manifest: Manifest, devices: Sequence[Hardware], is_here: bool
) -> dict[str, Outcome]:
    if backends.of(devices[0].own) is not backends.HOST:
        devices = [*machine.visible(backends.HOST).hardware, *devices]
    choice = choose_library(manifest, devices, machine.forced_targets() if is_here else {})
    library = choice.library
    if library is None:
        return dict.fromkeys(manifest.ops, Outcome(None, choice.why, choice.rejected))
    winners = {
        kernel.op: (library, kernel)
        for kernel in library.kernels
        if kernel.target in choice.targets
    }
    why_not = f"{' and '.join(dict.fromkeys(choice.targets))} is built without them."
    return {name: Outcome(winners.get(name), why_not, choice.rejected) for name in manifest.ops}


def ops_by_gpu(manifest: Manifest) -> dict[str, dict[str, str | None]]:
    """The target that each op runs on each usual GPU, with a new enough driver."""
    matrix: dict[str, dict[str, str | None]] = {}
    targets = [target for library in manifest.libraries for target in library.group]
    for backend in backends.gpus():
        own = list(filter(backend.takes, targets))
        if not own:
            continue
        for gpu in backend.typical_hardware(own, newest_toolkit([manifest])):
            for name, outcome in outcomes_on(manifest, [gpu], is_here=False).items():
                matrix.setdefault(name, {})[gpu.own.name] = outcome.target
    return matrix
