"""Where Paddle keeps the parts of a PyLayer's node that native/graph/py_layer_node.cc needs.

Paddle ships no header for its nodes, and they differ between builds. So real ones are examined.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import paddle

from opwright.errors import UnavailableError
from opwright.frameworks.paddle import compat

_WORD = ctypes.sizeof(ctypes.c_void_p)
_MOST_NODE_BYTES = 4096  # the largest that has been seen has about 1100
_TABLE_HEADER_WORDS = 2  # before the methods of a virtual table
_MAP_FIRST_OFFSET = 16  # of libstdc++'s pointer to a map's first item, from the map's end marker
_VECTOR_BYTES = 3 * _WORD
_RTLD_DL_SYMENT = 1


class NodeLayout(NamedTuple):
    """Offsets are in bytes."""

    methods: int  # the address of the first method in the node's virtual table
    method_count: int
    run_index: int
    release_index: int
    copy_index: int
    apply_hooks: int  # the address of that function
    destroy_gradients: int  # likewise
    edges: int  # likewise
    node_offset: int  # of a context's pointer to its node
    context_offset: int  # of a node's pointer to its context
    spent_offset: int  # of the flag for which Paddle refuses to run a node again
    first_hook_offset: int  # of a node's pointer to the first hook of its results
    no_hook_offset: int  # of what that points to when there is none


class _Sample(NamedTuple):
    output: Any  # it keeps the node alive
    context: object
    node: int


def find_layout() -> NodeLayout:
    """Raises `UnavailableError` if the nodes are not as expected."""
    library = ctypes.CDLL(compat.library_path)
    # With two, a stale pointer in unused memory is not taken for the one that is looked for.
    samples = [_sample(), _sample()]
    nodes = [sample.node for sample in samples]
    contexts = [id(sample.context) for sample in samples]
    methods = _word_at(nodes[0])
    method_count = _symbol_size(methods) // _WORD - _TABLE_HEADER_WORDS

    def index_of(name: str) -> int:
        return _offset_of([_address(library, name)], [methods], method_count * _WORD) // _WORD

    context_offset = _offset_of(contexts, nodes, _MOST_NODE_BYTES)
    first_hook_offset = _first_hook_offset(samples[0], context_offset)
    return NodeLayout(
        methods=methods,
        method_count=method_count,
        run_index=index_of("run"),
        release_index=index_of("release"),
        copy_index=index_of("copy"),
        apply_hooks=_address(library, "apply_hooks"),
        destroy_gradients=_address(library, "destroy_gradients"),
        edges=_edges_address(library),
        node_offset=_offset_of(nodes, contexts, compat.PyLayer.__basicsize__),
        context_offset=context_offset,
        spent_offset=_spent_offset(library, context_offset),
        first_hook_offset=first_hook_offset,
        no_hook_offset=first_hook_offset - _MAP_FIRST_OFFSET,
    )


def _sample(stop_gradients: Sequence[bool] = (False,)) -> _Sample:
    """A node with an input for each flag."""
    contexts = []

    def scalar(stop_gradient: bool = True) -> Any:
        tensor = compat.full([], 0, paddle.float32, paddle.CPUPlace())
        tensor.stop_gradient = stop_gradient
        return tensor

    def forward(context: object, *_: Any) -> Any:
        contexts.append(context)
        return scalar()

    with paddle.enable_grad():
        output = compat.bare_py_layer("Sample", forward, None)(*map(scalar, stop_gradients))
    # Reading `grad_fn` leaks this graph of a few scalars.
    return _Sample(output, contexts[0], compat.node_address(output.grad_fn))


def _word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _offset_of(pointers: list[int], objects: list[int], size: int) -> int:
    """The first offset at which each object holds its pointer."""
    for offset in range(0, size, _WORD):
        if [_word_at(address + offset) for address in objects] == pointers:
            return offset
    raise UnavailableError("a pointer is not in the object that had it in earlier releases.")


def _address(library: ctypes.CDLL, name: str) -> int:
    symbol = compat.NODE_SYMBOLS[name]
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))
    except ValueError:
        raise UnavailableError(f"its library has no {symbol}.") from None


def _symbol_size(address: int) -> int:
    """That of the exported symbol which holds this address."""
    info = (ctypes.c_void_p * 4)()  # a Dl_info
    symbol = ctypes.POINTER(ctypes.c_uint64)()  # an Elf64_Sym, whose third word is the size
    ctypes.CDLL(None).dladdr1(ctypes.c_void_p(address), info, ctypes.byref(symbol), _RTLD_DL_SYMENT)
    if not symbol:
        raise UnavailableError("its library does not export their virtual table.")
    return int(symbol[2])


def _edges_address(library: ctypes.CDLL) -> int:
    """That function gives a vector for each input, whose first byte is to be `stop_gradient`."""
    address = _address(library, "edges")
    edges_of = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(address)
    flags = [False, True, True, False]
    sample = _sample(flags)
    vectors = _word_at(edges_of(sample.node))
    firsts = [_word_at(vectors + number * _VECTOR_BYTES) for number in range(len(flags))]
    if [first and ctypes.c_uint8.from_address(first).value for first in firsts] != flags:
        raise UnavailableError("their edges do not start with the flag that stops a gradient.")
    return address


def _spent_offset(library: ctypes.CDLL, base_size: int) -> int:
    """The flag is in the class that all nodes derive from. Paddle sets it here in blank memory."""
    mark_spent = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_address(library, "mark_spent"))
    blank = ctypes.create_string_buffer(_MOST_NODE_BYTES)
    mark_spent(blank)
    changed = [offset for offset, byte in enumerate(blank.raw) if byte]
    if len(changed) != 1 or changed[0] >= base_size:
        raise UnavailableError("they have no one flag that says that they are spent.")
    return changed[0]


def _first_hook_offset(sample: _Sample, base_size: int) -> int:
    """The hooks are in the one map that is empty until a hook is registered."""

    def empty_maps() -> set[int]:
        return {
            offset
            for offset in range(0, base_size, _WORD)
            if _word_at(sample.node + offset) == sample.node + offset - _MAP_FIRST_OFFSET
        }

    before = empty_maps()
    sample.output.register_hook(lambda grad: grad)
    filled = before - empty_maps()
    if len(filled) != 1:
        raise UnavailableError("they have no one map of hooks.")
    return filled.pop()
