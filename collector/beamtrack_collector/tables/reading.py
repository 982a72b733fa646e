"""Reads a CSV table, as people save them, in blocks of bounded size."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.csv

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file
from beamtrack_collector.tables.blocks import MISSING, Block, data_lines
from beamtrack_collector.tables.header import MAX_LINE, Header, find_header
from beamtrack_collector.tables.names import parse_choice
from beamtrack_collector.tables.parquet import MAGIC, ParquetTable

BLOCK_CHARACTERS = 4 << 20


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
        lines = data_lines(text, first_line)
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
def open_table(
    path: Path, expected: str, columns: str | None = None
) -> Iterator[Table | ParquetTable]:
    """Open a table at its first row. `expected` names its columns, for when it has no header."""
    require_file(path, "a table")
    choice = parse_choice(columns) if columns else {}
    try:
        with path.open("rb") as raw, TextIOWrapper(raw, encoding="utf-8-sig") as file:
            if raw.peek().startswith(MAGIC):
                yield ParquetTable(path, raw, expected, choice)
            else:
                yield Table(path, find_header(path, file, expected, choice), file)
    except UnicodeError as error:
        raise BeamtrackError(
            f"{path}: is not a table in UTF-8 text; save it as CSV UTF-8"
        ) from error
