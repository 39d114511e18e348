"""Loads libraries, chooses kernels and calls them.

Generated modules import this file and call `bind`, so that function's signature never changes.
Nothing more is imported, read or probed until an op is called.
"""

from __future__ import annotations

from opwright import _native
from opwright.imported import OpsModule
from opwright.runtime.hooks import announce

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def bind(namespace: dict[str, Any], docs: dict[str, str]) -> None:
    """Define a function in a generated module for each op in `docs`."""
    home = OpsModule(namespace["__name__"], namespace["__file__"])

    def load(name: str) -> object:
        from opwright.runtime.op import BoundOp

        return BoundOp(home, name)

    for name, doc in docs.items():
        namespace[name] = home.functions[name] = _native.make_op(name, home.name, doc, load)
    announce(home)
