"""The modules of ops that this process has imported, and the frameworks that it may import.

Saved graphs name their ops through the first.
"""

from __future__ import annotations

TYPE_CHECKING = False  # every ops package imports this module, so it imports nothing
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Framework:
    """What must be known of a framework before its folder under frameworks/ is imported."""

    def __init__(
        self,
        name: str,
        *,
        oldest: str = "0",
        owns: tuple[str, ...] = (),
        hooks: dict[str, str] | None = None,
        allocates_on_gpus: bool = False,
    ) -> None:
        self.name = name  # of its own package, and of its folder
        self.oldest = oldest  # the oldest release that is supported
        self.packages = (name, *owns)  # those that define its tensors and devices
        # From a module of the framework's to one in the folder, whose `introduce` is called with
        # each `OpsModule` once the user has imported both.
        self.hooks = hooks or {}
        self.allocates_on_gpus = allocates_on_gpus  # for a call that has only device="cuda"


FRAMEWORKS = (
    Framework("numpy", owns=("scipy", "opwright")),
    Framework(
        "torch",
        oldest="2.8",
        hooks={
            "torch": "namespace",
            "torch._dynamo": "dynamo",
            "torch._dynamo.package": "precompile",
            "torch._inductor.codegen.common": "cache_key",
            "torch._export.serde.serialize": "serialization",
            "torch.distributed.tensor": "tools.dtensor_hook",
            "torch.export.pt2_archive._package": "tools.aoti",
        },
        allocates_on_gpus=True,
    ),
    Framework("paddle", oldest="3.2", hooks={"paddle": "hooks"}, allocates_on_gpus=True),
    Framework("jax", oldest="0.7", owns=("jaxlib",), hooks={"jax": "hooks"}),
)


def framework_named(name: str) -> Framework:
    return next(framework for framework in FRAMEWORKS if framework.name == name)


class OpsModule:
    def __init__(self, name: str, file: str) -> None:
        self.name = name
        self.package = name.partition(".")[0]
        self.file = file
        self.functions: dict[str, Callable[..., Any]] = {}
        # `opwright.load` imports a module again after each change.
        self.edition = sum(other.name == name for other in MODULES)


MODULES: list[OpsModule] = []


def find_module(name: str, edition: int) -> OpsModule | None:
    """That edition of a module, or else its newest."""
    editions = [module for module in MODULES if module.name == name]
    return editions[min(edition, len(editions) - 1)] if editions else None
