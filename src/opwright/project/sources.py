"""Finds the kernel sources, and what each one's folder says about it."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from opwright import plugins
from opwright.errors import UnavailableError, suggest
from opwright.project.scan import Registration, Scanner
from opwright.project.walk import hidden, walk
from opwright.targets.names import Target, TargetError, parse_target
from opwright.targets.rules import meets, specificity

LANGUAGES = {".cc": "c++", ".cpp": "c++", ".cxx": "c++", ".c++": "c++", ".c": "c", ".cu": "cuda"}
_DEVICES = ("cpu", "cuda", "hip", "portable")
_ALSO_REFUSED = {"cuda": "$`,'", "hip": "$`'"}
_LOOKS_LIKE_TARGET = re.compile(
    r"(sm|compute)[-_]?\d[\w.]{0,3}|x86[-_]?64[-_]?v\w{0,2}|gfx[-_]?\d\w{2,3}|amd64|arm64|aarch64|x86[-_]?64",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Source:
    path: str  # relative to the project
    device: str
    language: str
    minimums: tuple[Target, ...]  # the target folders that it is in
    registrations: tuple[Registration, ...]
    uses_portable: bool = False  # it includes opwright/portable.h
    reads: tuple[str, ...] = ()  # itself, and the project's headers that it may include

    def is_for(self, target: Target) -> bool:
        if self.device == "portable":
            return not target.plugged  # a plugin's device runs the recorded form
        return target.device == self.device and all(meets(target, m) for m in self.minimums)

    def language_for(self, target: Target) -> str:
        on_gpu = target.device in ("cuda", "hip") and self.device == "portable"
        return target.device if on_gpu and self.language == "c++" else self.language

    @property
    def rank(self) -> tuple[int, int]:
        """Of two kernels for one op and dtype, the one with the greater rank wins."""
        general = (-2 if self.device == "portable" else -1, 0)
        return max(map(specificity, self.minimums), default=general)


def plugin_for(suffix: str) -> str | None:
    """The device whose compiler takes such sources. Its name serves as their language."""
    if suffix.lower() in (*LANGUAGES, ".hip", ".h", ".hpp", ".cuh", ".md", ".txt", ".py", ""):
        return None
    return next(
        (name for name, one in plugins.toolchains() if suffix.lower() in one.suffixes), None
    )


def unbuildable_name(path: str, language: str) -> str | None:
    """Why the tools cannot take a source with this path, if they cannot."""
    refused = '\n\r\t|"\\' + _ALSO_REFUSED.get(language, "")
    if character := next((c for c in path if c in refused or "\ud800" <= c <= "\udfff"), None):
        tool = {"cuda": "nvcc", "hip": "hipcc"}.get(language, "the build tools")
        return f"{path!r}: {tool} cannot take the character {character!r} in a path. Rename it."
    if len(path.encode()) > 360:
        return f"{path}: the path is longer than 360 bytes. Shorten it."
    return None


def find_sources(
    root: Path, scanner: Scanner, ops: Collection[str], problems: list[str]
) -> list[Source]:
    folder = root / "kernels"
    sources = []
    for file in walk(folder, hidden) if folder.is_dir() else ():
        language = (LANGUAGES | {".hip": "hip"}).get(file.suffix.lower())
        top = file.relative_to(folder).parts[0].lower()
        if language is None and top not in _DEVICES:
            language = plugin_for(file.suffix)
        if language is None:
            continue
        path = file.relative_to(root).as_posix()
        if reason := unbuildable_name(path, language):
            problems.append(reason)
            continue
        try:
            device, minimums = _folders(file.parent.relative_to(folder).parts, language)
        except (TargetError, UnavailableError) as error:
            problems.append(f"{path}: {error}")
            continue
        if device == "hip" and language != "c":  # hipcc takes any name for HIP code
            language = "hip"
        registrations, portable = (
            scanner.registrations(path, ops),
            scanner.includes(path, "opwright/portable.h"),
        )
        sources.append(
            Source(
                path,
                device,
                language,
                minimums,
                registrations,
                portable,
                tuple(scanner.closure(path)),
            )
        )
    return sources


def _folders(parts: tuple[str, ...], language: str) -> tuple[str, tuple[Target, ...]]:
    device = parts[0].lower() if parts else ""
    usual = language if language in _DEVICES else "cpu"
    own_targets: Sequence[str] = ()
    if device not in _DEVICES and device in plugins.names():
        own_targets = plugins.toolchain(device).targets
    elif device not in _DEVICES:
        install = f", or if {device} is a plugin's device, install that plugin" if device else ""
        hint = suggest(
            {"rocm": "hip"}.get(device, device),
            [*_DEVICES, *plugins.names()],
            f"Move it into kernels/{usual}/{install}. Shared code goes in headers.",
        )
        raise TargetError(
            "a source must be under kernels/cpu/, cuda/, hip/, portable/ or a plugin's device. "
            f"{hint}"
        )
    if usual != "cpu" and device not in (usual, "hip"):
        what = {"cpu": "the CPU", "portable": "every device"}.get(device, device)
        raise TargetError(
            f"a {'.cu' if usual == 'cuda' else '.hip'} file cannot be built for {what}. "
            f"Move it into kernels/{usual}/."
        )
    minimums = tuple(
        parse_target(part)
        for part in parts[1:]
        if _LOOKS_LIKE_TARGET.fullmatch(part) or part.lower() in own_targets
    )
    for minimum in minimums:
        if minimum.device != device:
            raise TargetError(
                f"the folder {minimum} is not a {device} target. "
                f"Move it into kernels/{minimum.device}/."
            )
    return device, minimums
