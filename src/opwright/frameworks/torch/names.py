"""What an op and its arguments are called in torch's dispatcher.

An op is `PACKAGE::OP` if it can be, and otherwise has a private name in the namespace `opwright`.
Generated code and saved programs hold these names, so the way that they are made must not change.
"""

from __future__ import annotations

import torch

from opwright.frameworks.torch import compat
from opwright.imported import MODULES, OpsModule
from opwright.schema.model import Op
from opwright.util.digests import digest

PRIVATE_NAMESPACE = "opwright"
# After an op's private name, it names the twin that takes floats as tensors.
TWIN_SUFFIX = "_floats"
# The keywords of torch's schemas that are not Python's too.
SCHEMA_KEYWORDS = ("Ellipsis", "NoneType")
# A namespace has the first two as attributes. The third would hide `self` in a graph's code.
_UNUSABLE_OP_NAMES = ("name", "_dir", "self")
# torch passes the arguments of an op that writes by keyword, through functions that have these.
_TORCHS_OWN_KEYWORDS = ("cls", "dispatch_key", "kernel", "match", "mode", "node", "self")
# torch takes every op in these for one of its own.
_BUILT_IN_NAMESPACES = ("aten", "prim", "prims")


def newest_module_with(package: str, op_name: str) -> OpsModule | None:
    """The one whose op `torch.ops.PACKAGE.OP` stands for."""
    for module in reversed(MODULES):
        if module.package == package and op_name in module.functions:
            return module
    return None


def private_name(module: OpsModule, op_name: str) -> str:
    """It is the same in every process, whatever else has been imported or called."""
    suffix = digest(f"{module.name}:{module.edition}")
    return f"{module.package}_{op_name}_{suffix}"


def choose(module: OpsModule, op_name: str) -> tuple[str, str]:
    """The namespace and the name to define an op under."""
    if _can_have_public_name(module, op_name):
        return module.package, op_name
    return PRIVATE_NAMESPACE, private_name(module, op_name)


def _can_have_public_name(module: OpsModule, op_name: str) -> bool:
    package = module.package
    if package in (*SCHEMA_KEYWORDS, *_BUILT_IN_NAMESPACES):
        return False
    if op_name in (*SCHEMA_KEYWORDS, *_UNUSABLE_OP_NAMES):
        return False
    if not isinstance(getattr(torch.ops, package), compat.OpNamespace):  # such as load_library
        return False
    is_taken = bool(compat.schemas_of(f"{package}::{op_name}"))
    return not is_taken and newest_module_with(package, op_name) is module


def confuses_compilers(op: Op) -> bool:
    """Whether torch's compilers would take the name of one of its arguments for their own."""
    names = {arg.name for arg in op.args}
    if {"self", "input"} <= names:  # they rename the first to the second
        return True
    return op.writes and any(name in _TORCHS_OWN_KEYWORDS or name[0] == "_" for name in names)
