"""Importing a project from one of its builds."""

from __future__ import annotations

import os
import sys


def import_first_from(home: str | os.PathLike[str]) -> None:
    """Puts a build on sys.path, and removes an editable install's finder that would hide it."""
    sys.path.insert(0, os.fspath(home))
    names = {name.removesuffix(".py") for name in os.listdir(home)}
    for finder in list(sys.meta_path):
        module = getattr(finder, "__module__", "")
        places = getattr(sys.modules.get(module), "PLACES", ())
        if module.startswith("_editable_") and names.intersection(places):
            sys.meta_path.remove(finder)
