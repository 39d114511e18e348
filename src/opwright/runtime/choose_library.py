"""Chooses an extension's library. A framework holds one library for an op's name, so a process gets
one, and it must serve every visible GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opwright.manifest import Library, Manifest
from opwright.runtime.choose import reason_lines
from opwright.targets.names import Target, parse_target
from opwright.targets.rules import Cpu, Gpu, Hardware, Plugged, obstacle, preference


class LibraryChoice(NamedTuple):
    library: Library | None
    targets: list[str]  # the library's target for each device that it serves
    why: str  # why it won, or the whole message if nothing runs
    rejected: dict[str, str]

    def lacking(self, op: str) -> list[int]:
        """The positions of the devices whose target does not have `op`."""
        having = (
            {kernel.target for kernel in self.library.kernels if kernel.op == op}
            if self.library
            else set()
        )
        return [index for index, target in enumerate(self.targets) if target not in having]


def _best(library: Library, hardware: Hardware) -> Target | None:
    targets = (parse_target(name) for name in library.targets)
    usable = [t for t in targets if not obstacle(t, library.toolkit_version, hardware)]
    return max(usable, key=preference, default=None)


def _for_plugin(
    manifest: Manifest, devices: Sequence[Plugged], forced: Mapping[str, tuple[Target, str]]
) -> LibraryChoice | None:
    """The best library that runs on all of one plugin's devices."""
    by_target = {one.targets[0]: one for one in manifest.libraries if one.device}
    for first in devices:
        force, alike = forced.get(first.plugin), [d for d in devices if d.plugin == first.plugin]
        for name in first.targets if force or "cpu" not in forced else ():
            if (
                name in by_target
                and all(name in d.targets for d in alike)
                and (not force or force[0].name == name)
            ):
                others = (
                    "+".join(one.targets) for one in manifest.libraries if one.targets != [name]
                )
                why = (
                    f"{force[1]} asks for it"
                    if force
                    else f"it is the best library that serves {first}"
                )
                return LibraryChoice(
                    by_target[name],
                    [name],
                    why,
                    dict.fromkeys(others, f"is passed over for {name}"),
                )
    return None


def choose_library(
    manifest: Manifest,
    cpu: Cpu,
    gpus: Sequence[Gpu],
    forced: Mapping[str, tuple[Target, str]],
    no_gpu_because: str = "no GPU is visible",
    plugged: Sequence[Plugged] = (),
) -> LibraryChoice:
    """`forced` is by kind of device. Forcing only a CPU target asks for the CPU's library."""
    if not (gpus and any(library.toolkit for library in manifest.libraries)) and (
        choice := _for_plugin(manifest, plugged, forced)
    ):
        return choice
    has_cuda = any(library.toolkit for library in manifest.libraries)
    has_cpu = not all(library.toolkit for library in manifest.libraries)
    kinds = ["cuda"] * has_cuda + ["cpu"] * has_cpu
    force = next((forced[kind] for kind in kinds if kind in forced), None)
    on_gpus = has_cuda and (force[0].device == "cuda" if force else bool(gpus))
    devices: Sequence[Hardware] = gpus if on_gpus else [cpu]
    rejected: dict[str, str] = {}
    candidates = []
    for library in manifest.libraries:
        name = "+".join(library.targets)
        served = [_best(library, device) for device in devices]
        if (bool(library.toolkit) != on_gpus and not force) or not devices:
            rejected[name] = (
                "is for a machine with no GPU" if gpus else f"needs a GPU, but {no_gpu_because}"
            )
        elif force and force[0].name not in library.targets:
            rejected[name] = f"is ruled out: {force[1]} asks for {force[0]}"
        elif left_out := [
            device for device, target in zip(devices, served, strict=True) if target is None
        ]:
            reason = obstacle(
                parse_target(library.targets[0]), library.toolkit_version, left_out[0]
            )
            detail = f" ({library.targets[0]} {reason})" if len(left_out) == len(devices) else ""
            rejected[name] = f"leaves out {', '.join(map(str, left_out))}{detail}"
        else:
            targets = [target for target in served if target]
            rank = sorted(preference(target, library.toolkit_version) for target in targets)
            candidates.append(
                ((rank, -library.bytes), name, library, [target.name for target in targets])
            )
    listed = " and ".join(map(str, devices)) or "this machine"
    if not candidates:
        lines = [*reason_lines(rejected), _advice(manifest, devices, force)]
        return LibraryChoice(
            None,
            [],
            "\n  ".join([f"{manifest.module} has no library for {listed}.", *lines]),
            rejected,
        )
    _, best, library, names = max(candidates, key=lambda candidate: candidate[0])
    rejected |= {
        name: f"would run, but {best} is a closer match"
        for _, name, _, _ in candidates
        if name != best
    }
    return LibraryChoice(
        library,
        names,
        f"{force[1]} asks for it" if force else f"it is the best library that serves {listed}",
        rejected,
    )


def _advice(
    manifest: Manifest, devices: Sequence[Hardware], force: tuple[Target, str] | None
) -> str:
    if force:
        return f"{force[1]} asks for {force[0]}. Drop that, or name a target that runs here."
    toolkits = [library.toolkit_version for library in manifest.libraries]
    if isinstance(devices[0], Cpu):
        if all(library.device for library in manifest.libraries):
            return f"It has code only for {manifest.libraries[0].device}: see opwright.devices()."
        if all(toolkits):
            return "It has only CUDA code: run it on a machine with a GPU."
        return f"Rebuild with: opwright build --targets {devices[0].best}"
    if not isinstance(devices[0], Gpu):
        return f"Rebuild it for {devices[0]}, if its sources allow that."
    if all(toolkit[0] > devices[0].driver[0] for toolkit in toolkits if toolkit):
        return f"Upgrade the driver, or rebuild with CUDA {devices[0].driver[0]}."
    wanted: dict[str, None] = {}
    for gpu in devices:
        built = [target for library in manifest.libraries if (target := _best(library, gpu))]
        wanted[max(built, key=preference).name if built else gpu.own.name] = None
    cpu = next((library.targets[0] for library in manifest.libraries if not library.toolkit), None)
    on_cpu = f" To use the CPU only, set OPWRIGHT_USE={cpu}." if cpu else ""
    if len(wanted) == 1:
        return (
            f"Rebuild with: opwright build --targets {next(iter(wanted))}{on_cpu and '.'}{on_cpu}"
        )
    group = ", ".join(f'"{name}"' for name in wanted)
    return (
        f"A process loads one library, so group the targets: add [{group}] to 'targets' and "
        f"rebuild. Or hide some GPUs with CUDA_VISIBLE_DEVICES.{on_cpu}"
    )
