"""Reading text as people save it, and writing files that are never seen half done."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from opwright.errors import BuildError

MAX_TEXT_BYTES = 2 * 1024 * 1024
_SIZE_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}

# The UTF-32 marks come first: the little-endian one begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(data: bytes) -> str:
    """The codec for `data`, from its byte order mark or the zero bytes of unmarked UTF-16."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if data[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if data[1:2] == b"\0" else "utf-8-sig"


def read_text(path: Path, shown: str) -> str:
    """The text of a user's file with `\\n` line ends. Errors call the file `shown`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise BuildError(f"{shown}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_TEXT_BYTES:
        raise BuildError(
            f"{shown}: is larger than the limit of 2 MiB. Split it into several files."
        )
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].split(b"\n")
        raise BuildError(
            f"{shown}:{len(before)}:{len(before[-1]) + 1}: byte 0x{error.object[error.start]:02x} "
            f"is not valid {error.encoding.upper()}. Save the file as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def pasting_hint(lines: Sequence[str]) -> str | None:
    """What to do about a syntax error in `lines`, if copying from a page left litter there."""
    text = "\n".join(lines)
    for character, name in {
        "\xa0": "no-break space",
        "\u201c": "curly quote",
        "\u200b": "zero-width space",
    }.items():
        if character in text:
            return f"Retype the {name} (U+{ord(character):04X}) here or on the line before."
    return "Remove the Markdown fence (```)." if "```" in text else None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block succeeds, and is removed if not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{os.urandom(4).hex()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_if_changed(path: Path, content: str | bytes) -> None:
    """Write `path` unless it already holds `content`, so that its time stamp means something."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    if path.is_file() and path.read_bytes() == data:
        return
    with replacing(path) as partial:
        partial.write_bytes(data)


def cache_folder() -> Path:
    if chosen := os.environ.get("OPWRIGHT_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "opwright"


def parse_size(written: str) -> int | None:
    """The bytes in a size such as 100MB or 2GiB."""
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*([kmg]i?)?b?", written.strip().lower())
    return int(float(found[1]) * _SIZE_UNITS[found[2] or ""]) if found else None


def remove_abandoned(folder: Path) -> None:
    """What `replacing` left there when its process was killed."""
    for path in folder.glob(".partial-*-*"):
        with contextlib.suppress(OSError):
            # A process in another container has no entry here either, but is still writing.
            is_idle = path.stat().st_mtime < time.time() - 60
            if is_idle and not Path("/proc", path.name.split("-")[1]).exists():
                path.unlink()
