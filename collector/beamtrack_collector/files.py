"""Input files that must exist, and output files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from beamtrack_api.errors import BeamtrackError

Stored = Literal["recording", "model"]


def require_file(path: Path, kind: str) -> None:
    """Refuse a missing or empty file, or a folder. `kind` is what was expected: "a recording"."""
    if not path.exists():
        raise BeamtrackError(f"{path}: no such file")
    if path.is_dir():
        raise BeamtrackError(f"{path}: is a folder, not {kind}")
    if path.is_file() and path.stat().st_size == 0:
        raise BeamtrackError(f"{path}: the file is empty, not {kind}")


def require_writable(path: Path, *, overwrite: bool) -> None:
    """Refuse, before any long work, an output that could not or should not be written."""
    if path.is_dir():
        raise BeamtrackError(f"{path}: is a folder; name a file")
    if path.exists() and not overwrite:
        raise BeamtrackError(f"{path}: already exists; choose another name or pass --overwrite")
    if not path.parent.is_dir():
        raise BeamtrackError(f"{path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise BeamtrackError(f"{path}: no permission to write in {path.parent}")


def require_replaceable(path: Path, by: Stored | None = None, *, overwrite: bool = True) -> None:
    """Even with `overwrite`, only a recording may replace a recording, and a model a model."""
    require_writable(path, overwrite=overwrite)
    if (kind := stored_kind(path)) not in (None, by):
        raise BeamtrackError(f"{path}: is a {kind}, which this would destroy; choose another name")


def stored_kind(path: Path) -> Stored | None:
    """Judged by the file's first bytes alone, so that a damaged one is recognised too."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(40)
    if start.startswith(b"SQLite format 3"):
        return "recording"
    # A safetensors file starts with the length of its JSON header, in eight bytes.
    return "model" if start[8:].startswith(b'{"__metadata__":{"beamtrack"') else None


@contextmanager
def whole_file(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block ends without an error."""
    require_writable(path, overwrite=overwrite)
    with TemporaryDirectory(dir=path.parent, prefix=".beamtrack-") as folder:
        scratch = Path(folder, path.name)
        yield scratch
        require_replaceable(path, stored_kind(scratch), overwrite=overwrite)
        scratch.replace(path)
