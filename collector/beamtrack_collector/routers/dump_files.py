"""Find the dumps, and the times written before them, in text saved from a terminal or a script."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file
from beamtrack_collector.routers.dumps import COUNTER_RANGE, HEADER, RING_ROWS, is_row, may_recur

MAX_LINE = 4096
_LABEL = r"(?:[a-z#=*\[\s:_<\"'-]{0,30})"
_CLOSING = r"[\s=*\]\"'/>-]*"
_UNIX_TIME = re.compile(rf"{_LABEL}([1-3]\d{{9}})((?:\d{{3}}){{0,3}})(?:[.,](\d+|%?n)?)?{_CLOSING}")
_ISO_TIME = re.compile(
    rf"{_LABEL}(\d{{4}}-\d\d-\d\d[t ]\d\d:\d\d:\d\d(?:[.,](\d+))?\s?(?:z|[+-][\d:]{{2,5}})?)"
    + _CLOSING
)
_ROW_START = re.compile(r"\[\s*(?:sec:|ctr:|\d+\s+src:)")


class Stamp(NamedTuple):
    time: float
    resolution: float
    """The clock may have been this many seconds further on."""


@dataclass
class SavedDump:
    stamp: Stamp | None = None
    frames: int | None = None
    """The header's count, if the header was saved."""
    rows: list[str] = field(default_factory=list)
    line: int = 0


def saved_dumps(path: Path) -> Iterator[SavedDump]:
    """The dumps of one file, in order. Prompts, titles and blank lines are passed over."""
    dump, first = SavedDump(), None
    for number, (line, row) in _lines(path):
        if not row and _ROW_START.search(line):
            raise BeamtrackError(
                f"{path}: line {number} is cut off or damaged; delete the dump that it is in"
            )
        header = None if row else HEADER.search(line)
        stamp = None if row else _stamp(line, f"{path}: line {number}")
        if dump.rows and (
            _begins_next_dump(dump, line) if row else header or stamp or _ends_dump(dump, line)
        ):
            yield _require_whole(dump, path, closed=line == "}")
            dump, first = SavedDump(), first or dump
        if row:
            dump.rows.append(line)
            dump.line = dump.line or number
        elif header:
            dump.frames = int(header["frames"]) % COUNTER_RANGE
        dump.stamp = stamp or dump.stamp
    if dump.rows:
        yield _require_whole(dump, path, closed=False)
    elif first is None:
        raise BeamtrackError(f"{path}: holds no rows of sweep_dump; save `cat sweep_dump` as text")
    elif dump.stamp and not first.stamp:
        raise BeamtrackError(f"{path}: the times follow their dumps; put each before its dump")


def _lines(path: Path) -> Iterator[tuple[int, tuple[str, bool]]]:
    require_file(path, "a saved sweep_dump")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
            if "\0" in line or len(line) == MAX_LINE:
                raise BeamtrackError(f"{path}: is not a sweep_dump saved as UTF-8 text")
            if not line.isspace():
                yield number, _normalised(line)


@lru_cache(maxsize=2 * RING_ROWS)  # Most rows were in the read before.
def _normalised(line: str) -> tuple[str, bool]:
    """The line with single spaces, so that files can be compared, and whether it is a row."""
    text = " ".join(line.lower().split())
    return text, is_row(text)


def _begins_next_dump(dump: SavedDump, row: str) -> bool:
    """Whether a row begins another dump, where nothing was saved between the two."""
    if len(dump.rows) == RING_ROWS:
        return True
    return dump.frames is None and not may_recur(row) and row in dump.rows


def _ends_dump(dump: SavedDump, line: str) -> bool:
    return line == "}" or dump.frames is None


def _require_whole(dump: SavedDump, path: Path, *, closed: bool) -> SavedDump:
    # The counter tells which rows are new by their distance from the end.
    if dump.frames is not None and not closed and len(dump.rows) < RING_ROWS:
        raise BeamtrackError(
            f"{path}: the dump at line {dump.line} is cut off after {len(dump.rows)} of "
            f"{RING_ROWS} rows; delete it, or delete its Counter line to import it as an excerpt"
        )
    return dump


def _stamp(line: str, where: str) -> Stamp | None:
    if found := _UNIX_TIME.fullmatch(line):
        # Milli-, micro- and nanoseconds differ in length. busybox prints %N as it stands.
        decimals = (found[2] + (found[3] or "").strip("%n"))[:9]
        return Stamp(float(f"{found[1]}.{decimals}"), 10.0 ** -len(decimals))
    if found := _ISO_TIME.fullmatch(line):
        try:
            moment = datetime.fromisoformat(found[1].upper())
        except ValueError as error:
            raise BeamtrackError(f"{where}: {found[1]!r} is not a time ({error})") from error
        if moment.tzinfo is None:
            raise BeamtrackError(f"{where}: the time has no zone; add one, such as Z or +01:00")
        return Stamp(moment.timestamp(), 10.0 ** -len((found[2] or "")[:6]))
    return None
