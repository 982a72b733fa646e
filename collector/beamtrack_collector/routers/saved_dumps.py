"""Make a recording from saved reads of one router's `sweep_dump`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import RecordingWriter
from beamtrack_collector.records import MAX_TIME_ERROR
from beamtrack_collector.routers import ring
from beamtrack_collector.routers.dump_files import SavedDump, saved_dumps
from beamtrack_collector.routers.dumps import (
    COUNTDOWN,
    COUNTER,
    NO_COUNTDOWN,
    RING_ROWS,
    Dump,
    FirmwareError,
    GarbledError,
    check_firmware,
    parse_frames,
)

UNKNOWN_AGE = 86_400.0
"""The time error, in seconds, of a sweep that nothing dates."""
READ_SECONDS = 0.05
"""The longest that a script is taken to need from writing a time to reading the dump."""
SWEEPS_PER_WRITE = 2000
COUNTER_SIGN = 0x8000
"""A difference of two 16-bit sweep counters has this bit set if the counter went back."""


@dataclass
class DumpSummary:
    reads: int = 0
    sweeps: int = 0
    well_dated: int = 0
    lost_frames: int = 0
    gaps: int = 0
    stations: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        lines = [
            f"reads: {self.reads:,}; sweeps: {self.sweeps:,}; stations: {len(self.stations)}; "
            f"frames lost: {self.lost_frames:,}; gaps of unknown loss: {self.gaps:,}"
        ]
        if undated := self.sweeps - self.well_dated:
            lines.append(
                f"dated worse than {MAX_TIME_ERROR} s, so never labelled: {undated:,}. Only the "
                "times before two reads, at most 0.3 s apart, date the sweeps between them."
            )
        return "\n".join(lines)


def import_dumps(
    paths: Sequence[Path], output: Path, *, router: str = "router", overwrite: bool = False
) -> DumpSummary:
    """Record each sweep once, however many of the reads hold it."""
    summary = DumpSummary()
    waiting: list[ring.Sweep] = []
    with (
        RecordingWriter.building(output, overwrite=overwrite) as recording,
        recording.transaction(),
    ):

        def store() -> None:
            sweeps = ring.as_columns(
                [(sweep, ring.Link(router, sweep.source)) for sweep in waiting]
            )
            recording.add_sweeps(sweeps)
            summary.sweeps += len(sweeps)
            summary.well_dated += int(sweeps.well_dated.sum())
            summary.stations.update(sweeps.station)
            waiting.clear()

        for step in _steps(_in_order(paths), summary):
            waiting += step.sweeps
            for event in step.events:
                recording.add_event(replace(event, router=router))
                summary.lost_frames += event.detail.get("frames", 0)
                summary.gaps += event.kind == "gap"
            if len(waiting) >= SWEEPS_PER_WRITE:
                store()
        store()
        if not summary.sweeps:
            raise BeamtrackError(
                f"{paths[0]}: the ring is empty; associate a station, send traffic and save again"
            )
    return summary


def _in_order(paths: Sequence[Path]) -> list[Path]:
    """By time, counter or file time, because a shell lists read-10 before read-2."""
    if not paths:
        raise BeamtrackError("name at least one saved sweep_dump")
    paths = list(dict.fromkeys(paths))
    firsts = (next(saved_dumps(path)) for path in paths)
    stamps, counters = zip(*((first.stamp, first.frames) for first in firsts), strict=True)
    written = tuple(path.stat().st_mtime for path in paths)
    keys = next(keys for keys in (stamps, counters, written) if None not in keys)
    return [paths[place] for place in sorted(range(len(paths)), key=keys.__getitem__)]


def _steps(paths: list[Path], summary: DumpSummary) -> Iterator[ring.Step]:
    cursor, stamped = None, 0.0
    for path in paths:
        for saved in saved_dumps(path):
            where = f"{path}: the dump at line {saved.line}"
            if saved.stamp and saved.stamp.time < stamped:
                raise BeamtrackError(f"{where} is dated before the one above; sort them by time")
            stamped = saved.stamp.time if saved.stamp else stamped
            read = _dated(saved, path)
            try:
                step = ring.advance(cursor, read) if cursor else _first_step(read)
            except FirmwareError as error:
                raise BeamtrackError(f"{path}: {error}") from error
            except GarbledError as error:
                raise BeamtrackError(f"{where}: {error}; import one router at a time") from error
            cursor = step.cursor
            summary.reads += 1
            if not saved.stamp:
                sweeps = [sweep._replace(time_error=UNKNOWN_AGE) for sweep in step.sweeps]
                step = step._replace(sweeps=sweeps)
                cursor = cursor._replace(pending_span=(read.requested, read.answered))
            yield step
    if cursor:
        yield ring.finish(cursor, read.answered)


def _dated(saved: SavedDump, path: Path) -> ring.Read:
    dump = Dump(saved.rows, saved.frames)
    if saved.stamp:
        time, resolution = saved.stamp
        return ring.Read(dump, time, time + resolution + READ_SECONDS)
    # Copying a file changes its time, so that is only a guess.
    written = path.stat().st_mtime
    return ring.Read(dump, written - UNKNOWN_AGE, written)


def _first_step(read: ring.Read) -> ring.Step:
    """Keep what the first read holds, but at an unknown age."""
    rows = read.dump.rows
    check_firmware(rows)
    frames = parse_frames(rows)
    # Frames that arrived during the read print at the top, and again in the next read.
    late = 0
    if len(rows) == RING_ROWS and frames[0][COUNTDOWN] != NO_COUNTDOWN:
        for row in range(1, ring.LATE_ROWS + 1):
            if (frames[row][COUNTER] - frames[row - 1][COUNTER]) & COUNTER_SIGN:
                late = row
    empty = ring.Cursor("", None, [], read.answered - UNKNOWN_AGE)
    step = ring.advance(empty, read._replace(dump=read.dump._replace(rows=rows[late:])))
    return step._replace(events=())
