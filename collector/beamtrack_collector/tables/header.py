"""Finds a table's header, and from it the separator and each column's name and unit."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from beamtrack_api.errors import BeamtrackError

MAX_TITLE_LINES = 100
MAX_LINE = 1 << 20
MAX_NAME_LENGTH = 100
SEPARATORS = ",;\t|"
"""A header with none of these is split at spaces."""
SPELLINGS = {
    "t": "time",
    "timestamp": "time",
    "stamp": "time",
    "datetime": "time",
    "theta": "yaw",
    "heading": "yaw",
    "frame_id": "frame",
}
UNIT = re.compile(r"(.+?)(?:\s*[(\[](.*)[)\]]|[_ ](s|[mun]s|[cm]?m|rad|deg|db|utc))", re.IGNORECASE)
SECTOR = re.compile(r"(?:s|sector)_?(-?\d{1,18})")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]
    """In lower case and the usual spelling, without units; empty for a column without a name."""
    units: dict[str, str]

    @property
    def sectors(self) -> dict[str, int]:
        return {name: int(match[1]) for name in self.names if (match := SECTOR.fullmatch(name))}


def find_header(path: Path, file: TextIO, expected: str) -> Header:
    """Read up to the first line that names a time column and a position or a sector."""
    for number in range(1, MAX_TITLE_LINES + 1):
        line = file.readline(MAX_LINE)
        if "\0" in line:
            raise UnicodeError
        cells, separator = max(
            ((_split(line.lstrip("#% "), separator), separator) for separator in SEPARATORS),
            key=lambda split: len(split[0]),
        )
        if len(cells) == 1:
            cells, separator = line.lstrip("#% ").split(), " "
        columns = [_name_and_unit(cell) for cell in cells]
        # Another spelling stands for the usual name only if no column has that name already.
        written = {name for name, _ in columns}
        columns = [
            (name if (usual := SPELLINGS.get(name, name)) in written else usual, unit)
            for name, unit in columns
        ]
        names = [name for name, _ in columns]
        if "time" in names and any(name == "x" or SECTOR.fullmatch(name) for name in names):
            return Header(number, separator, _distinct(path, names), dict(columns))
    raise BeamtrackError(f"{path}: found no header with the columns {expected}")


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell of over 128 kB: no header
        return []


def _name_and_unit(cell: str) -> tuple[str, str]:
    name, unit = cell.strip()[:MAX_NAME_LENGTH], ""
    if match := UNIT.fullmatch(name):
        name, unit = match[1], match[2] or match[3] or ""
    name = name.lower().replace(" ", "_")
    if match := SECTOR.fullmatch(name):
        name = f"s{int(match[1])}"
    return name, unit.strip()


def _distinct(path: Path, names: list[str]) -> list[str]:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise BeamtrackError(f"{path}: has {count} columns for {name}; remove or rename one")
    return names
