"""From successive reads of a router's ring to its sweeps: each once, dated, with losses counted.

`advance` is a pure function of a `Cursor`, which is stored with the sweeps that led to it. So a
failed read changes nothing, and a killed collector goes on from the last sweep that it stored.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beamtrack_collector.records import Event, Sweeps
from beamtrack_collector.routers.dumps import (
    COUNTER_RANGE,
    RING_ROWS,
    UNUSED,
    Dump,
    Frame,
    check_firmware,
    may_recur,
    parse_frames,
)

LATE_ROWS = 64
"""Frames that arrive while the driver copies the ring overwrite its top: 64 in a millisecond."""
TRUSTED_ROWS = RING_ROWS - LATE_ROWS
MAX_FRAME_RATE = 64_000
"""A second. A frame lasts 16 microseconds."""
MAX_SWEEP_FRAMES = 512
"""The countdown has 9 bits."""
ANCHOR_ROWS = 3
TORN_FRAMES = 2
"""The header may be copied between the firmware's updates of the ring and of its counter."""
TICK = 1e-5
"""Seconds. Keeps a router's sweeps in order and distinct in float64."""

Span = tuple[float, float]


class Sweep(NamedTuple):
    time: float
    time_error: float
    arrival: float
    source: str
    direction: int
    snr: dict[int, float]


Named = tuple[Sweep, str, str]
"""A sweep, its router and its station."""


class Read(NamedTuple):
    """A dump, copied from the ring at some moment from `asked` to `answered`."""

    dump: Dump
    asked: float
    answered: float
    boot: str = ""


class Cursor(NamedTuple):
    """How far a ring has been read. JSON can hold it."""

    boot: str
    frames: int | None
    anchor: list[str]
    """The last rows read, by which the next read is checked."""
    asked: float
    latest: float = 0.0
    """The time given to the last sweep."""
    held: Sequence[str] = ()
    """The rows of a sweep that the next read may continue."""
    held_span: Span = (0.0, 0.0)


class Step(NamedTuple):
    cursor: Cursor
    sweeps: Sequence[Sweep] = ()
    unusable: int = 0
    """Frames with no measurement, or that repeat a sector of their sweep."""
    events: Sequence[Event] = ()
    """`loss` and `gap`, without the router's name."""


class _News(NamedTuple):
    rows: int
    lost: int = 0
    gap: str = ""
    """Why an unknown number of frames may be missing."""


def begin(read: Read) -> Cursor:
    """A cursor after all that the ring holds now, which is of unknown age."""
    check_firmware(read.dump.rows)
    return Cursor(read.boot, read.dump.frames, read.dump.rows[-ANCHOR_ROWS:], read.asked)


def advance(cursor: Cursor, read: Read) -> Step:
    """The sweeps that `read` adds. Only its new rows are parsed."""
    rows, span = read.dump.rows, (cursor.asked, read.answered)
    news = _news(cursor, read)
    fresh = rows[len(rows) - news.rows :]
    events = []
    if news.gap:
        events.append(Event(read.answered, "gap", detail={"since": span[0], "cause": news.gap}))
    if news.lost:
        events.append(Event(read.answered, "loss", detail={"since": span[0], "frames": news.lost}))
    # Rows without a header are an excerpt, which may go on exactly where the last one ended.
    broken = bool(events) and read.dump.frames is not None
    before = finish(cursor, read.answered) if broken else Step(cursor)
    step = _assemble(before.cursor, fresh, span)
    # A wrong firmware's rows never share a source, so they show as sweeps of one frame.
    if 2 * step.unusable > len(fresh) or any(len(sweep.snr) == 1 for sweep in step.sweeps):
        check_firmware(rows)
    anchor = rows if read.dump.frames is None else rows[-ANCHOR_ROWS:]
    moved = Cursor(read.boot, read.dump.frames, anchor, read.asked, *step.cursor[4:])
    return Step(moved, [*before.sweeps, *step.sweeps], before.unusable + step.unusable, events)


def finish(cursor: Cursor, now: float) -> Step:
    """Give up waiting for the rest of the held sweep."""
    return _assemble(cursor, [], (now, now))


def _news(cursor: Cursor, read: Read) -> _News:
    """How many rows at the end of the dump are new."""
    rows, frames = read.dump
    if frames is None or cursor.frames is None:
        after = _rows_after(cursor.anchor, rows)
        return _News(len(rows), gap="the reads do not overlap") if after is None else _News(after)
    growth = (frames - cursor.frames) % COUNTER_RANGE
    same_boot = read.boot == cursor.boot
    if same_boot and growth < len(rows) and rows[-growth - 1 :][:1] == cursor.anchor[-1:]:
        return _News(growth)
    check_firmware(rows)
    doubt = "the counter disagrees with the rows"
    if same_boot and (after := _rows_after(cursor.anchor, rows)) is not None:
        if abs(after - growth) <= TORN_FRAMES:
            return _News(after)
        if not may_recur(cursor.anchor[-1]):
            return _News(after, gap=doubt)
    possible = min(COUNTER_RANGE / 2, RING_ROWS + MAX_FRAME_RATE * (read.answered - cursor.asked))
    if not same_boot or growth > possible:
        growth, gap = frames, "the counters restarted" if same_boot else "the router rebooted"
    else:
        gap = doubt if growth < min(TRUSTED_ROWS, len(rows)) else ""
    taken = min(growth, TRUSTED_ROWS, len(rows))
    return _News(taken, growth - taken if growth <= possible else 0, gap)


def _rows_after(anchor: list[str], rows: list[str]) -> int | None:
    for end in range(len(rows), 0, -1) if anchor else ():
        # Compare as many rows as there are, except those at the top that may be overwritten.
        count = min(len(anchor), end, max(ANCHOR_ROWS, end - LATE_ROWS))
        if rows[end - 1] == anchor[-1] and rows[end - count : end] == anchor[-count:]:
            return len(rows) - end
    return None


def _assemble(cursor: Cursor, fresh: list[str], span: Span) -> Step:
    """Group the held and the fresh rows, which arrived within `span`, into sweeps."""
    old, rows = len(cursor.held), [*cursor.held, *fresh]
    if not rows:
        return Step(cursor)
    frames = parse_frames(rows)
    end = _finished(frames) if fresh else old
    groups = _grouped(frames[:end])
    begun = len(_grouped(frames[: min(old, end)]))
    sweeps, latest = [], cursor.latest
    dates = [*_spread(begun, cursor.held_span), *_spread(len(groups) - begun, span)]
    for ((_, source, direction), heard), (guess, first, last) in zip(
        groups.items(), dates, strict=True
    ):
        latest = max(guess, latest + TICK)
        error = max(latest - first, last - latest)
        sweeps.append(Sweep(latest, error, max(latest, span[1]), source, direction, heard))
    held_span = (cursor.held_span[0] if end < old else span[0], span[1])
    moved = Cursor(*cursor[:4], latest, rows[end:], held_span)
    return Step(moved, sweeps, end - sum(map(len, groups.values())))


def _grouped(frames: list[Frame]) -> dict[tuple[int, str, int], dict[int, float]]:
    """SNRs by sector, for each counter, source and direction: one counter serves all stations."""
    groups: dict[tuple[int, str, int], dict[int, float]] = {}
    last_counter, last_source, last_direction = -1, UNUSED, -1
    for counter, source, direction, sector, _, snr in frames:
        if snr is None or source == UNUSED:
            continue
        if counter != last_counter or source != last_source or direction != last_direction:
            last_counter, last_source, last_direction = counter, source, direction
            heard = groups.setdefault((counter, source, direction), {})
        heard[sector] = snr
    return groups


def _finished(frames: list[Frame]) -> int:
    """How many frames precede those under the last counter, if its countdown has yet to end."""
    counter, _, _, _, countdown, _ = frames[-1]
    end = len(frames)
    while countdown and end and frames[end - 1][0] == counter:
        end -= 1
    return end if len(frames) - end < MAX_SWEEP_FRAMES else len(frames)


def _spread(count: int, span: Span) -> list[tuple[float, float, float]]:
    """Evenly spaced guesses, each with the span. A ring keeps the newest frames of a long span."""
    step = min(span[1] - span[0], 1.0) / (count + 1)
    return [(span[1] - step * back, *span) for back in range(count, 0, -1)]


def as_columns(named: Sequence[Named]) -> Sweeps:
    """Sweeps as a recording and the stream take them."""
    sweeps = [sweep for sweep, _, _ in named]
    sectors = sorted({sector for sweep in sweeps for sector in sweep.snr})
    return Sweeps.build(
        [sweep.time for sweep in sweeps],
        sectors,
        [[sweep.snr.get(sector, np.nan) for sector in sectors] for sweep in sweeps],
        router=[router for _, router, _ in named],
        station=[station for _, _, station in named],
        direction=[sweep.direction for sweep in sweeps],
        time_error=[sweep.time_error for sweep in sweeps],
        arrival=[sweep.arrival for sweep in sweeps],
    )
