"""The [tool.opwright.device] table, which makes a project a device plugin."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from opwright import plugins
from opwright.project.extensions import matching, nothing_matches, selected
from opwright.project.sources import LANGUAGES
from opwright.project.toml import Section

KEYS = ("name", "sources", "toolchain")


@dataclass(frozen=True)
class DevicePlugin:
    name: str
    at: str
    module: str  # the generated one, which holds the library and PLUGIN
    sources: tuple[str, ...]
    toolchain: str | None


def read_device(parent: Section, root: Path, module: str) -> DevicePlugin | None:
    if "device" not in parent.data:
        return None
    section = parent.section("device")
    section.allow(KEYS)
    name, patterns, toolchain = (
        section.text("name") or "",
        section.strings("sources"),
        section.text("toolchain"),
    )
    if fault := plugins.name_fault(name):
        section.report("name", f"{fault}.")
    if not patterns:
        section.report("sources", 'the device has no sources. Add sources = ["csrc/*.c"].')
    for pattern in patterns:
        if not matching(root, pattern.removeprefix("!")):
            section.report("sources", nothing_matches(pattern))
    sources = tuple(selected(root, patterns))
    for source in sources:
        if LANGUAGES.get(Path(source).suffix.lower()) not in ("c", "c++"):
            section.report(
                "sources",
                f"a plugin is written in C or C++, and 'sources' matches {source}. Narrow it.",
            )
    if toolchain is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+", toolchain):
        section.report("toolchain", f"'toolchain' is '{toolchain}'. Write 'package.module:Class'.")
    return DevicePlugin(name, parent.where("device"), module, sources, toolchain)
