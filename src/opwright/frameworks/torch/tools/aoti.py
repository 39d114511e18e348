"""Registers the ops that an AOTInductor package calls, as it is loaded.

Its runner looks them up from C++, which does not ask `torch.ops`. docs/frameworks.md has the patch.
"""

from __future__ import annotations

import functools
import json
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import torch

from opwright.frameworks.torch import compat
from opwright.imported import OpsModule


def introduce(module: OpsModule) -> None:
    _install()


@functools.cache
def _install() -> None:
    compat.NAMES.patch("load_aoti", _registering_ops)


def _registering_ops(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def patched(loader: Any, file: str, *args: Any, **kwargs: Any) -> Any:
        for target in _targets_in(file):
            namespace, _, name = target.partition("::")
            # Looking one of ours up registers it. torch reports any that is still unknown.
            getattr(getattr(torch.ops, namespace), name.partition(".")[0], None)
        return load(loader, file, *args, **kwargs)

    return patched


def _targets_in(file: str) -> Iterator[str]:
    """The name of each op that the compiled code leaves to torch, such as `my_ops::rms_norm`."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        for member in archive.namelist():
            if "/aotinductor/" in f"/{member}" and member.endswith(".json"):
                content = json.loads(archive.read(member))
                nodes = content.get("nodes", ()) if isinstance(content, dict) else ()
                yield from (entry["node"]["target"] for entry in nodes)
