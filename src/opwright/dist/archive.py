"""Writes a wheel's zip file: the same bytes for the same contents, and never a partial file."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import stat
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from opwright.build.report import show_size
from opwright.errors import BuildError
from opwright.files import replacing

_EARLIEST, _LATEST = 315532800, 4354819198  # zip's dates run from 1980 to 2107


def timestamp() -> int:
    written = os.environ.get("SOURCE_DATE_EPOCH", "").strip() or "0"
    if not written.isdecimal():
        raise BuildError(f"SOURCE_DATE_EPOCH must be a number of seconds, got '{written}'")
    return min(max(int(written), _EARLIEST), _LATEST)


def open_content(content: Path | bytes) -> tuple[BinaryIO, int, int]:
    """A stream of the content, its size, and its permissions."""
    if isinstance(content, bytes):
        return io.BytesIO(content), len(content), 0o644
    try:
        status = content.stat()
        return content.open("rb"), status.st_size, 0o755 if status.st_mode & stat.S_IXUSR else 0o644
    except OSError as error:
        raise BuildError(f"{content} cannot be packaged: {error.strerror}. Build again.") from None


def _add(archive: zipfile.ZipFile, name: str, content: Path | bytes) -> tuple[str, str, int]:
    source, size, mode = open_content(content)
    entry = zipfile.ZipInfo(name, time.gmtime(timestamp())[:6])
    entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, size
    entry.external_attr = (stat.S_IFREG | mode) << 16
    digest = hashlib.sha256()
    with source, archive.open(entry, "w") as target:
        while chunk := source.read(1 << 20):
            digest.update(chunk)
            target.write(chunk)
    return name, f"sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}", size


def write_wheel(
    path: Path, files: Mapping[str, Path | bytes], dist_info: str, limit: int | None
) -> None:
    names = sorted(files, key=lambda name: (name.startswith(f"{dist_info}/"), name))
    with replacing(path) as partial:
        with zipfile.ZipFile(partial, "w") as archive:
            record = io.StringIO()
            rows = [_add(archive, name, files[name]) for name in names]
            csv.writer(record, lineterminator="\n").writerows(
                [*rows, (f"{dist_info}/RECORD", "", "")]
            )
            _add(archive, f"{dist_info}/RECORD", record.getvalue().encode())
            largest = sorted(archive.infolist(), key=lambda entry: -entry.compress_size)[:10]
        size = partial.stat().st_size
        if limit is not None and size > limit:
            parts = "".join(
                f"\n  {show_size(entry.compress_size):>9}  {entry.filename}" for entry in largest
            )
            raise BuildError(
                f"{path.name} would be {show_size(size)}, and max-wheel-size is "
                f"{show_size(limit)}. "
                f"Build fewer targets, or raise the limit. Its largest parts, compressed:{parts}"
            )
