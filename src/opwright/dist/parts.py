"""--split: a base wheel, and a wheel for each family of GPUs that it offers as an extra."""

from __future__ import annotations

import dataclasses
import re

from opwright.dist.archive import Content, Wheel
from opwright.errors import BuildError
from opwright.manifest import FILE_NAME, Library, Manifest
from opwright.targets.names import family_of, parse_target

_EVERY = "all-gpus"
_INHERITED = ("Metadata-Version", "Version", "License", "Author", "Requires-Python", "Project-URL")


def _families(library: Library) -> list[str]:
    targets = [] if library.device else map(parse_target, library.targets)
    return list(dict.fromkeys(filter(None, map(family_of, targets))))


def split(whole: Wheel, manifests: list[Manifest]) -> list[Wheel]:
    """The base comes first. It has every manifest, which says what each part holds."""
    name, version = whole.stem.split("-")
    base, parts = dict(whole.files), dict[str, dict[str, Content]]()
    extras: dict[str, dict[str, None]] = {}
    for manifest in manifests:
        folder, libraries = manifest.module.replace(".", "/"), []
        for library in manifest.libraries:
            families = _families(library)
            part = "-".join([name.replace("_", "-"), *families]) if families else None
            libraries.append(dataclasses.replace(library, part=part))
            if part:
                path = f"{folder}/{library.path}"
                parts.setdefault(part, {})[path] = base.pop(path)
                for extra in (*families, _EVERY):
                    extras.setdefault(extra, {})[part] = None
        text = dataclasses.replace(manifest, libraries=libraries).to_json()
        base[f"{folder}/{FILE_NAME}"] = text.encode()
    if not parts:
        raise BuildError("--split needs GPU targets, and there are none. Drop it, or add some.")
    written = whole.about["METADATA"]
    assert isinstance(written, bytes)
    head, gap, body = written.decode().partition("\n\n")
    fields = re.split(r"\n(?=\S)", head.rstrip("\n"))
    added = [
        line
        for extra, names in extras.items()
        for line in (
            f"Provides-Extra: {extra}",
            *(f'Requires-Dist: {part}=={version}; extra == "{extra}"' for part in names),
        )
        if line not in fields
    ]
    metadata = "\n".join([*fields, *added]) + (gap or "\n") + body
    wheels = [
        dataclasses.replace(whole, files=base, about=whole.about | {"METADATA": metadata.encode()})
    ]
    for part, files in parts.items():
        first, *rest = (field for field in fields if field.startswith(_INHERITED))
        own = [
            f"Name: {part}",
            f"Summary: GPU code for {name}",
            f"Requires-Dist: {name}=={version}",
        ]
        about = {key: data for key, data in whole.about.items() if key.startswith("licenses/")}
        about["METADATA"] = "\n".join([first, *own, *rest, ""]).encode()
        wheels.append(Wheel(f"{part.replace('-', '_')}-{version}", whole.tag, files, about))
    return wheels
