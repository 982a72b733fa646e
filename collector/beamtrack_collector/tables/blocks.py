"""Some rows of a table, as numbers and names, with refusals that name the line."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Flags, Floats, Integers, Names
from beamtrack_collector.tables.header import NUMBER, Header
from beamtrack_collector.tables.writing import FORMULA_START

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
    text: str | None
    """None in a Parquet file, whose rows are counted in place of lines."""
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
        where = f"row {self.first_line + row}"
        if self.text is not None:
            where = f"line {data_lines(self.text, self.first_line)[row][0]}"
        value = self.cells[name][row].as_py()
        shown = "empty" if value in (None, "") else repr(value)[:40]
        raise BeamtrackError(f"{self.path}, {where}: {name} is {shown}, {cause}")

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
        if self.text is not None:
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
        texts = [field.name for field in self.cells.schema if pa.types.is_string(field.type)]
        return any(
            (_matches(column, WITH_COMMA) & ~_matches(column, GROUPED)).any()
            for column in map(self._digits, texts)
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


def _matches(column: pa.Array, pattern: str) -> Flags:
    found = pc.match_substring_regex(column, pattern).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def data_lines(text: str, first_line: int) -> list[tuple[int, str]]:
    """The lines, with their numbers, that are not blank, bare separators or comments."""
    lines = enumerate(text.split("\n"), first_line)
    return [(number, line) for number, line in lines if not NO_DATA.match(line)]
