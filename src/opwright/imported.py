"""The modules of ops that this process has imported. Saved graphs name their ops through it."""

from __future__ import annotations

TYPE_CHECKING = False  # every ops package imports this module, so it imports nothing
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class OpsModule:
    def __init__(self, name: str, file: str) -> None:
        self.name, self.file = name, file
        self.functions: dict[str, Callable[..., Any]] = {}
        # `opwright.load` imports a module again after each change.
        self.edition = sum(other.name == name for other in MODULES)


MODULES: list[OpsModule] = []


def find_module(name: str, edition: int) -> OpsModule | None:
    """That edition of a module, or else its newest."""
    editions = [module for module in MODULES if module.name == name]
    return editions[min(edition, len(editions) - 1)] if editions else None
