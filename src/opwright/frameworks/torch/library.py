"""Registers an op in torch.ops, with a kernel for each layer of torch's dispatcher."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from opwright.frameworks.common.autocast import autocast
from opwright.frameworks.common.operator import Operator, written_tensors
from opwright.frameworks.common.tracing import solve_traced
from opwright.frameworks.torch import (
    autograd_kernel,
    compat,
    helpers,
    kernels,
    names,
    tensors,
    vmap,
)
from opwright.frameworks.torch.schema import (
    forwarding,
    lift_arguments,
    lift_results,
    lower_arguments,
    schema,
)
from opwright.frameworks.torch.tools import dtensor_hook, floats
from opwright.imported import OpsModule
from opwright.schema.model import Op

_AUTOCAST_CPU = compat.DispatchKeySet(compat.DispatchKey.AutocastCPU)
_AUTOCAST_KEYS = _AUTOCAST_CPU | compat.DispatchKeySet(compat.DispatchKey.AutocastCUDA)

_lock = threading.RLock()
_registered: dict[Operator, _Registered] = {}
_twins: dict[Operator, _Registered] = {}  # which take floats as tensors
_retired: list[_Registered] = []  # someone may still hold their overloads
_operators: dict[Any, Operator] = {}  # by their overloads
_defining: set[Operator] = set()
_defined: set[tuple[str, str]] = set()  # each op's namespace and name


def dispatch(operator: Operator, args: Sequence[Any], device: Any = None) -> list[Any]:
    """Call an op through torch.ops. Sparse matrices are `Parts`, and numbers come as tensors."""
    if floats.needs_twin(operator.op, args):
        registered = _register_twin(operator)
        args = floats.with_tensors(operator.op, args)
    else:
        registered = _register(operator)
    lowered = registered.overload(*lower_arguments(operator.op, args, device))
    return registered.lift(args, lowered)


def packet_of(operator: Operator) -> Any:
    """None while the op is being defined, when torch asks whether its name is taken."""
    with _lock:
        return None if operator in _defining else _register(operator).overload.overloadpacket


def twin_packet_of(operator: Operator) -> Any:
    with _lock:
        return None if operator in _defining else _register_twin(operator).overload.overloadpacket


def _register(operator: Operator) -> _Registered:
    with _lock:
        if operator not in _registered:
            _registered[operator] = _define(operator, is_twin=False)
        return _registered[operator]


def _register_twin(operator: Operator) -> _Registered:
    with _lock:
        if operator not in _twins:
            _register(operator)  # which puts its declaration in the keys of caches
            _twins[operator] = _define(operator, is_twin=True)
        return _twins[operator]


def _define(operator: Operator, is_twin: bool) -> _Registered:
    _defining.add(operator)
    try:
        return _Registered(operator, is_twin)
    finally:
        _defining.remove(operator)


def operator_behind(value: object) -> Operator | None:
    """The op, if `value` is the overload in torch.ops of one of ours."""
    return _operators.get(value) if isinstance(value, compat.OpOverload) else None


def namespaces() -> dict[Operator, str]:
    """That of each op which has been registered."""
    with _lock:
        return {operator: registered.namespace for operator, registered in _registered.items()}


def is_anothers(namespace: str, name: str) -> bool:
    """Whether torch has an op of this name that is not one of ours."""
    with _lock:
        return (namespace, name) not in _defined and bool(compat.schemas_of(f"{namespace}::{name}"))


def retire_editions_before(module: OpsModule) -> None:
    """`torch.ops.PACKAGE.OP` is about to mean the new op, so the old must get a private name."""
    with _lock:
        retiring = [
            operator
            for operator, registered in _registered.items()
            if operator.home.name == module.name and registered.namespace == module.package
        ]
        _retired.extend(_registered.pop(operator) for operator in retiring)
    if retiring and "torch._dynamo" in sys.modules:
        torch.compiler.reset()  # compiled code calls an op by its name


def _needs_the_host(op: Op) -> bool:
    """Whether a call waits for the GPU or works outside it, which a CUDA graph cannot replay."""
    if op.effects or any(result.tensor is None for result in op.results):
        return True
    return any(
        param.dynamic or param.csr or (param.tensor and param.tensor.host)
        for param in op.args + op.results
    )


class _CastTensor(NamedTuple):
    """What the solver needs of a tensor that autocast has cast."""

    shape: Any
    dtype: str


class _Registered:
    def __init__(self, operator: Operator, is_twin: bool) -> None:
        op = operator.op
        self.operator = operator
        self.op = op
        declared = op
        kernel = kernels.real(operator)
        if is_twin:
            self.namespace = names.PRIVATE_NAMESPACE
            name = names.private_name(operator.home, op.name) + names.TWIN_SUFFIX
            declared = floats.twin_of(op)
            kernel = floats.taking_tensors(op, kernel)
        else:
            self.namespace, name = names.choose(operator.home, op.name)
        tags = [torch.Tag.pt2_compliant_tag]
        if _needs_the_host(declared):
            tags.append(compat.cudagraph_unsafe)
        library = torch.library.Library(self.namespace, "FRAGMENT")
        self._library = library  # the registrations last as long as it does
        library.define(name + schema(declared), tags=tags)
        _defined.add((self.namespace, name))
        packet = getattr(getattr(torch.ops, self.namespace), name)
        self.overload = packet.default
        _operators[self.overload] = operator
        if names.confuses_compilers(op) or op.has_keyword_only:
            # Users keep the declared names, in an overload that only calls this one.
            library.define(f"{name}.renamed{schema(declared, 'arg_')}", tags=tags)
            self.overload = packet.renamed
            _operators[self.overload] = operator
            library.impl(name, forwarding(op, self.overload), "CompositeImplicitAutograd")
            name += ".renamed"

        library.impl(name, kernel, "CompositeExplicitAutograd")
        fake = functools.partial(kernels.fake, operator)
        torch.library.register_fake(self.overload, fake, lib=library)
        library.impl(name, self._autograd, "Autograd", with_keyset=True)
        library.impl(name, self._autocast, "AutocastCPU")
        library.impl(name, self._autocast, "AutocastCUDA")
        if op.writes:
            library.impl(name, self._count_writes, "ADInplaceOrView", with_keyset=True)
        elif op.effects:
            helpers.mark_effectful(self.overload)
        vmap_rule = functools.partial(vmap.rule, operator, self.overload)
        torch.library.register_vmap(self.overload, vmap_rule, lib=library)
        dtensor_hook.offer(operator, self.overload)

    def lift(self, args: Sequence[Any], lowered: Any) -> list[Any]:
        """Only solving the call tells a sparse result's shape, or that a result is absent."""
        shapes: Sequence[Any] = [()] * len(self.op.results)
        if any(result.csr or result.condition for result in self.op.results):
            cast = autocast(self.op, args, lambda tensor, dtype: _CastTensor(tensor.shape, dtype))
            shapes = solve_traced(self.operator, cast or args, kernels.tensor_info).shapes
        return lift_results(self.op, lowered, shapes)

    def _autograd(self, keys: Any, *flat: Any) -> Any:
        args, _ = lift_arguments(self.op, flat)
        must_record = autograd_kernel.must_record(self.op, args)
        with compat.BelowAutograd():
            lowered = self.overload.redispatch(keys & compat.keys_after_autograd, *flat)
        if must_record:
            autograd_kernel.record(self.operator, [*args, *self.lift(args, lowered)], dispatch)
        return lowered

    def _autocast(self, *flat: Any) -> Any:
        args, device = lift_arguments(self.op, flat)
        with compat.ExcludeDispatchKeys(_AUTOCAST_KEYS):
            cast = autocast(self.op, args, tensors.cast)
            return self.overload(*lower_arguments(self.op, cast or args, device))

    def _count_writes(self, keys: Any, *flat: Any) -> Any:
        args, _ = lift_arguments(self.op, flat)
        torch.autograd.graph.increment_version(written_tensors(self.op, args))
        with compat.BelowInplaceOrView():
            return self.overload.redispatch(keys & compat.keys_after_inplace_or_view, *flat)
