"""JSON schemas of ops.yaml and pyproject.toml, for editors. The build's own checks go further."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from opwright.project import device, extensions, settings
from opwright.schema import declare
from opwright.schema.dtypes import DTYPES

Schema = dict[str, Any]

_DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}
_TEXT: Schema = {"type": "string"}
_TEXTS: Schema = {"type": "array", "items": _TEXT}
_FLAG: Schema = {"type": "boolean"}
_SIZE: Schema = {"type": ["string", "integer"], "examples": ["100MB"]}


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _named(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def _table(keys: Iterable[str], known: dict[str, tuple[Schema, str]]) -> Schema:
    """`keys` are those that the build allows, so one that is not described here is an error."""
    properties = {key: known[key][0] | {"description": known[key][1]} for key in keys}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def ops_schema() -> Schema:
    dtypes = _one_or_more({"enum": list(DTYPES)})
    op = _table(
        declare.KEYS,
        {
            "doc": (_TEXT, "The op's docstring"),
            "types": (
                _one_or_more(_named(dtypes)),
                "The dtypes that each type variable may be, or a list of such tables",
            ),
            "args": (_named(_TEXT), "In order, such as x: T[..., d] and eps: float = 1e-5"),
            "returns": (_named(_TEXT), "In order, such as out: T[..., d]"),
            "require": (_one_or_more(_TEXT), "Conditions on sizes and attributes"),
            "backward": (_TEXT, "The op that computes its gradient"),
            "effects": (_FLAG, "It does more than compute its results, so graphs must keep it"),
            "aliases": (_named(_TEXT), "Other names for arguments and results"),
            "infer": (_TEXT, "module:function that gives the results' shapes"),
        },
    )
    op["properties"]["<<"] = {"description": "YAML's merge of another op's keys"}
    return _DRAFT | {"title": "opwright's ops.yaml", **_named(op)}


def pyproject_schema() -> Schema:
    target = {"type": ["string", "number"], "examples": ["x86-64-v3", "sm_90a", "native"]}
    flags = {
        "include-dirs": (_TEXTS, "Folders of headers"),
        "defines": (_TEXTS, "NAME or NAME=VALUE"),
        "cxx-flags": (_TEXTS, "For the C++ compiler"),
        "nvcc-flags": (_TEXTS, "For nvcc"),
        "hipcc-flags": (_TEXTS, "For hipcc"),
        "library-dirs": (_TEXTS, "Folders of libraries"),
        "libraries": (_TEXTS, "Libraries to link"),
        "sources": (_TEXTS, "Globs. One that starts with ! takes files away"),
    }
    when = flags | {
        "target": (target, "It holds from this target on, or for this device"),
        "below": (target, "It holds below this target"),
        "cuda": (_TEXT, "It holds for these toolkits, such as >=12.8"),
        "generate": (
            {"type": "array", "items": _TEXTS},
            "Commands that write sources, as lists of words",
        ),
        "generate-in": (_TEXT, "The folder that the command runs in"),
    }
    extension = flags | {
        "framework": ({"enum": [*extensions.FRAMEWORKS]}, "What its sources are written for"),
        "name": (_TEXT, "The name in its PYBIND11_MODULE"),
        "devices": (_TEXTS, "Such as cpu and cuda"),
        "stable-abi": (_FLAG, "It keeps to torch's stable ABI"),
        "split-groups": (_FLAG, "A group of targets over max-library-size may be split"),
        "when": (_one_or_more(_table(extensions.WHEN_KEYS, when)), "What only some targets get"),
    }
    plugin = flags | {
        "name": (_TEXT, "The device's name"),
        "toolchain": (_TEXT, "module:name of an opwright.Toolchain"),
    }
    own = flags | {
        "targets": (_one_or_more(_one_or_more(target)), "A library for each, or for a nested list"),
        "targets-env": (_TEXT, "A variable that replaces the CUDA targets"),
        "extensions": (_named(_table(extensions.KEYS, extension)), "Paddle and torch sources"),
        "extends": (_TEXTS, "Packages whose ops this project adds kernels to"),
        "device": (_table(device.KEYS, plugin), "Makes the project a device plugin"),
        "module": (_TEXT, "Where the ops are imported from"),
        "packages": (_TEXTS, "The project's own Python to ship"),
        "paddle-shim": (_FLAG, "Ship what Paddle's static graphs need"),
        "platform": (
            _TEXT | {"examples": ["manylinux_2_28"]},
            "Fail unless the wheel satisfies it",
        ),
        "max-library-size": (_SIZE, "A larger group is split, and a larger target is refused"),
        "max-wheel-size": (_SIZE, "A larger wheel is refused"),
    }
    tool = {"type": "object", "properties": {"opwright": _table(settings.KEYS, own)}}
    return _DRAFT | {"title": "opwright's settings", "type": "object", "properties": {"tool": tool}}
