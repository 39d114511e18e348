"""The [tool.opwright] table."""

from __future__ import annotations

import keyword
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from opwright.project.toml import Section
from opwright.targets.dialects import Entry, split_list
from opwright.targets.names import TargetError

FLAG_KEYS = ("include-dirs", "defines", "cxx-flags", "nvcc-flags", "library-dirs", "libraries")
KEYS = (
    "targets",
    "targets-env",
    "extensions",
    "extends",
    "device",
    "module",
    "packages",
    "paddle-shim",
    "hipcc-flags",
    "platform",
    "max-library-size",
    "max-wheel-size",
    *FLAG_KEYS,
)
# Flags that would put code in a library that its target does not promise.
_ARCH_FLAG = re.compile(
    r"(^|[\s,=])(-march=|-mcpu=|--?(arch|code|gencode|generate-code|gpu-architecture|gpu-code|offload-arch)(=|\s|$))"
)


@dataclass(frozen=True)
class Flags:
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    cxx_flags: tuple[str, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    library_dirs: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    system_dirs: tuple[str, ...] = ()  # a framework's headers, whose warnings are not the user's
    hipcc_flags: tuple[str, ...] = ()

    def __add__(self, other: Flags) -> Flags:
        return Flags(**{key: own + getattr(other, key) for key, own in vars(self).items()})


@dataclass(frozen=True)
class Settings:
    targets: list[Entry] | None
    targets_at: str
    targets_env: str | None
    module: str | None
    packages: tuple[str, ...] | None
    flags: Flags
    platform: str | None
    max_library_size: int | None
    max_wheel_size: int | None
    paddle_shim: bool = False


def is_module_name(name: str) -> bool:
    return all(
        part.isidentifier() and part.isascii() and not keyword.iskeyword(part)
        for part in name.split(".")
    )


def read_settings(section: Section, root: Path) -> Settings:
    section.allow(KEYS)
    module = section.text("module")
    if module is not None and not is_module_name(module):
        section.report(
            "module",
            f"'module' must be a name that Python can import, got '{module}'. "
            "Write it like my_ops.fast",
        )
    return Settings(
        targets=_targets(section),
        targets_at=section.where("targets"),
        targets_env=section.text("targets-env"),
        module=module,
        packages=section.strings("packages") if "packages" in section.data else None,
        flags=read_flags(section, root),
        platform=section.text("platform"),
        max_library_size=section.size("max-library-size"),
        max_wheel_size=section.size("max-wheel-size"),
        paddle_shim=section.flag("paddle-shim"),
    )


def read_flags(section: Section, root: Path, must_exist: bool = True) -> Flags:
    """Folders need not exist if a generator may make them."""
    for key in ("include-dirs", "library-dirs"):
        for folder in section.strings(key):
            if must_exist and not (root / folder).is_dir():
                section.report(
                    key,
                    f"'{key}' lists '{folder}', which is not a folder. "
                    "Paths start at the folder of pyproject.toml.",
                )
    defines = tuple(define.removeprefix("-D") for define in section.strings("defines"))
    for define in defines:
        if not re.fullmatch(r"[A-Za-z_]\w*(\([\w\s,.]*\))?(=.*)?", define) or define.endswith("\\"):
            section.report("defines", f"'defines' lists '{define}'. Write NAME or NAME=VALUE.")
    return Flags(
        include_dirs=section.strings("include-dirs"),
        defines=defines,
        cxx_flags=_compiler_flags(section, "cxx-flags"),
        nvcc_flags=_compiler_flags(section, "nvcc-flags"),
        hipcc_flags=_compiler_flags(section, "hipcc-flags"),
        library_dirs=section.strings("library-dirs"),
        libraries=tuple(name.removeprefix("-l") for name in section.strings("libraries")),
    )


def _compiler_flags(section: Section, key: str) -> tuple[str, ...]:
    flags: list[str] = []
    for flag in section.strings(key):
        if _ARCH_FLAG.search(flag):
            section.report(
                key,
                f"'{key}' has '{flag}', so a library could crash on hardware "
                "that its target promises. "
                "Remove it, and list the hardware in 'targets'.",
            )
        # People write "-O2 -g" as one item. No flag has a space before a dash, or after a bare
        # option.
        several = re.search(r"\s-|^-[\w-]+\s", flag) and not re.search(r"""["'\\]""", flag)
        flags += shlex.split(flag) if several else [flag]
    return tuple(flags)


def _targets(section: Section) -> list[Entry] | None:
    written = section.data.get("targets")

    def word(item: object) -> str:
        if isinstance(item, bool) or not isinstance(item, str | int | float):
            raise TargetError(
                f"'targets' has {item!r:.80}. Write names, with a nested list for a group."
            )
        return str(item)

    if written is None:
        return None
    try:
        entries: list[Entry] = []
        for item in written if isinstance(written, list) else [written]:
            entries += (
                [list(map(word, item))]
                if isinstance(item, list) and item
                else split_list(word(item))
            )
        if not entries:
            raise TargetError("'targets' is empty. List some, or remove it for the default.")
    except TargetError as error:
        section.report("targets", str(error))
        return None
    return entries
