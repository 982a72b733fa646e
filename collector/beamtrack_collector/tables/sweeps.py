"""The table sweeps.csv."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import (
    INITIATOR,
    MAX_SECTORS,
    RESPONDER,
    SENDERS,
    UNKNOWN_DIRECTION,
    Floats,
    Names,
    Sweeps,
)
from beamtrack_collector.tables import units
from beamtrack_collector.tables.blocks import Block
from beamtrack_collector.tables.not_heard import refuse_stand_in
from beamtrack_collector.tables.reading import open_table
from beamtrack_collector.tables.writing import Columns

MARKS = ("map", "origin")
"""Metadata that every row repeats, so that it stays with the table wherever that is copied."""
MAX_DECIBELS = 1000
MIN_ROWS_TO_JUDGE = 20
MAX_WHOLE_STEP = 10
"""Whole times that start near zero and rise by this much are not taken for seconds."""


def read_sweeps(
    path: Path,
    router: str,
    station: str,
    not_heard: float | None = None,
    marks: dict[str, str] | None = None,
) -> Iterator[tuple[Sweeps, float]]:
    """Pieces, each with the share of the file read. `router` and `station` fill absent columns.

    `not_heard` is the level that stands for a missed sector, or NaN to say that none does.
    `marks` receives the table's map and origin.
    """
    with open_table(path, "time and s0, s1, ... (one for each sector)") as table:
        sectors = table.header.sectors
        if not 0 < len(sectors) <= MAX_SECTORS:
            raise BeamtrackError(
                f"{path}: has {len(sectors) or 'no'} sector columns; "
                f"a table of sweeps has 1 to {MAX_SECTORS}, named s0, s1, ..."
            )
        numbers = ("time", "nanosec", "time_error", "arrival", "direction", *sectors)
        for block in table.blocks(numbers, ("router", "station", "sender", *MARKS)):
            _note_marks(block, {} if marks is None else marks)
            time = units.row_times(block)
            sweeps = Sweeps.build(
                time,
                list(sectors.values()),
                _snr(block, list(sectors), not_heard),
                router=_names(block, "router", router),
                station=_names(block, "station", station),
                sender=_senders(block),
                **_optional_columns(block, time),
            )
            if "time_error" not in table.header.names and not table.header.units["time"]:
                _require_fine_times(path, sweeps)
            if not_heard is None:
                refuse_stand_in(path, sweeps.snr)
            yield sweeps, block.share


def sweep_columns(sweeps: Sweeps, **marks: str) -> Columns:
    """What `read_sweeps` reads back unchanged."""
    snr = np.ascontiguousarray(sweeps.snr.T)
    return {
        "time": sweeps.time,
        "router": sweeps.router,
        "station": sweeps.station,
        "direction": sweeps.direction,
        "sender": sweeps.sender,
        "time_error": sweeps.time_error,
        "arrival": sweeps.arrival,
        **{key: np.array([value], object).repeat(len(sweeps)) for key, value in marks.items()},
    } | {f"s{sector}": column for sector, column in zip(sweeps.sectors, snr, strict=True)}


def _note_marks(block: Block, marks: dict[str, str]) -> None:
    names, places = block.labels("map")
    for place in np.flatnonzero(names != ""):
        if (first := marks.setdefault("map", names[place])) != names[place]:
            block.refuse(
                places == place, "map", f"and other rows are in {first!r}; import each alone"
            )
    # Another table's column `origin` may mean something else, and one simulated row marks them all.
    if "simulated" in map(str.lower, block.labels("origin")[0]):
        marks["origin"] = "simulated"


def _snr(block: Block, names: list[str], not_heard: float | None) -> Floats:
    snr = np.array([block.numbers(name) for name in names])
    if not_heard is not None:
        snr[snr == not_heard] = np.nan
    for place in np.flatnonzero((wrong := np.abs(snr) > MAX_DECIBELS).any(axis=1)):
        block.refuse(wrong[place], names[place], "which is no level in dB; see --not-heard")
    return snr.T


def _names(block: Block, name: str, default: str) -> Names | str:
    if name not in block.header.names:
        return default
    distinct, places = block.labels(name)
    block.refuse((distinct == "")[places], name, "but every row needs one")
    return distinct[places]


def _senders(block: Block) -> Names:
    written, places = block.labels("sender")
    senders = np.array([name.lower() or "station" for name in written], object)
    block.refuse(~np.isin(senders, SENDERS)[places], "sender", "not station, router or empty")
    return senders[places]


def _optional_columns(block: Block, time: Floats) -> dict[str, Floats]:
    columns = {}
    if "direction" in block.header.names:
        direction = np.nan_to_num(block.numbers("direction"), nan=UNKNOWN_DIRECTION)
        block.refuse(
            ~np.isin(direction, (INITIATOR, RESPONDER, UNKNOWN_DIRECTION)),
            "direction",
            "not 0 (from the initiator), 1 (from the responder) or empty",
        )
        columns["direction"] = direction
    if "time_error" in block.header.names:
        columns["time_error"] = np.nan_to_num(units.in_units(block, "time_error", units.SECONDS))
        block.refuse(columns["time_error"] < 0, "time_error", "which is negative")
    if "arrival" in block.header.names:
        arrival = units.times(block, "arrival")
        columns["arrival"] = np.where(np.isnan(arrival), time, arrival)
    return columns


def _require_fine_times(path: Path, sweeps: Sweeps) -> None:
    """Refuse times that a spreadsheet has rounded, or that count milliseconds from the start."""
    time = sweeps.time
    if len(time) < MIN_ROWS_TO_JUDGE or (time % 1).any():
        return
    distinct = set(zip(time, sweeps.station, sweeps.channels(), strict=True))
    if len(distinct) < len(time) / 2:
        raise BeamtrackError(
            f"{path}: most sweeps repeat the time of another, so the times have been rounded; "
            "save them with their decimals, or add a column time_error"
        )
    steps = np.diff(np.unique(time))
    if len(steps) and time.max() < units.UNIX_SECONDS[0] and np.median(steps) >= MAX_WHOLE_STEP:
        raise BeamtrackError(
            f"{path}: the times rise in steps of {np.median(steps):g}, which do not look like "
            "seconds; name their unit in the header, as in 'time (ms)' or 'time (s)'"
        )
