"""Input files that must exist, and output files that appear whole and destroy nothing."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Literal

from beamtrack_api.errors import BeamtrackError

Stored = Literal["recording", "model", "bag", "database"]

SIGNATURES: dict[Stored, bytes] = {
    # SQLite keeps the application's id at byte 68. A file that ends before it is a cut recording.
    "recording": rb"SQLite format 3(.{53}BEAM|.{0,56}\Z)",
    "database": rb"SQLite format 3",
    "bag": rb"#ROSBAG|\x89MCAP",
    # A safetensors file starts with the length of its JSON header, in eight bytes.
    "model": rb'.{8}\{"__metadata__":\{"beamtrack"',
}
SIGNATURE_BYTES = 72
MARK_BYTES = 4096
"""An output's mark lies this close to its start or its end."""
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    if path.exists():
        if not path.is_file():
            raise BeamtrackError(f"{path}: is a device or a pipe; name a file")
        # A file is replaced by renaming another, which its own permissions would not prevent.
        if not path.stat().st_mode & stat.S_IWUSR:
            raise BeamtrackError(f"{path}: already exists and is read-only; choose another name")
        if not overwrite:
            raise BeamtrackError(f"{path}: already exists; choose another name or pass --overwrite")
    if not path.parent.is_dir():
        raise BeamtrackError(f"{path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise BeamtrackError(f"{path}: no permission to write in {path.parent}")


def require_replaceable(path: Path, by: Stored | None = None, *, overwrite: bool = True) -> None:
    """Even with `overwrite`, only a recording may replace a recording, a bag a bag, and so on."""
    require_writable(path, overwrite=overwrite)
    if (kind := stored_kind(path)) not in (None, by):
        raise BeamtrackError(f"{path}: is a {kind}, which this would destroy; choose another name")


def require_own_output(path: Path, mark: bytes, *, overwrite: bool) -> None:
    """Unasked, a command replaces only its own kind of output, which the pattern `mark` finds."""
    require_replaceable(path)
    if overwrite or not path.exists() or not (size := path.stat().st_size):
        return
    with path.open("rb") as file:
        start = file.read(MARK_BYTES)
        file.seek(max(size - MARK_BYTES, len(start)))
        if not re.search(mark, start + file.read()):
            raise BeamtrackError(
                f"{path}: already exists, and is not from this command; "
                "choose another name or pass --overwrite"
            )


def stored_kind(path: Path) -> Stored | None:
    """Judged by the file's first bytes alone, so that a damaged one is recognised too."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(SIGNATURE_BYTES)
    return next((k for k, pattern in SIGNATURES.items() if re.match(pattern, start, re.S)), None)


@contextmanager
def whole_file(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block ends without an error."""
    require_writable(path, overwrite=overwrite)
    with TemporaryDirectory(dir=path.parent, prefix=".beamtrack-") as folder:
        scratch = Path(folder, path.name)
        yield scratch
        require_replaceable(path, stored_kind(scratch), overwrite=overwrite)
        scratch.replace(path)


@contextmanager
def temporary_space() -> Iterator[None]:
    """For a block that writes only to the temporary folder: blame that if the space runs out."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        raise BeamtrackError(
            f"{gettempdir()}: the temporary folder is full; "
            "free some space, or name another folder in TMPDIR"
        ) from error
