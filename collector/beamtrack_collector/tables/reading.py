"""Reads a CSV table, as people save them, in blocks of bounded size."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file
from beamtrack_collector.records import Flags, Floats, Integers, Names
from beamtrack_collector.tables.header import MAX_LINE, NUMBER, Header, find_header
from beamtrack_collector.tables.names import parse_choice
from beamtrack_collector.tables.writing import FORMULA_START

BLOCK_CHARACTERS = 4 << 20
MISSING = ["", "nan", "NaN", "NAN", "NA", "na", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-"]
GROUPED = r"^[-+]?[1-9]\d{0,2},\d{3}$"
"""A number whose comma may separate the thousands."""
WITH_COMMA = r"^[-+]?\d*,\d+([eE][-+]?\d+)?$"
AMBIGUOUS = "which may have a thousands separator; save the numbers like 1234.5"
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
NO_DATA = re.compile(r'[\s,;|"]*$|\s*(#[ #]|#[^,;|\t]*$|```)')
"""A line that is blank, only separators, a comment or a Markdown fence."""


@dataclass(frozen=True)
class Block:
    """Some rows of a table."""

    path: Path
    header: Header
    cells: pa.Table
    text: str
    first_line: int
    share: float
    """How much of the file has been read."""

    def __len__(self) -> int:
        return len(self.cells)

    def refuse(self, wrong: Flags, name: str, cause: str) -> None:
        """Raise for the first row that is `wrong`, if any, with its line and its value."""
        if wrong.any():
            self.fail(int(wrong.argmax()), name, cause)

    def fail(self, row: int, name: str, cause: str) -> NoReturn:
        line = _data_lines(self.text, self.first_line)[row][0]
        value = self.cells[name][row].as_py()
        shown = "empty" if value in (None, "") else repr(value)[:40]
        raise BeamtrackError(f"{self.path}, line {line}: {name} is {shown}, {cause}")

    def strings(self, name: str) -> pa.Array:
        """A column's text without the spaces around it, and null where it says "missing"."""
        column = pc.utf8_trim_whitespace(self.cells[name].combine_chunks())
        return pc.if_else(pc.is_in(column, pa.array(MISSING)), None, column)

    def numbers(self, name: str) -> Floats:
        """A column as finite numbers, with NaN for empty cells."""
        column = self.cells[name]
        if pa.types.is_string(column.type):
            column = self._parse_numbers(name)
        values: Floats = column.to_numpy(zero_copy_only=False)
        self.refuse(np.isinf(values), name, "which is not a finite number")
        return values

    def labels(self, name: str) -> tuple[Names, Integers]:
        """A column of names: the distinct ones, and each row's index among them."""
        if name not in self.header.names:
            return np.array([""], object), np.zeros(len(self), np.int64)
        column = self.cells[name].combine_chunks().dictionary_encode()
        names = pc.utf8_trim_whitespace(column.dictionary)
        names = pc.replace_substring_regex(names, f"^'({FORMULA_START})", r"\1")
        distinct, indices = np.unique(np.array(names.to_pylist(), object), return_inverse=True)
        indices = indices[column.indices.to_numpy()]
        unprintable = np.array([bool(CONTROL.search(text)) for text in distinct])
        self.refuse(unprintable[indices], name, "which holds control characters; remove them")
        return distinct, indices

    def _digits(self, name: str) -> pa.Array:
        return pc.replace_substring(self.strings(name), "\N{MINUS SIGN}", "-")

    @cached_property
    def _has_decimal_comma(self) -> bool:
        """Whether any number has a comma that cannot separate thousands."""
        return any(
            (_matches(column, WITH_COMMA) & ~_matches(column, GROUPED)).any()
            for column in map(self._digits, self.cells.column_names)
        )

    def _parse_numbers(self, name: str) -> pa.Array:
        column = self._digits(name)
        if not pc.any(pc.match_substring(column, ".")).as_py():
            if not self._has_decimal_comma:
                self.refuse(_matches(column, GROUPED), name, AMBIGUOUS)
            column = pc.replace_substring(column, ",", ".")
        try:
            return column.cast(pa.float64())
        except pa.ArrowInvalid:
            valid = pc.match_substring_regex(column, NUMBER).fill_null(True)
            self.fail(
                max(pc.index(valid, False).as_py(), 0),
                name,
                "which is not a number; write it like -12.5, or leave the cell empty",
            )


@dataclass(frozen=True)
class Table:
    path: Path
    header: Header
    file: TextIO

    def blocks(self, numbers: Sequence[str], labels: Sequence[str] = ()) -> Iterator[Block]:
        """The rows, with those of the named columns that the table has."""
        types = dict.fromkeys(numbers, pa.float64()) | dict.fromkeys(labels, pa.string())
        types = {name: kind for name, kind in types.items() if name in self.header.names}
        line, rows, read = self.header.line + 1, 0, 0
        size = self.path.stat().st_size or math.inf  # a pipe has none
        pending = self.header.first_row
        while text := pending + self.file.read(BLOCK_CHARACTERS):
            pending, rest = "", self.file.readline(MAX_LINE)
            text += rest
            read += len(text)
            if len(rest) == MAX_LINE:
                raise BeamtrackError(f"{self.path}: has a line of over 1 MB, so it is not a table")
            cells = self._parse_clean(text, types) or self._parse_untidy(text, types, line)
            if cells:
                rows += len(cells)
                yield Block(self.path, self.header, cells, text, line, min(read / size, 1))
            line += text.count("\n")
        if not rows:
            raise BeamtrackError(f"{self.path}: has a header but no rows")

    def _parse(self, text: str, types: dict[str, Any], **options: Any) -> pa.Table:
        data = text.encode()
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=self.header.names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=self.header.separator, **options),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=MISSING
            ),
        )

    def _parse_clean(self, text: str, types: dict[str, Any]) -> pa.Table | None:
        """Straight to numbers, which is three times as fast as going by way of text."""
        try:
            cells = self._parse(text, types)
        except pa.ArrowInvalid:
            return None
        clean = not cells["time"].null_count and len(cells) == text.rstrip("\n").count("\n") + 1
        return cells if clean else None

    def _parse_untidy(self, text: str, types: dict[str, Any], first_line: int) -> pa.Table | None:
        lines = _data_lines(text, first_line)
        if not lines:
            return None
        text = "".join(f"{line}\n" for _, line in lines)
        if self.header.separator == " ":
            text = "".join(f"{' '.join(line.split())}\n" for _, line in lines)
        ragged = []

        def note(row: pyarrow.csv.InvalidRow) -> str:
            ragged.append(row)
            return "error"

        try:
            cells = self._parse(text, dict.fromkeys(types, pa.string()), invalid_row_handler=note)
        except pa.ArrowInvalid as error:
            if not ragged:
                raise BeamtrackError(f"{self.path}: is not a CSV table") from error
            row = ragged[0]
            cause = (
                "the file is cut off or a cell is missing"
                if row.actual_columns < row.expected_columns
                else "a column has no name, or a cell holds the separator without quotes"
            )
            raise BeamtrackError(
                f"{self.path}, line {lines[row.number - 1][0]}: has {row.actual_columns} cells "
                f"and the header {row.expected_columns}; {cause}"
            ) from error
        if len(cells) < len(lines):
            number = next((number for number, line in lines if line.count('"') % 2), first_line)
            raise BeamtrackError(f"{self.path}, line {number}: a quote is not closed on its line")
        return cells


@contextmanager
def open_table(path: Path, expected: str, columns: str | None = None) -> Iterator[Table]:
    """Open a table at its first row. `expected` names its columns, for when it has no header."""
    require_file(path, "a table")
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield Table(
                path,
                find_header(path, file, expected, parse_choice(columns) if columns else {}),
                file,
            )
    except UnicodeError as error:
        raise BeamtrackError(
            f"{path}: is not a table in UTF-8 text; save it as CSV UTF-8"
        ) from error


def _matches(column: pa.Array, pattern: str) -> Flags:
    found = pc.match_substring_regex(column, pattern).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def _data_lines(text: str, first_line: int) -> list[tuple[int, str]]:
    """The lines, with their numbers, that are not blank, bare separators or comments."""
    lines = enumerate(text.split("\n"), first_line)
    return [(number, line) for number, line in lines if not NO_DATA.match(line)]
