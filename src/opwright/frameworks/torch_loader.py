"""Loads libraries built against torch."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch


class TorchLoader:
    version = str(torch.__version__)
    cuda = torch.version.cuda
    cxx11_abi = bool(torch._C._GLIBCXX_USE_CXX11_ABI)

    def cuda_libraries(self) -> list[str]:
        folder = Path(torch.__file__).with_name("lib")
        return [str(folder / name) for name in ("libc10_cuda.so", "libtorch_cuda.so")]

    def registered(self) -> set[str]:
        return {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}

    def claimed(self, ops: Collection[str]) -> list[str]:
        claimed = []
        for namespace in sorted({op.partition("::")[0] for op in ops}):
            try:  # from Python a second definition is an exception, where from C++ it is fatal
                torch._C._dispatch_library("DEF", namespace, "", __file__, 0).reset()
            except RuntimeError:
                claimed.append(namespace)
        return claimed

    def register(self, path: str) -> set[str]:
        before = self.registered()
        torch.ops.load_library(path)
        return self.registered() - before

    def describe(self, op: str) -> list[str] | None:
        schemas = torch._C._jit_get_schemas_for_operator(op)
        if len(schemas) != 1:  # with none, the library only implements what Python will define
            return ["*args", "**kwargs"] if schemas else None
        parameters: list[str] = []
        for argument in schemas[0].arguments:
            parameters += ["*"] * (argument.kwarg_only and "*" not in parameters)
            parameters.append(argument.name + "=" * argument.has_default_value())
        return parameters

    def function(self, op: str, twin: Callable[..., Any] | None) -> Callable[..., Any]:
        namespace, _, name = op.partition("::")
        packet: Callable[..., Any] = getattr(getattr(torch.ops, namespace), name)
        return twin or packet

    def keep_whole(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def gpu_of(self, value: Any) -> int | None:
        return (
            int(value.device.index) if isinstance(value, torch.Tensor) and value.is_cuda else None
        )


LOADER = TorchLoader()
