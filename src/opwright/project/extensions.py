"""The [tool.opwright.extensions] tables: existing Paddle and torch sources."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from opwright import plugins
from opwright.errors import choices
from opwright.project.scan import Scanner
from opwright.project.settings import FLAG_KEYS, Flags, is_module_name, read_flags
from opwright.project.sources import LANGUAGES, plugin_for, unbuildable_name
from opwright.project.toml import Section
from opwright.project.walk import is_output
from opwright.targets.names import Target, TargetError, parse_target
from opwright.targets.rules import Version, meets, show_version

FRAMEWORKS = ("paddle", "torch")
_DEVICES = ("cpu", "cuda")
KEYS = ("framework", "sources", "name", "devices", "stable-abi", "split-groups", "when", *FLAG_KEYS)
WHEN_KEYS = ("target", "below", "cuda", "generate", "generate-in", "sources", *FLAG_KEYS)
_UNSTABLE = re.compile(r"\bTORCH_LIBRARY|PYBIND11_MODULE|include\s*[<\"](ATen/|c10/|torch/\w+\.h)")


@dataclass(frozen=True)
class When:
    at: str
    device: str | None
    minimum: Target | None
    below: Target | None
    cuda: SpecifierSet | None
    generate: tuple[tuple[str, ...], ...]
    generate_in: str
    sources: tuple[str, ...]  # globs
    flags: Flags

    def holds(self, target: Target, toolkit: Version | None) -> bool:
        """With no toolkit given, its version is taken to fit."""
        return (
            self.device in (None, target.device)
            and (self.minimum is None or meets(target, self.minimum))
            and (self.below is None or not meets(target, self.below))
            and (self.cuda is None or toolkit is None or show_version(toolkit) in self.cuda)
        )


@dataclass(frozen=True)
class Extension:
    module: str
    at: str
    framework: str
    name: str  # of its PYBIND11_MODULE
    sources: tuple[str, ...]  # globs
    devices: tuple[str, ...]
    flags: Flags
    whens: tuple[When, ...]
    stable: bool  # it keeps to torch's stable ABI
    split_groups: bool = False


def matching(root: Path, pattern: str) -> list[str]:
    """The sources under `root` that a glob matches, without headers or what builds leave."""
    names = (
        [pattern]
        if (root / pattern).is_file()
        else glob.glob(pattern, root_dir=root, recursive=True)
    )
    fixed = len(Path(re.split(r"[*?[]", pattern)[0] + "x").parts) - 1
    return sorted(
        os.path.normpath(name)
        for name in names
        if (Path(name).suffix.lower() in LANGUAGES or plugin_for(Path(name).suffix))
        and (root / name).is_file()
        and not any(is_output(root, root / folder) for folder in Path(name).parents[: -fixed - 1])
    )


def selected(root: Path, patterns: Sequence[str]) -> list[str]:
    """What a list of globs matches. One that starts with `!` takes files away again."""
    files: dict[str, None] = {}
    for pattern in patterns:
        found = dict.fromkeys(matching(root, pattern.removeprefix("!")))
        files = (
            {f: None for f in files if f not in found} if pattern.startswith("!") else files | found
        )
    return list(files)


def language_of(path: str) -> str:
    return plugin_for(Path(path).suffix) or LANGUAGES[Path(path).suffix.lower()]


def nothing_matches(pattern: str) -> str:
    return (
        f"'sources' has '{pattern}', which matches no {', '.join(LANGUAGES)} file. "
        "Paths start at the folder of pyproject.toml, and globs have *, ** and [a-z], as in "
        "csrc/**/*.cc."
    )


def read_extensions(parent: Section, root: Path, shared: Flags) -> list[Extension]:
    tables = parent.section("extensions")
    extensions = []
    for module in tables.data:
        section = tables.section(module)
        if section.data and all(isinstance(value, dict) for value in section.data.values()):
            inner = f"{module}.{next(iter(section.data))}"
            tables.report(
                module,
                f'an extension\'s import path goes in quotes: [tool.opwright.extensions."{inner}"]',
            )
        elif not is_module_name(module):
            tables.report(
                module, f"Python cannot import '{module}'. Name the extension like \"my_pkg.ops\"."
            )
        else:
            extensions.append(_extension(module, tables.where(module), section, root, shared))
    return extensions


def _extension(module: str, at: str, section: Section, root: Path, shared: Flags) -> Extension:
    for key in ("generate", "generate-in", "target", "below", "cuda"):
        if section.data.pop(key, None) is not None:
            section.report(
                key, f"'{key}' belongs in a 'when'. Put [[{section.name}.when]] before it."
            )
    section.allow(KEYS)
    written = (section.text("framework") or "").lower()
    framework = {"pytorch": "torch", "paddlepaddle": "paddle"}.get(written, written)
    if framework not in FRAMEWORKS:
        section.report(
            "framework",
            f"{module} needs a 'framework', got '{written}'. {choices(written, FRAMEWORKS)}",
        )
    name = section.text("name") or module.rpartition(".")[2]
    if not (name.isidentifier() and name.isascii()):
        section.report(
            "name",
            f"'name' must be the name in PYBIND11_MODULE, got '{name}'. Write it like my_ops.",
        )
    whens = tuple(_when(block, root) for block in section.sections("when"))
    generated = any(when.generate for when in whens)
    flags = shared + read_flags(section, root, must_exist=not generated)
    patterns = section.strings("sources")
    files = _files(section, root, must_match=not generated)
    if not patterns and not any(when.sources for when in whens):
        section.report("sources", f'{module} has no sources. Add sources = ["csrc/**/*.cc"].')
    in_whens = [file for when in whens for file in selected(root, when.sources)]
    scanner = Scanner(root, flags.include_dirs, section.problems)
    code = "\n".join(map(scanner.code, files + in_whens))
    stable = section.data.get(
        "stable-abi", "STABLE_TORCH_LIBRARY" in code and not _UNSTABLE.search(code)
    )
    if not isinstance(stable, bool) or (stable and framework != "torch"):
        section.report(
            "stable-abi",
            "'stable-abi' must be true or false, and is for torch only. Correct or remove it.",
        )
    devices = tuple(device.lower() for device in section.strings("devices"))
    for device in set(devices) - set(_DEVICES):
        if device not in (known := (*_DEVICES, *plugins.names())):
            section.report("devices", f"'devices' lists '{device}'. {choices(device, known)}")
    has_cuda = any(language_of(file) == "cuda" for file in files + in_whens) or any(
        w.device == "cuda" for w in whens
    )
    has_cpu = any(language_of(file) != "cuda" for file in files if file not in in_whens) or any(
        w.device != "cuda" and w.sources for w in whens
    )
    usual = tuple(
        device
        for device, has in zip(_DEVICES, (has_cpu or not has_cuda, has_cuda), strict=True)
        if has
    )
    usual += tuple(sorted(set(map(language_of, files + in_whens)) - set(LANGUAGES.values())))
    return Extension(
        module,
        at,
        framework,
        name,
        patterns,
        devices or usual,
        flags,
        whens,
        stable is True,
        section.flag("split-groups"),
    )


def _files(section: Section, root: Path, must_match: bool) -> list[str]:
    patterns = section.strings("sources")
    for pattern in patterns if must_match else ():
        if not matching(root, pattern.removeprefix("!")):
            section.report("sources", nothing_matches(pattern))
    files = selected(root, patterns)
    section.problems += filter(None, (unbuildable_name(file, language_of(file)) for file in files))
    return files


def _when(section: Section, root: Path) -> When:
    section.allow(WHEN_KEYS)
    word = str(section.data.get("target", "")).lower()
    minimum = None if word in _DEVICES else _target(section, "target")
    below = _target(section, "below")
    cuda = None
    if (versions := section.text("cuda")) is not None:
        try:
            cuda = SpecifierSet(versions)
        except InvalidSpecifier:
            section.report(
                "cuda",
                f"'cuda' must be a range of versions, got '{versions}'. Write it like \">=12.9\".",
            )
    devices = {target.device for target in (minimum, below) if target} | ({word} & set(_DEVICES))
    devices |= {"cuda"} if cuda is not None else set()
    if len(devices) > 1 or (minimum and below and meets(minimum, below)):
        section.report(
            "target",
            "this 'when' can never hold. "
            "Give it conditions for one device, with 'below' above 'target'.",
        )
    commands = section.data.get("generate", [])
    if not isinstance(commands, list) or not all(
        isinstance(c, list) and c and all(isinstance(w, str) and "\0" not in w for w in c)
        for c in commands
    ):
        section.report(
            "generate",
            "'generate' must be a list of commands, each a list of words. "
            'Write it like [["python", "tools/make.py"]].',
        )
        commands = []
    _files(section, root, must_match=not commands)
    flags = read_flags(section, root, must_exist=not commands)
    generate = tuple(map(tuple, commands))
    folder = os.path.normpath(section.text("generate-in") or ".")
    if folder.startswith(("/", "..")) or not (root / folder).is_dir():
        section.report(
            "generate-in",
            f"'generate-in' must be a folder of the project, got '{folder}'. Correct it.",
        )
    return When(
        section.where(),
        next(iter(devices), None),
        minimum,
        below,
        cuda,
        generate,
        folder,
        section.strings("sources"),
        flags,
    )


def _target(section: Section, key: str) -> Target | None:
    try:
        return parse_target(str(section.data[key])) if key in section.data else None
    except TargetError as error:
        section.report(key, str(error))
        return None
