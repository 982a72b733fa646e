"""Finds a table's header, and from it the separator and each column's name and unit."""

import csv
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.tables.names import (
    POSE_COLUMNS,
    SECTOR,
    Column,
    chosen_columns,
    usual_columns,
)

MAX_TITLE_LINES = 100
MAX_LINE = 1 << 20
SEPARATORS = ",;\t|"
"""A header with none of these is split at spaces."""
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
READ_NAMES = {*POSE_COLUMNS, "nanosec", "router", "direction", "sender", "time_error", "arrival"}
TUM = ["time", "x", "y", "z", "qx", "qy", "qz", "qw"]


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]
    """In lower case and the usual spelling, without units; empty for a column without a name."""
    units: dict[str, str]
    first_row: str = ""
    """A line of data, if it had to be read to know the columns."""

    @property
    def sectors(self) -> dict[str, int]:
        return {name: int(match[1]) for name in self.names if (match := SECTOR.fullmatch(name))}


def find_header(path: Path, file: TextIO, expected: str, choice: dict[Column, str]) -> Header:
    """Read up to the first line that names a time column and a position or a sector.

    Without such a line, the first row of a TUM file or of columns chosen by number will do.
    """
    above: list[list[str]] = []
    for number in range(1, MAX_TITLE_LINES + 1):
        line = file.readline(MAX_LINE)
        if "\0" in line:
            raise UnicodeError
        cells, separator = _split(line.lstrip("#% "))
        is_row = _is_row(cells) and not line.startswith(("#", "%"))
        if not is_row:
            columns = _columns(cells, above, choice)
        elif choice:
            named = above and len(above[-1]) == len(cells)
            columns = _columns(above[-1] if named else [""] * len(cells), above[:-1], choice)
        else:
            columns = usual_columns(TUM) if separator in " \t" and _is_tum(cells) else []
        names = [name for name, _ in columns]
        # Any title has a second and a third cell, so columns chosen by number wait for a row.
        if _suffice(names) and (is_row or not any(where.isdigit() for where in choice.values())):
            _require_distinct(path, names)
            return Header(number - is_row, separator, names, dict(columns), line * is_row)
        above.append(cells)
    raise BeamtrackError(f"{path}: found no header with the columns {expected}")


def header_of(path: Path, cells: list[str], expected: str, choice: dict[Column, str]) -> Header:
    """For a file that lists its columns."""
    columns = _columns(cells, [], choice)
    if not _suffice(names := [name for name, _ in columns]):
        raise BeamtrackError(f"{path}: lacks the columns {expected}")
    _require_distinct(path, names)
    return Header(0, "", names, dict(columns))


def _suffice(names: list[str]) -> bool:
    return "time" in names and any(name == "x" or SECTOR.fullmatch(name) for name in names)


def _split(line: str) -> tuple[list[str], str]:
    splits = [([line], " ")]
    for separator in SEPARATORS:
        with suppress(csv.Error):  # a cell of over 128 kB
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            splits.append((cells, separator))
    cells, separator = max(splits, key=lambda split: len(split[0]))
    return (line.split(), " ") if len(cells) == 1 else (cells, separator)


def _is_row(cells: list[str]) -> bool:
    """Whether a line has a time and a place, and few words."""
    numbers = sum(bool(re.match(r"\s*[-+]?\.?\d", cell)) for cell in cells)
    return (
        numbers >= 3
        and numbers > sum(map(bool, cells)) / 2
        and "time" not in dict(usual_columns(cells))
    )


def _is_tum(cells: list[str]) -> bool:
    """Eight numbers, of which the last four are a unit quaternion."""
    numeric = len(cells) == len(TUM) and all(re.match(NUMBER, cell.strip()) for cell in cells)
    return numeric and abs(math.hypot(*map(float, cells[-4:])) - 1) < 0.01


def _columns(cells: list[str], above: list[list[str]], choice: dict[Column, str]) -> list[Column]:
    columns = usual_columns(_motive_cells(cells, above))
    return chosen_columns(cells, columns, choice) if choice else columns


def _motive_cells(cells: list[str], above: list[list[str]]) -> list[str]:
    """OptiTrack's Motive spreads a column's name over lines, and has the unit in its title."""
    groups = above[-1] if above else []
    if len(groups) != len(cells) or "Position" not in groups:
        return cells
    unit = dict(zip(above[0][::2], above[0][1::2], strict=False)).get("Length Units", "")
    kinds = next((row for row in above if "Rigid Body" in row and len(row) == len(cells)), None)
    joined = list(cells)
    for place, group in enumerate(groups):
        if group:
            kind = "marker " if kinds and kinds[place] != "Rigid Body" else ""
            joined[place] = f"{group} {kind}{cells[place].strip()} ({unit * (group == 'Position')})"
    return joined


def _require_distinct(path: Path, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1 and (name in READ_NAMES or SECTOR.fullmatch(name)):
            raise BeamtrackError(
                f"{path}: has {count} columns for {name}; remove or rename one, "
                "or choose a table's poses by number with --columns"
            )
