"""Columns in seconds, metres and radians, whatever unit the table uses."""

import time as clock
from math import radians

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Floats
from beamtrack_collector.tables.blocks import AMBIGUOUS, Block

SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e3, "us": 1e6, "µs": 1e6, "ns": 1e9}
METRES = {"m": 1.0, "cm": 1e2, "mm": 1e3} | {
    prefix + word: count
    for prefix, count in (("", 1.0), ("centi", 1e2), ("milli", 1e3))
    for word in ("metres", "meters")
}
RADIANS = {"rad": 1.0, "radians": 1.0} | dict.fromkeys(("deg", "degrees", "°"), 1 / radians(1))
"""Each of these three gives how many of a unit make one second, metre or radian."""
UNIX_SECONDS = (6e8, 6e9)
"""1989 to 2160. A thousand times as much can only be milliseconds, and so on."""
THOUSAND = 1000
DATE = r"^\d+[-/.]\w\w?[a-zA-Z]*[-/.]\d+|^\d+:\d"
ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d"


def in_units(block: Block, name: str, per_unit: dict[str, float]) -> Floats:
    """A column, converted from the unit that its header names, if it names one."""
    unit = block.header.units[name].lower()
    if unit and unit not in per_unit:
        raise BeamtrackError(
            f"{block.path}: {name} is in {unit!r}; use one of {', '.join(per_unit)}"
        )
    values, per_metre_or_second = block.numbers(name), per_unit.get(unit, 1.0)
    if per_metre_or_second >= THOUSAND:
        _refuse_thousands(block, name, values)
    return values / per_metre_or_second


def _refuse_thousands(block: Block, name: str, values: Floats) -> None:
    """Whole millimetres with a separator read as 990 and 1.004: only the small have decimals."""
    size = np.abs(values)
    if (size >= THOUSAND).any() or not (decimals := size % 1 > 0).any():
        return
    if (
        size[decimals].min() > 1
        and size[decimals].max() < THOUSAND / 10
        and (size > THOUSAND / 2).any()
    ):
        block.refuse(decimals, name, AMBIGUOUS)


def times(block: Block, name: str = "time") -> Floats:
    """Seconds from Unix seconds, milli-, micro- or nanoseconds, or from ISO 8601 text."""
    is_text = pa.types.is_string(block.cells[name].type)
    if is_text and pc.any(pc.match_substring_regex(block.strings(name)[:2], DATE)).as_py():
        return _iso_times(block, name)
    zone_only = block.header.units[name].lower() == "utc"
    values = block.numbers(name) if zone_only else in_units(block, name, SECONDS)
    low, high = UNIX_SECONDS
    for scale in (1e3, 1e6, 1e9):
        values = np.where((values >= low * scale) & (values < high * scale), values / scale, values)
    block.refuse(
        np.abs(values) >= high,
        name,
        f"which is no Unix time; name its unit in the header, as in '{name} (ns)'",
    )
    return values


def _iso_times(block: Block, name: str) -> Floats:
    text = pc.replace_substring_regex(pc.utf8_upper(block.strings(name)), r" ?(UTC|GMT)$", "Z")
    text = pc.replace_substring_regex(pc.replace_substring(text, ",", "."), r" ([-+]\d+)", r"\1")
    cause = "which is not a Unix time or an ISO 8601 time such as 2026-03-01T14:05:09.25Z"
    iso = pc.match_substring_regex(text, ISO_TIME).fill_null(True)
    block.refuse(~iso.to_numpy(zero_copy_only=False), name, cause)
    zoned = pc.any(pc.match_substring_regex(text, r":\d\d[.\d]*(Z|[-+][\d:]+)$")).as_py()
    zone = block.header.units[name]
    if not (zoned or zone) and (clock.timezone or clock.daylight):
        block.fail(
            0,
            name,
            "which could be UTC or local time; name the zone in the header, "
            f"as in '{name} (UTC)' or '{name} (Europe/Berlin)'",
        )
    try:
        stamps = text.cast(pa.timestamp("ns", "UTC" if zoned else None))
        if not zoned and zone.upper() not in ("", "UTC"):
            stamps = pc.assume_timezone(stamps, zone)
    except pa.ArrowInvalid as error:
        detail = str(error).splitlines()[0][:160]
        raise BeamtrackError(f"{block.path}: cannot read the column {name}: {detail}") from error
    whole, part = np.divmod(stamps.cast(pa.int64()).fill_null(0).to_numpy(), 10**9)
    return np.where(stamps.is_null().to_numpy(zero_copy_only=False), np.nan, whole + part / 1e9)


def row_times(block: Block) -> Floats:
    """The `time` column, which every row must fill."""
    values = times(block)
    block.refuse(np.isnan(values), "time", "but every row needs one")
    if "nanosec" in block.header.names:
        values = values + np.nan_to_num(block.numbers("nanosec")) / SECONDS["ns"]
    return values
