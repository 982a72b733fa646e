"""From successive reads of a router's ring to its sweeps: each once, dated, with losses counted.

`advance` is a pure function of a `Cursor`, which is stored with the sweeps that led to it. So a
failed read changes nothing, and a killed collector goes on from the last sweep that it stored.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beamtrack_collector.records import Event, Sender, Sweeps
from beamtrack_collector.routers.dumps import (
    COUNTDOWN,
    COUNTER,
    COUNTER_RANGE,
    RING_ROWS,
    UNUSED_ADDRESS,
    Dump,
    Frame,
    check_firmware,
    may_recur,
    parse_frames,
)

LATE_ROWS = 64
"""The oldest rows, which new frames may overwrite during a read: a millisecond brings 64."""
TRUSTED_ROWS = RING_ROWS - LATE_ROWS
MAX_FRAME_RATE = 64_000
"""Frames a second. One lasts 16 microseconds."""
MAX_SWEEP_FRAMES = 512
"""The countdown has 9 bits."""
TAIL_ROWS = 3
TORN_FRAMES = 2
"""The header may be copied between the firmware's updates of the ring and of its counter."""
MIN_SPACING = 1e-5
"""Seconds. Keeps a router's sweeps in order and distinct in float64."""
MAX_SPREAD_SECONDS = 1.0
"""A ring keeps the newest frames, so the sweeps of a longer span are dated within its end."""

Span = tuple[float, float]


class Sweep(NamedTuple):
    time: float
    time_error: float
    arrival: float
    source: str
    direction: int
    snr: dict[int, float]


class Link(NamedTuple):
    router: str
    station: str
    sender: Sender = "station"


NamedSweep = tuple[Sweep, Link]


class Read(NamedTuple):
    """A dump, copied from the ring at some moment from `requested` to `answered`."""

    dump: Dump
    requested: float
    answered: float
    boot: str = ""


class Cursor(NamedTuple):
    """How far a ring has been read. JSON can hold it."""

    boot: str
    frames: int | None
    tail: list[str]
    """The last rows read. Finding them in the next read shows where its new rows begin."""
    requested: float
    latest: float = 0.0
    """The time given to the last sweep."""
    pending: Sequence[str] = ()
    """The rows of a sweep that the next read may continue."""
    pending_span: Span = (0.0, 0.0)


class Step(NamedTuple):
    cursor: Cursor
    sweeps: Sequence[Sweep] = ()
    unusable: int = 0
    """Frames with no measurement, or that repeat a sector of their sweep."""
    events: Sequence[Event] = ()
    """`loss` and `gap`, without the router's name."""


class _NewRows(NamedTuple):
    rows: int
    lost: int = 0
    gap: str = ""
    """Why an unknown number of frames may be missing."""


def begin(read: Read) -> Cursor:
    """A cursor after all that the ring holds now, which is of unknown age."""
    check_firmware(read.dump.rows)
    return Cursor(read.boot, read.dump.frames, read.dump.rows[-TAIL_ROWS:], read.requested)


def advance(cursor: Cursor, read: Read) -> Step:
    """The sweeps that `read` adds. Only its new rows are parsed."""
    rows, span = read.dump.rows, (cursor.requested, read.answered)
    new = _new_rows(cursor, read)
    fresh = rows[len(rows) - new.rows :]
    events = []
    if new.gap:
        events.append(Event(read.answered, "gap", detail={"since": span[0], "cause": new.gap}))
    if new.lost:
        events.append(Event(read.answered, "loss", detail={"since": span[0], "frames": new.lost}))
    # A gap or a loss ends the pending sweep. A saved excerpt without a header is the exception,
    # since it may go on exactly where the last one ended.
    broken = bool(events) and read.dump.frames is not None
    before = finish(cursor, read.answered) if broken else Step(cursor)
    step = _assemble(before.cursor, fresh, span)
    # A wrong firmware's rows never share a source, so they show as sweeps of one frame.
    if 2 * step.unusable > len(fresh) or any(len(sweep.snr) == 1 for sweep in step.sweeps):
        check_firmware(rows)
    tail = rows if read.dump.frames is None else rows[-TAIL_ROWS:]
    moved = step.cursor._replace(
        boot=read.boot, frames=read.dump.frames, tail=tail, requested=read.requested
    )
    return Step(moved, [*before.sweeps, *step.sweeps], before.unusable + step.unusable, events)


def finish(cursor: Cursor, now: float) -> Step:
    """Give up waiting for the rest of the pending sweep."""
    return _assemble(cursor, [], (now, now))


def _new_rows(cursor: Cursor, read: Read) -> _NewRows:
    """How many rows at the end of the dump are new."""
    rows, frames = read.dump
    if frames is None or cursor.frames is None:
        after = _rows_after(cursor.tail, rows)
        return (
            _NewRows(len(rows), gap="the reads do not overlap")
            if after is None
            else _NewRows(after)
        )
    growth = (frames - cursor.frames) % COUNTER_RANGE
    same_boot = read.boot == cursor.boot
    # The usual case: the last row of the previous read is where the counter says that it is.
    if same_boot and growth < len(rows) and rows[-growth - 1 :][:1] == cursor.tail[-1:]:
        return _NewRows(growth)
    check_firmware(rows)
    mismatch = "the counter disagrees with the rows"
    if same_boot and (after := _rows_after(cursor.tail, rows)) is not None:
        if abs(after - growth) <= TORN_FRAMES:
            return _NewRows(after)
        if not may_recur(cursor.tail[-1]):
            return _NewRows(after, gap=mismatch)
    # The previous read's rows are gone: the ring overflowed, or the radio restarted.
    possible = min(
        COUNTER_RANGE / 2, RING_ROWS + MAX_FRAME_RATE * (read.answered - cursor.requested)
    )
    if not same_boot or growth > possible:
        growth, gap = frames, "the counters restarted" if same_boot else "the router rebooted"
    else:
        gap = mismatch if growth < min(TRUSTED_ROWS, len(rows)) else ""
    taken = min(growth, TRUSTED_ROWS, len(rows))
    return _NewRows(taken, growth - taken if growth <= possible else 0, gap)


def _rows_after(tail: list[str], rows: list[str]) -> int | None:
    """How many rows follow the last place at which `tail` ends; None if it is not found."""
    for end in range(len(rows), 0, -1) if tail else ():
        # Compare as many rows as there are, except those at the top that may be overwritten.
        count = min(len(tail), end, max(TAIL_ROWS, end - LATE_ROWS))
        if rows[end - 1] == tail[-1] and rows[end - count : end] == tail[-count:]:
            return len(rows) - end
    return None


def _assemble(cursor: Cursor, fresh: list[str], span: Span) -> Step:
    """Group the pending and the fresh rows, which arrived within `span`, into sweeps."""
    old, rows = len(cursor.pending), [*cursor.pending, *fresh]
    if not rows:
        return Step(cursor)
    frames = parse_frames(rows)
    end = _complete_frames(frames) if fresh else old
    groups = _grouped(frames[:end])
    earlier_sweeps = len(_grouped(frames[: min(old, end)]))
    sweeps, latest = [], cursor.latest
    dates = [
        *_estimated_times(earlier_sweeps, cursor.pending_span),
        *_estimated_times(len(groups) - earlier_sweeps, span),
    ]
    for ((_, source, direction), heard), (guess, first, last) in zip(
        groups.items(), dates, strict=True
    ):
        latest = max(guess, latest + MIN_SPACING)
        error = max(latest - first, last - latest)
        sweeps.append(Sweep(latest, error, max(latest, span[1]), source, direction, heard))
    pending_span = (cursor.pending_span[0] if end < old else span[0], span[1])
    moved = cursor._replace(latest=latest, pending=rows[end:], pending_span=pending_span)
    return Step(moved, sweeps, end - sum(map(len, groups.values())))


def _grouped(frames: list[Frame]) -> dict[tuple[int, str, int], dict[int, float]]:
    """SNRs by sector, for each counter, source and direction: one counter serves all stations."""
    groups: dict[tuple[int, str, int], dict[int, float]] = {}
    last_counter, last_source, last_direction = -1, UNUSED_ADDRESS, -1
    for counter, source, direction, sector, _, snr in frames:
        if snr is None or source == UNUSED_ADDRESS:
            continue
        if counter != last_counter or source != last_source or direction != last_direction:
            last_counter, last_source, last_direction = counter, source, direction
            heard = groups.setdefault((counter, source, direction), {})
        heard[sector] = snr
    return groups


def _complete_frames(frames: list[Frame]) -> int:
    """The number of frames, less those of a last sweep whose countdown has not reached zero."""
    counter, countdown = frames[-1][COUNTER], frames[-1][COUNTDOWN]
    end = len(frames)
    while countdown and end and frames[end - 1][COUNTER] == counter:
        end -= 1
    return end if len(frames) - end < MAX_SWEEP_FRAMES else len(frames)


def _estimated_times(count: int, span: Span) -> list[tuple[float, float, float]]:
    """Evenly spaced times for `count` sweeps, each with the earliest and latest that it can be."""
    step = min(span[1] - span[0], MAX_SPREAD_SECONDS) / (count + 1)
    return [(span[1] - step * back, *span) for back in range(count, 0, -1)]


def as_columns(named: Sequence[NamedSweep]) -> Sweeps:
    """Sweeps as a recording and the stream take them."""
    sweeps = [sweep for sweep, _ in named]
    sectors = sorted({sector for sweep in sweeps for sector in sweep.snr})
    return Sweeps.build(
        [sweep.time for sweep in sweeps],
        sectors,
        [[sweep.snr.get(sector, np.nan) for sector in sectors] for sweep in sweeps],
        router=[link.router for _, link in named],
        station=[link.station for _, link in named],
        sender=[link.sender for _, link in named],
        direction=[sweep.direction for sweep in sweeps],
        time_error=[sweep.time_error for sweep in sweeps],
        arrival=[sweep.arrival for sweep in sweeps],
    )
