"""Makes `torch.ops.<package>.<op>` register an op when it is first looked up."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import torch

from opwright.frameworks.torch import compat, names
from opwright.imported import MODULES, OpsModule


class _Namespace(compat.OpNamespace):  # type: ignore[misc]
    """A namespace that asks opwright before it asks torch.

    An op may be called `name`, which torch's own methods read. So those run on a plain namespace,
    which is kept under a name that no op can have.
    """

    __plain__: Any

    def __getattr__(self, name: str) -> Any:
        plain = self.__plain__
        packet = _our_packet(plain.name, name) or plain.__getattr__(name)
        setattr(self, name, packet)
        return packet

    def __iter__(self) -> Iterator[str]:
        yield from self.__plain__


def introduce(module: OpsModule) -> None:
    _take_over(names.PRIVATE_NAMESPACE)
    if not isinstance(getattr(torch.ops, module.package), compat.OpNamespace):
        return  # such as torch.ops.load_library
    namespace = _take_over(module.package)
    library = sys.modules.get("opwright.frameworks.torch.library")
    if module.edition and library:
        library.retire_editions_before(module)
    for name in module.functions:
        # `_dir` must stay, since torch reads it from outside too.
        if name == "name" or (module.edition and name != "_dir"):
            vars(namespace).pop(name, None)


def _take_over(package: str) -> Any:
    namespace = getattr(torch.ops, package)
    if not isinstance(namespace, _Namespace):
        plain = compat.OpNamespace(package)
        vars(plain).update(vars(namespace))
        namespace.__plain__ = plain
        namespace.__class__ = _Namespace
    return namespace


def _our_packet(namespace: str, name: str) -> Any:
    is_private = namespace == names.PRIVATE_NAMESPACE
    op_name = name.removesuffix(names.TWIN_SUFFIX) if is_private else name
    function = _function_called(namespace, op_name)
    if function is None:
        return None
    from opwright.frameworks.common.operator import operator_of
    from opwright.frameworks.torch import library

    if library.is_anothers(namespace, name):
        return None
    if op_name != name:
        return library.twin_packet_of(operator_of(function))
    return library.packet_of(operator_of(function))


def _function_called(namespace: str, name: str) -> Any:
    if namespace != names.PRIVATE_NAMESPACE:
        module = names.newest_module_with(namespace, name)
        return module.functions[name] if module else None
    for module in MODULES:
        op_name, _, _ = name.removeprefix(f"{module.package}_").rpartition("_")
        if op_name in module.functions and name == names.private_name(module, op_name):
            return module.functions[op_name]
    return None
