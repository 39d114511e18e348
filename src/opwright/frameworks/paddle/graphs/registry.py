"""Registers a node's op with Paddle, through the shim."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import re
import threading
import traceback
from collections.abc import Sequence
from typing import Any

import paddle

from opwright import _native
from opwright.errors import UnavailableError
from opwright.frameworks.common.exchange import exchange_api
from opwright.frameworks.common.sites import Node, Port
from opwright.frameworks.paddle import compat, tensors
from opwright.frameworks.paddle.graphs.programs import PREFIX
from opwright.frameworks.paddle.shim import find_shim

_ORDERS = 3  # Paddle differentiates a gradient only if a second one is registered
_StreamQuery = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)
)

_lock = threading.Lock()
_registered: set[str] = set()


def _ask_for_stream(device_type: int, ordinal: int, stream: Any) -> int:
    try:
        stream[0] = tensors.current_stream(ordinal)
    except Exception:  # ctypes would drop it, and the shim would go on with no stream
        traceback.print_exc()
        return -1
    return 0


_PYTHON_STREAM_QUERY = _StreamQuery(_ask_for_stream)


def stream_query() -> Any:
    """DLPack's `current_work_stream`. Paddle 3.2 has none, and is asked through Python."""
    api = exchange_api(paddle.Tensor)
    return _StreamQuery(api.current_stream) if api else _PYTHON_STREAM_QUERY


@functools.cache
def _shim() -> tuple[ctypes.CDLL, str]:
    path = str(find_shim())
    try:
        shim = ctypes.CDLL(path)
    except OSError as error:
        raise UnavailableError(
            f"The Paddle shim cannot be loaded: {error}. Delete it, or reinstall its package."
        ) from None
    shim.opwright_connect(ctypes.c_void_p(_native.graph_api(tensors.gpu_type())), stream_query())
    return shim, path


def register(node: Node) -> str:
    """The name of the op that runs this node.

    Paddle's optional and list inputs have too many special cases. So there is one op for each
    arrangement of tensors, whose only attribute is the node's key.
    """
    signatures = [_signature(order) for order in _with_gradients(node)]
    # Saved programs hold this name, so the way that it is made must not change.
    digest = hashlib.sha256(repr(signatures).encode()).hexdigest()[:8]
    name = f"{PREFIX}{_readable_name(node)}_{digest}"
    with _lock:
        if name not in _registered:
            shim, path = _shim()
            for order, signature in enumerate(signatures):
                shim.opwright_register(name.encode(), order, *signature)
            compat.load_custom_ops(path)
            _registered.add(name)
    return name


def append(node: Node, values: Sequence[Any]) -> list[Any]:
    """Add the node to the program that is being built."""
    outputs = compat.run_custom_op(register(node), *values, node.key)
    return list(outputs)[: len(node.outputs)]


def _with_gradients(node: Node) -> list[Node]:
    """The node, then its gradient, and so on while there is one."""
    nodes = [node]
    while len(nodes) < _ORDERS and nodes[-1].has_gradient:
        gradient = nodes[-1].gradient()
        if not gradient.outputs:
            break
        nodes.append(gradient)
    return nodes


def _signature(node: Node) -> tuple[bytes, bytes, bytes]:
    """The names of its inputs, its outputs, and the inputs that it writes."""
    written = [node.inputs[number] for number in node.aliases.values()]
    return _lines(node.inputs), _lines(node.outputs), _lines(written)


def _lines(ports: Sequence[Port]) -> bytes:
    return "".join(f"{port.name}\n" for port in ports).encode()


def _readable_name(node: Node) -> str:
    name = node.operator.qualified if node.operator else "refusal"
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    # Paddle finds an op's gradient by looking for "_grad" in its name, and PREFIX ends in "_".
    return re.sub(r"(^|_)grad", r"\1Grad", name)
