"""JAX's names that are private or have moved, with the releases that each was seen in."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax

from opwright.errors import UnavailableError
from opwright.frameworks.common.releases import PrivateNames

_ALL = "0.7 to 0.12"

NAMES = PrivateNames(
    "jax",
    globals(),
    {
        "Tracer": {"jax.core:Tracer": _ALL},
        "ShapedArray": {"jax.core:ShapedArray": _ALL},
        "Primitive": {"jax.extend.core:Primitive": _ALL},
        "unmapped_aval": {
            "jax.extend.core:unmapped_aval": "0.10 to 0.12",
            "jax.core:unmapped_aval": "0.7 to 0.9",
        },
        # The tables of a primitive's rules, and what those rules are given.
        "Zero": {"jax.interpreters.ad:Zero": _ALL},
        "instantiate_zeros": {"jax.interpreters.ad:instantiate_zeros": _ALL},
        "is_undefined_primal": {"jax.interpreters.ad:is_undefined_primal": _ALL},
        "jvp_rules": {"jax.interpreters.ad:primitive_jvps": _ALL},
        "transpose_rules": {"jax.interpreters.ad:primitive_transposes": _ALL},
        "linearize_rules": {"jax._src.interpreters.ad:primitive_linearizations": _ALL},
        "linearize_by_jvp": {"jax._src.interpreters.ad:fallback_linearize_rule": _ALL},
        "vmap_rules": {"jax.interpreters.batching:fancy_primitive_batchers": _ALL},
        "dce_rules": {"jax.interpreters.partial_eval:dce_rules": _ALL},
        "register_lowering": {"jax.interpreters.mlir:register_lowering": _ALL},
        "lower_fun": {"jax.interpreters.mlir:lower_fun": _ALL},
        "ir": {"jax.interpreters.mlir:ir": _ALL},
        # Sharding.
        "ShardingContext": {"jax.interpreters.mlir:ShardingContext": _ALL},
        "custom_partitioning": {"jax.experimental.custom_partitioning:custom_partitioning": _ALL},
        "lower_custom_partitioning": {
            "jax._src.custom_partitioning:_custom_partitioning_lowering_rule": _ALL
        },
        "partitioning_callbacks": {"jax._src.custom_partitioning:_sharding_callbacks": _ALL},
        "reshard": {"jax.sharding:reshard": _ALL},
        "pcast": {"jax.lax:pcast": "0.8 to 0.12", "jax.lax:pvary": "0.7"},
    },
)


def __getattr__(name: str) -> Any:
    return NAMES.get(name)


def type_of(array: Any) -> Any:
    """An array's type. A type may stand in for the array."""
    return array if isinstance(array, NAMES.get("ShapedArray")) else jax.typeof(array)


# A type's `vma`, from 0.7 to 0.9, is its `mat.varying` from 0.10 to 0.12.


def varying_axes(array: Any) -> frozenset[Any]:
    """The axes of a `shard_map` along which the array differs."""
    kind = type_of(array)
    return frozenset(kind.mat.varying if hasattr(kind, "mat") else getattr(kind, "vma", ()))


def vary(array: Any, axes: frozenset[Any]) -> Any:
    """The array, with a type that says that it differs along these axes too."""
    more = tuple(axes - varying_axes(array))
    if not more:
        return array
    cast = NAMES.get("pcast")
    return cast(array, more, to="varying") if hasattr(jax.lax, "pcast") else cast(array, more)


def varying_like(array: Any, shape: Any, dtype: Any) -> Any:
    """A result's type: whole on `array`'s mesh, and varying in a `shard_map` where that does."""
    kind = type_of(array)
    if not varying_axes(array) and not kind.sharding.mesh.explicit_axes:
        return jax.ShapeDtypeStruct(shape, dtype)
    whole = jax.sharding.NamedSharding(kind.sharding.mesh, jax.sharding.PartitionSpec())
    if hasattr(kind, "mat"):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=whole, manual_axis_type=kind.mat)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=whole, vma=kind.vma)


def partitions(spec: Any) -> tuple[Any, ...]:
    """A PartitionSpec's entries. Newer releases refuse to iterate over one that is unreduced."""
    return tuple(getattr(spec, "partitions", spec))


def is_unreduced_or_reduced(spec: Any) -> bool:
    """Whether the array is a sum that is not yet taken, or its gradient is to be one."""
    return bool(getattr(spec, "unreduced", None) or getattr(spec, "reduced", None))


def register_dce_rule(primitive: Any, rule: Callable[[Sequence[bool], Any], Any]) -> None:
    """It takes which outputs are used, and the equation. 0.12 puts a third thing between them."""
    NAMES.get("dce_rules")[primitive] = lambda used, *others: rule(used, others[-1])


def tell_jvp_rule_of_reverse_mode(primitive: Any) -> None:
    """Its jvp rule gets `reverse_only=True` when the tangents will only ever be transposed.

    JAX knows that from 0.10 to 0.12. Other releases leave the keyword out.
    """
    try:
        linearize = NAMES.get("linearize_by_jvp")
        rules = NAMES.get("linearize_rules")
    except UnavailableError:
        return
    if list(inspect.signature(linearize).parameters)[:2] != ["_prim", "_is_vjp"]:
        return

    def rule(is_vjp: bool, *args: Any, **params: Any) -> Any:
        return linearize(primitive, is_vjp, *args, **params, reverse_only=is_vjp)

    rules[primitive] = rule


def uses_shardy() -> bool:
    return bool(getattr(jax.config, "jax_use_shardy_partitioner", True))


def devices_to_partition_for(context: Any) -> list[Any]:
    """Stand-ins for the program's devices, if the compiler will split what is being lowered.

    It will not inside a `shard_map`. An exported function cannot hold a rule, which is Python.
    """
    module = context.module_context
    if not isinstance(module.axis_context, NAMES.get("ShardingContext")):
        return []
    count = module.axis_context.num_devices
    if count == 1 or module.lowering_parameters.for_export or module.backend is None:
        return []
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.empty and not mesh.auto_axes:
        return []
    devices = list(module.backend.devices()[:count])
    return devices if len(devices) == count else []


def lower_partitioned(
    context: Any,
    operands: Sequence[Any],
    function: Callable[..., Any],
    devices: Sequence[Any],
    key: str,
) -> Any:
    """Lowers a call of a `custom_partitioning` function, without two costs of calling it.

    A program that calls one must be lowered for real devices of one mesh. And it names the rule by
    an address, so it never hits the persistent cache. Here the rule's name is `key`.
    """
    module = context.module_context
    with_devices = dataclasses.replace(
        module.axis_context, device_assignment=tuple(devices), abstract_mesh=None
    )
    context = context.replace(module_context=module.replace(axis_context=with_devices))
    (equation,) = jax.make_jaxpr(function)(*context.avals_in).eqns
    outputs = NAMES.get("lower_custom_partitioning")(context, *operands, **equation.params)

    name = f"opwright {key} {module.platforms} {len(devices)}"
    attributes = outputs[0].owner.attributes
    callbacks = NAMES.get("partitioning_callbacks")  # it keeps no callback alive
    callback = callbacks[attributes["backend_config"].value.encode()]
    module.add_keepalive(callbacks.setdefault(name.encode(), callback))
    attributes["backend_config"] = NAMES.get("ir").StringAttr.get(name)
    return outputs
