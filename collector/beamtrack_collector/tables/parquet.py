"""Reads a Parquet file in the same blocks as a CSV table."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.tables.blocks import Block
from beamtrack_collector.tables.header import Header, header_of
from beamtrack_collector.tables.names import Column

MAGIC = b"PAR1"
CELLS_AT_ONCE = 1 << 21
FOOTER_KEY = "beamtrack"
"""In the file's metadata: JSON with the map and the origin."""


class ParquetTable:
    def __init__(
        self, path: Path, file: BinaryIO, expected: str, choice: dict[Column, str]
    ) -> None:
        self.path = path
        with self._errors():
            self._file = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
            schema = self._file.schema_arrow
            self._written = schema.names
            footer = json.loads((schema.metadata or {}).get(FOOTER_KEY.encode(), "{}"))
            self._constants = {k: str(v) for k, v in footer.items() if v and k not in schema.names}
        self.header: Header = header_of(path, [*schema.names, *self._constants], expected, choice)

    def blocks(self, numbers: Sequence[str], labels: Sequence[str] = ()) -> Iterator[Block]:
        """The rows, with those of the named columns that the table has."""
        written = dict(zip(self.header.names, [*self._written, *self._constants], strict=True))
        wanted = {name: written[name] for name in (*numbers, *labels) if name in written}
        columns = [each for each in wanted.values() if each not in self._constants]
        rows = 0
        with self._errors():
            size = CELLS_AT_ONCE // len(wanted)
            for batch in self._file.iter_batches(size, columns=columns, use_threads=False):
                batch.validate(full=True)
                cells = {}
                for name, source in wanted.items():
                    constant = self._constants.get(source)
                    column = pa.repeat(constant, len(batch)) if constant else batch[source]
                    cells[name] = _as_text(column) if name in labels else _as_numbers(column)
                share = (rows + len(batch)) / max(self._file.metadata.num_rows, 1)
                yield Block(self.path, self.header, pa.table(cells), None, rows + 1, share)
                rows += len(batch)
        if not rows:
            raise BeamtrackError(f"{self.path}: has no rows")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, LookupError, AttributeError) as error:
            detail = ascii(str(error).partition("\n")[0][:120])
            raise BeamtrackError(
                f"{self.path}: is cut off, damaged or has a column of the wrong type ({detail})"
            ) from error


def _as_text(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()).fill_null("")


def _as_numbers(column: pa.Array) -> pa.Array:
    """Dates and text go the way of a CSV table's cells."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.float64(), safe=False)
    return column.cast(pa.string())
