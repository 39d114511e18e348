"""A primitive for a linear map whose two directions are given separately.

JAX has one rule for both modes: it runs the map on tangents, and transposes it for gradients.
`custom_jvp` cannot name the transpose, and `custom_vjp` cannot run the map.

The primitive's operands are the saved arrays, followed by the tangents.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from opwright.frameworks.jax import compat, explicit


class LinearMap(Protocol):
    def apply(
        self, saved: Sequence[Any], tangents: Sequence[Any], wanted: Sequence[int]
    ) -> list[Any]:
        """The tangents of the outputs that have these numbers."""

    def transpose(
        self, saved: Sequence[Any], cotangents: dict[int, Any], wanted: Sequence[int]
    ) -> list[Any]:
        """The cotangents for the tangents at these positions, from those of some outputs."""


@dataclasses.dataclass(frozen=True, eq=False)
class _Params:
    linear_map: LinearMap
    saved_count: int
    output_types: dict[int, Any]  # by the outputs' numbers

    def __str__(self) -> str:
        return str(self.linear_map)


_LINEAR = compat.Primitive("opwright_linear")
_LINEAR.multiple_results = True


def bind(
    linear_map: LinearMap,
    saved: Sequence[Any],
    tangents: Sequence[Any],
    output_types: dict[int, Any],
) -> dict[int, Any]:
    params = _Params(linear_map, len(saved), output_types)
    return dict(zip(output_types, _LINEAR.bind(*saved, *tangents, of=params), strict=True))


def _run(*operands: Any, of: _Params) -> list[Any]:
    saved = operands[: of.saved_count]
    tangents = operands[of.saved_count :]
    outputs = of.linear_map.apply(saved, tangents, list(of.output_types))
    return list(map(_with_type, outputs, of.output_types.values()))


def _with_type(array: Any, kind: Any) -> Any:
    """Another op has made the array, and may have spread it over the devices in another way."""
    array = explicit.with_mesh_axes(array, explicit.mesh_axes(kind), kind.sharding.mesh)
    return compat.vary(array, compat.varying_axes(kind))


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, compat.Zero)


def _transpose(cotangents: Sequence[Any], *operands: Any, of: _Params) -> list[Any]:
    tangents = operands[of.saved_count :]
    wanted = [at for at, tangent in enumerate(tangents) if compat.is_undefined_primal(tangent)]
    reached = {
        number: cotangent
        for number, cotangent in zip(of.output_types, cotangents, strict=True)
        if not _is_zero(cotangent)
    }
    transposed: list[Any] = [None] * len(operands)
    if reached:
        gradients = of.linear_map.transpose(operands[: of.saved_count], reached, wanted)
        for at, gradient in zip(wanted, gradients, strict=True):
            transposed[of.saved_count + at] = _with_type(gradient, tangents[at].aval)
    return transposed


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, of: _Params) -> tuple[Any, Any]:
    if all(map(_is_zero, tangents[: of.saved_count])):  # a linear map is its own derivative
        dense = map(compat.instantiate_zeros, tangents[of.saved_count :])
        saved = operands[: of.saved_count]
        return _LINEAR.bind(*operands, of=of), _LINEAR.bind(*saved, *dense, of=of)
    moving = {at: tangent for at, tangent in enumerate(tangents) if not _is_zero(tangent)}

    def run(moved: dict[int, Any]) -> list[Any]:
        return _run(*(moved.get(at, operand) for at, operand in enumerate(operands)), of=of)

    outputs, output_tangents = jax.jvp(run, [{at: operands[at] for at in moving}], [moving])
    return outputs, output_tangents


@dataclasses.dataclass(frozen=True)
class _Mapped:
    """A linear map under vmap. Each batch is on the first axis, and None marks what has none."""

    case: LinearMap
    saved_axes: list[int | None]
    tangent_axes: list[int | None]

    def __str__(self) -> str:
        return f"vmap({self.case})"

    def apply(
        self, saved: Sequence[Any], tangents: Sequence[Any], wanted: Sequence[int]
    ) -> list[Any]:
        def apply(saved: Any, tangents: Any) -> list[Any]:
            return self.case.apply(saved, tangents, wanted)

        mapped = jax.vmap(apply, (self.saved_axes, self.tangent_axes))
        return list(mapped(list(saved), list(tangents)))

    def transpose(
        self, saved: Sequence[Any], cotangents: dict[int, Any], wanted: Sequence[int]
    ) -> list[Any]:
        def transpose(saved: Any, cotangents: Any) -> list[Any]:
            return self.case.transpose(saved, cotangents, wanted)

        gradients = jax.vmap(transpose, (self.saved_axes, 0))(list(saved), cotangents)
        return [
            gradient.sum(0) if self.tangent_axes[at] is None else gradient
            for at, gradient in zip(wanted, gradients, strict=True)
        ]


def _vmap(
    axis: Any, operands: Sequence[Any], batch_axes: Sequence[int | None], *, of: _Params
) -> tuple[Any, list[int | None]]:
    if all(batch_axis is None for batch_axis in batch_axes):
        return _LINEAR.bind(*operands, of=of), [None] * len(of.output_types)
    moved = [
        operand if batch_axis is None else jnp.moveaxis(operand, batch_axis, 0)
        for operand, batch_axis in zip(operands, batch_axes, strict=True)
    ]
    leading = [None if batch_axis is None else 0 for batch_axis in batch_axes]
    mapped = _Mapped(of.linear_map, leading[: of.saved_count], leading[of.saved_count :])
    output_types = {
        number: compat.unmapped_aval(axis.size, 0, kind, axis.explicit_mesh_axis)
        for number, kind in of.output_types.items()
    }
    outputs = _LINEAR.bind(*moved, of=_Params(mapped, of.saved_count, output_types))
    return outputs, [0] * len(outputs)


def _drop_unused(used: Sequence[bool], equation: Any) -> tuple[list[bool], Any]:
    """So a tangent that nothing reads is neither computed nor refused."""
    if not any(used):
        return [False] * len(equation.invars), None
    of = equation.params["of"]
    output_types = dict(itertools.compress(of.output_types.items(), used))
    narrowed = equation.replace(
        outvars=list(itertools.compress(equation.outvars, used)),
        params={"of": dataclasses.replace(of, output_types=output_types)},
    )
    return [True] * len(equation.invars), narrowed


_LINEAR.def_impl(_run)
_LINEAR.def_abstract_eval(lambda *_, of: list(of.output_types.values()))
compat.register_lowering(_LINEAR, compat.lower_fun(_run, multiple_results=True))
compat.jvp_rules[_LINEAR] = _jvp
compat.transpose_rules[_LINEAR] = _transpose
compat.vmap_rules[_LINEAR] = _vmap
compat.register_dce_rule(_LINEAR, _drop_unused)
