"""PyLayers that the call module applies, and whose nodes behave as Paddle's own do."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import paddle

from opwright import _native
from opwright.errors import UnavailableError
from opwright.frameworks.paddle import compat
from opwright.frameworks.paddle.node_layout import NodeLayout, find_layout


def define(name: str, backward: Callable[..., Any]) -> Any:
    """What `_native.py_layer_apply` takes as `apply`."""
    return compat.bare_py_layer(name, _native.py_layer_forward, backward)


def _layout_if_known() -> NodeLayout | None:
    """A first backward pass works without it."""
    try:
        return find_layout()
    except UnavailableError as error:
        warnings.warn(
            f"opwright does not know the autograd nodes of Paddle {paddle.__version__}: {error} "
            "A second backward() through an op may crash, a hook on its result may not change the "
            "gradient, and paddle.grad must ask for all its arguments. Upgrade opwright.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None


_native.py_layer_connect(compat.PyLayer(), _layout_if_known())
