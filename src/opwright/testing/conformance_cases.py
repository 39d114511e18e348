"""The reference.py of conformance/. It has only cases: the interpreter gives the values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

Cases = Iterator[dict[str, Any]]


def convert_cases(rng: Any, T: Any, U: Any) -> Cases:
    for shape in ((), (0,), (67,), (3, 1031)):
        yield {"x": np.asarray(rng.uniform(0, 200, shape)).astype(T), "dtype": U}


def narrowed_cases(rng: Any) -> Cases:
    x = (rng.normal(size=1031) * 10.0 ** rng.integers(-9, 7, 1031)).astype(np.float32)
    yield {"x": x, "i": rng.integers(-(2**63), 2**63, 1031)}


def flags_cases(rng: Any) -> Cases:
    for length in (0, 1, 67):
        yield {"x": rng.integers(-1, 30, (9, length), np.int8)}


def integers_cases(rng: Any, T: Any) -> Cases:
    edges = np.array([np.iinfo(T).min, -7, -1, 0, 1, 2, 65, np.iinfo(T).max], T)
    yield {"a": edges.repeat(edges.size), "b": np.tile(edges, edges.size)}
    yield {name: rng.integers(np.iinfo(T).min, np.iinfo(T).max, 1031, T) for name in "ab"}


def places_cases(rng: Any) -> Cases:
    for shape, axis in (([5], 0), ([3, 0], 1), ([3, 4, 67], -2)):
        yield {"shape": shape, "axis": axis, "seed": np.array(rng.integers(-(2**63), 2**63))}


def take_cases(rng: Any, **types: Any) -> Cases:
    for shape, sizes, axis in (((9,), (20,), 0), ((7, 67), (5, 1), 0), ((3, 67), (3, 4), -1)):
        x = rng.integers(-9, 9, shape).astype(types["T"])
        yield {"x": x, "indices": rng.integers(0, shape[axis], sizes, types["I"]), "axis": axis}


def put_cases(rng: Any, **types: Any) -> Cases:
    for case in take_cases(rng, **types):
        source = np.take_along_axis(case["x"], case["indices"], case["axis"])
        yield {"out": case.pop("x"), "source": source, **case}


def assign_cases(rng: Any, **types: Any) -> Cases:
    """Equal indices write equal values, so it does not matter which stays."""
    for case in put_cases(rng, **types):
        yield case | {"source": -case["source"]}


def padded_cases(rng: Any, **types: Any) -> Cases:
    for rows in (7, 500):
        cache = rng.integers(-9, 9, (rows, 72)).astype(types["T"])
        yield {
            "assigned": cache,
            "added": cache.copy(),
            "source": rng.integers(-9, 9, (4, 72)).astype(np.float32),
            "indices": np.array([[5], [-1], [0], [-7]], types["I"]),
            "axis": 0,
        }


def exact_cases(rng: Any, **types: Any) -> Cases:
    yield {name: rng.uniform(0.5, 3, 67).astype(types["T"]) for name in "abc"}


def search_cases(rng: Any, T: Any) -> Cases:
    for length in (0, 1, 67, 1031):
        yield {"x": rng.integers(-99, 9, (5, length)).astype(T)}


def required_cases(rng: Any) -> Cases:
    for step in ("map", "rows", "sum_to"):
        yield {"x": rng.uniform(1, 2, (3, 67)).astype(np.float32), "step": step}


def cumsum_cases(rng: Any, T: Any) -> Cases:
    for shape, axis in (((1031,), 0), ((5, 7), 0), ((2, 0), 1)):
        yield {"x": rng.normal(0, 3, shape).astype(T), "axis": axis}


def top_k_cases(rng: Any, T: Any) -> Cases:
    for shape, k in (((1,), 1), ((3, 67), 5), ((2, 129), 129), ((2, 5), 0)):
        for largest in (True, False):
            yield {"x": rng.integers(-9, 9, shape).astype(T), "k": k, "largest": largest}


def mistake_cases(rng: Any) -> Cases:
    yield {"x": rng.random((2, 3), np.float32), "which": "none"}
