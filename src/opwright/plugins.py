"""Finds the device plugins that are installed. It loads none of their libraries."""

from __future__ import annotations

import functools
import importlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from opwright.errors import UnavailableError, choices

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "opwright.devices"
_RESERVED = ("cpu", "cuda", "gpu", "hip", "rocm", "portable", "native", "all", "c")


@dataclass(frozen=True)
class Plugin:
    """What an entry point in the group `opwright.devices` names. Its name is the device's."""

    library: str | os.PathLike[str]  # it exports `opwright_plugin`
    toolchain: str | None = None  # "module:name" of a `Toolchain`


class Toolchain:
    """How kernels are built for a plugin's device. By default, as plain C++ for the host."""

    targets: Sequence[str] = ()  # the first is the default. Without any, it is the device's name
    suffixes: Sequence[str] = ()  # of the sources that `compiler` takes
    include_dirs: Sequence[str] = ()
    library_dirs: Sequence[str] = ()
    libraries: Sequence[str] = ()

    def compiler(self, target: str) -> Sequence[str]:
        """A command that takes -I, -D, -MD, -MF, -c and -o as gcc does, and makes a host object."""
        raise NotImplementedError

    def version(self, target: str) -> str:
        """The build prints this, and compiles again when it changes."""
        return ""


def name_fault(name: str) -> str | None:
    if re.fullmatch(r"[a-z][a-z0-9_]{0,30}", name) and name not in _RESERVED:
        return None
    return (
        f"'{name[:80]}' cannot name a device. Use up to 31 lower-case letters, digits and "
        f"underscores, and none of: {', '.join(_RESERVED)}"
    )


@functools.cache
def _entries() -> dict[str, list[EntryPoint]]:
    from importlib.metadata import entry_points

    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=GROUP):
        found.setdefault(entry.name, []).append(entry)
    return found


def names() -> list[str]:
    return sorted(_entries())


def broken(name: str, reason: object) -> UnavailableError:
    return UnavailableError(
        f"the device plugin '{name}' cannot be used: {str(reason).rstrip('.')}."
    )


def find(name: str) -> Plugin:
    if name not in _entries():
        _entries.cache_clear()  # it may have been installed since
    if name not in _entries():
        hint = choices(name, names()) or "Install the plugin that provides it."
        raise UnavailableError(f"no installed plugin has the device '{name[:80]}'. {hint}")
    entry, *others = _entries()[name]
    if others:
        owners = " and ".join(one.dist.name if one.dist else one.value for one in (entry, *others))
        raise broken(name, f"{owners} both provide it. Uninstall one")
    if fault := name_fault(name):
        raise broken(name, fault)
    try:
        plugin = entry.load()
    except (Exception, SystemExit) as error:
        raise broken(name, f"importing {entry.value} raised {error!r}") from error
    if not isinstance(plugin, Plugin):
        raise broken(name, f"{entry.value} must be an opwright.Plugin, got {plugin!r:.80}")
    return plugin


@functools.cache
def toolchain(name: str) -> Toolchain:
    written = find(name).toolchain
    module, _, attribute = (written or "").partition(":")
    try:
        found = getattr(importlib.import_module(module), attribute) if written else Toolchain
        own = found() if isinstance(found, type) else found
    except Exception as error:
        raise broken(name, f"its toolchain {written} raised {error!r}") from error
    if not isinstance(own, Toolchain):
        raise broken(name, f"{written} must be an opwright.Toolchain, got {own!r:.80}")
    own.targets = own.targets or (name,)
    if odd := [t for t in own.targets if not re.fullmatch(r"[a-z][a-z0-9_.-]{0,40}", t)]:
        raise broken(
            name, f"its target {odd[0]!r} must be lower-case letters, digits, '_', '-' and '.'"
        )
    return own


def toolchains() -> Iterator[tuple[str, Toolchain]]:
    """Those that work. Naming a broken plugin's device gives its reason."""
    for name in names():
        try:
            yield name, toolchain(name)
        except UnavailableError:
            continue
