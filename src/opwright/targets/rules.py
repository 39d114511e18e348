"""Which code runs on which hardware. docs/targets.md gives the rules with their sources."""

from __future__ import annotations

from typing import NamedTuple

from opwright.targets.names import Target

Version = tuple[int, int]

_TEGRA = {53, 62, 72, 87, 88}
_OLDEST_DRIVER = {11: "450.80.02", 12: "525", 13: "580"}
_SAME_PTX = {(12, 6): (12, 5)}


class Cpu(NamedTuple):
    best: Target

    @property
    def own(self) -> Target:
        return self.best

    def __str__(self) -> str:
        return f"cpu ({self.best})"


class Gpu(NamedTuple):
    arch: int
    driver: Version  # the CUDA version that the driver reports
    ordinal: int = 0

    @property
    def own(self) -> Target:
        return Target("cuda", self.arch)

    def __str__(self) -> str:
        return f"cuda:{self.ordinal} (sm_{self.arch})"


class AmdGpu(NamedTuple):
    own: Target
    ordinal: int = 0

    def __str__(self) -> str:
        return f"rocm:{self.ordinal} ({self.own})"


class Plugged(NamedTuple):
    plugin: str
    ordinal: int
    targets: tuple[str, ...]  # those that it runs, best first

    @property
    def own(self) -> Target:
        names = [name for name in self.targets if name != "portable"]
        return Target(self.plugin, 0, plugged=names[-1] if names else self.plugin)

    def __str__(self) -> str:
        return f"{self.plugin}:{self.ordinal}"


Hardware = Cpu | Gpu | AmdGpu | Plugged  # each has `own`, the target that is made for it

_FOR = {
    "cpu": "CPU tensors",
    "cuda": "CUDA tensors",
    "hip": "ROCm tensors",
    "portable": "device plugins",
}


def parse_version(text: str) -> Version:
    major, _, rest = text.strip().partition(".")
    return int(major), int(rest.partition(".")[0] or 0)


def show_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _modern(arch: int) -> int:
    return 110 if arch == 101 else arch  # CUDA 13 renamed it


def _in_family(member: int, first: int) -> bool:
    return _modern(member) // 10 == _modern(first) // 10 and _modern(member) >= _modern(first)


def obstacle(target: Target, toolkit: Version | None, hardware: Hardware) -> str | None:
    """Why `target`, built with that CUDA toolkit, cannot run on `hardware`. None if it can."""
    if isinstance(hardware, Plugged) and target.device in ("portable", hardware.plugin):
        runs = ", ".join(hardware.targets)
        return (
            None
            if target.name in hardware.targets
            else f"is not among what {hardware} runs ({runs})"
        )
    if isinstance(hardware, Plugged) or target.device != hardware.own.device:
        return f"is for {_FOR.get(target.device, f'{target.device} arrays')}"
    if isinstance(hardware, Cpu):
        if target.machine != hardware.best.machine or target.level > hardware.best.level:
            return f"needs a CPU with {target}, and this one has {hardware.best}"
        return None
    if isinstance(hardware, AmdGpu):
        return None if target == hardware.own else f"runs on {target} only"
    built = toolkit or hardware.driver  # for what is not built yet
    return _arch_obstacle(target, built, hardware) or _driver_obstacle(
        target, built, hardware.driver
    )


def _arch_obstacle(target: Target, toolkit: Version, gpu: Gpu) -> str | None:
    built, found = _modern(target.level), _modern(gpu.arch)
    if built == found:
        return None
    if target.suffix == "a":
        return f"runs on sm_{target.level} only"
    if target.suffix == "f":
        return (
            None
            if _in_family(found, built)
            else f"runs on sm_{target.level} and later GPUs of its family"
        )
    if target.ptx:
        return None if found > built else f"needs sm_{target.level} or later"
    if built in _TEGRA:
        return f"runs on the Tegra GPU sm_{built} only"
    if built // 10 != found // 10:
        return f"needs a GPU of generation {built // 10}"
    if found < built:
        return f"needs sm_{built} or a later GPU of generation {built // 10}"
    if found in _TEGRA and (found // 10 != 8 or min(toolkit, gpu.driver) < (13, 2)):
        unless = (
            " unless both toolkit and driver are CUDA 13.2 or later" if found // 10 == 8 else ""
        )
        return f"does not run on the Tegra GPU sm_{found}{unless}"
    return None


def _driver_obstacle(target: Target, toolkit: Version, driver: Version) -> str | None:
    built, found = show_version(toolkit), show_version(driver)
    if driver[0] < toolkit[0]:
        number = f" ({_OLDEST_DRIVER[toolkit[0]]} or later)" if toolkit[0] in _OLDEST_DRIVER else ""
        return (
            f"was built with CUDA {built} and needs a driver for CUDA {toolkit[0]}{number}, but "
            f"the driver is for {found}"
        )
    if target.ptx and driver < _SAME_PTX.get(toolkit, toolkit):
        return (
            f"is PTX from CUDA {built}, and the driver, for CUDA {found}, is too old to compile it"
        )
    return None


def preference(target: Target, toolkit: Version | None = None) -> tuple[object, ...]:
    """Among targets that run on one device, the greatest is the best."""
    specific = ("", "f", "a").index(target.suffix)
    order = (_modern(target.level), specific) if target.ptx else (specific, _modern(target.level))
    return not target.ptx, *order, toolkit or (0, 0)


def meets(target: Target, minimum: Target) -> bool:
    """Whether code written for `minimum`, as in a folder of that name, is built for `target`."""
    if (target.device, target.machine) != (minimum.device, minimum.machine):
        return False
    if minimum.device == "hip" or minimum.plugged:
        return target == minimum
    if minimum.suffix == "a":
        return target.suffix == "a" and _modern(target.level) == _modern(minimum.level)
    if minimum.suffix == "f":
        return bool(target.suffix) and _in_family(target.level, minimum.level)
    return _modern(target.level) >= _modern(minimum.level)


def specificity(minimum: Target) -> tuple[int, int]:
    """Among the folders that a target meets, the greatest is the most specific."""
    return _modern(minimum.level), ("", "f", "a").index(minimum.suffix)
