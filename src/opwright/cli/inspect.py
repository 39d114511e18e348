"""`opwright inspect`."""

from __future__ import annotations

import argparse
import json
import re
from typing import Any

from opwright.build.report import show_size, table
from opwright.cli import UsageError
from opwright.cli.locate import find_manifests
from opwright.errors import UnavailableError
from opwright.manifest import Library, Manifest
from opwright.runtime.choose import Choice, choose, reason_lines
from opwright.runtime.machine import forced_target
from opwright.targets.cpu import this_cpu
from opwright.targets.driver import probe_apart
from opwright.targets.names import TargetError, parse_target
from opwright.targets.rules import Cpu, Gpu, Hardware, parse_version, show_version


def run(arguments: argparse.Namespace) -> int:
    manifests = find_manifests(arguments.subject)
    hardware, is_here = _hardware(arguments.device, arguments.driver, manifests)
    if arguments.json:
        print(json.dumps(_as_json(manifests, hardware, is_here), indent=2))
        return 0
    for manifest in manifests:
        print(_contents(manifest), _selection(manifest, hardware, is_here), sep="\n\n")
        if arguments.device is None and any(library.toolkit for library in manifest.libraries):
            probe = probe_apart()
            for ordinal, (arch, _) in enumerate(probe.gpus):
                print(f"\n{_selection(manifest, Gpu(arch, probe.driver, ordinal), True)}")
            if probe.problem:
                print(f"\nThe CUDA targets cannot run here: {probe.problem}.")
    return 0


def _hardware(
    device: str | None, driver: str | None, manifests: list[Manifest]
) -> tuple[Hardware, bool]:
    """The device that is described, and whether it is one of this machine's."""
    word = (device or "cpu").strip().lower()
    if driver is not None and not re.fullmatch(r"[1-9][0-9]?(\.[0-9]{1,2}){0,2}", driver):
        raise UsageError(
            f"--driver must be the CUDA version that nvidia-smi shows, such as 13.0, got '{driver}'"
        )
    if found := re.fullmatch(r"(?:cuda|gpu)(?::([0-9]{1,4}))?", word):
        probe, ordinal = probe_apart(), int(found[1] or 0)
        if ordinal >= len(probe.gpus):
            reason = probe.problem or f"only {len(probe.gpus)} GPU(s) are visible"
            raise UnavailableError(
                f"cuda:{ordinal} cannot be used: {reason}. Describe a GPU, as in --device sm_89."
            )
        return Gpu(
            probe.gpus[ordinal][0], parse_version(driver) if driver else probe.driver, ordinal
        ), True
    is_here = word in ("cpu", "native")
    try:
        target = this_cpu() if is_here else parse_target(word)
    except TargetError as error:
        raise UsageError(f"--device: {error}") from None
    if target.device == "cpu":
        if driver is not None:
            raise UsageError("--driver describes a GPU's driver. Add one, as in --device sm_89.")
        return Cpu(target), is_here
    newest = max(
        (lib.toolkit_version or (0, 0) for one in manifests for lib in one.libraries),
        default=(0, 0),
    )
    return Gpu(target.level, parse_version(driver) if driver else newest), False


def _choices(manifest: Manifest, hardware: Hardware, is_here: bool) -> dict[str, Choice]:
    forced = forced_target(hardware) if is_here else None
    return {
        name: choose(manifest, manifest.op(name, manifest.module), 0, hardware, forced)
        for name in manifest.ops
    }


def _ops(library: Library) -> list[str]:
    return sorted({kernel.op for kernel in library.kernels})


def _contents(manifest: Manifest) -> str:
    rows = [("Target", "Ops", "Size", "CUDA", "Images", "Library")]
    for library in manifest.libraries:
        ops = f"{len(_ops(library))} of {len(manifest.ops)}"
        images = ", ".join(library.images) or "-"
        rows.append(
            (
                "+".join(library.targets),
                ops,
                show_size(library.bytes),
                library.toolkit or "-",
                images,
                library.path,
            )
        )
    return (
        f"{manifest.module}, from {manifest.distribution} {manifest.version}, built with opwright "
        f"{manifest.built_with}\n\n{table(rows)}"
    )


def _selection(manifest: Manifest, hardware: Hardware, is_here: bool) -> str:
    rows, refusals = [("Op", "Target", "Kernel")], {}
    for name, choice in _choices(manifest, hardware, is_here).items():
        rows.append(
            (name, choice.winner[1].target, choice.winner[1].source)
            if choice.winner
            else (name, "none", "-")
        )
        if choice.winner is None:
            refusals[tuple(reason_lines(choice.rejected))] = choice.why
    driver = (
        f" with a driver for CUDA {show_version(hardware.driver)}"
        if isinstance(hardware, Gpu)
        else ""
    )
    return "\n\n".join(
        [f"On {hardware}{driver}, for each op's first dtypes:", table(rows), *refusals.values()]
    )


def _as_json(manifests: list[Manifest], hardware: Hardware, is_here: bool) -> dict[str, Any]:
    choices = {
        name: choice
        for one in manifests
        for name, choice in _choices(one, hardware, is_here).items()
    }
    return {
        "modules": [manifest.module for manifest in manifests],
        "device": str(hardware),
        "libraries": [
            {
                "path": f"{manifest.module.replace('.', '/')}/{library.path}",
                "targets": library.targets,
                "bytes": library.bytes,
                "toolkit": library.toolkit,
                "images": library.images,
                "ops": _ops(library),
            }
            for manifest in manifests
            for library in manifest.libraries
        ],
        "selected": {
            name: choice.winner[1].target if choice.winner else None
            for name, choice in choices.items()
        },
        "rejected": {name: choice.rejected for name, choice in choices.items()},
    }
