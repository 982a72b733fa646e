"""Columns to CSV, a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from beamtrack_collector.files import whole_file

Columns = Mapping[str, NDArray[Any]]

ROWS_AT_ONCE = 100_000
FORMULA_START = r"[-=+@'\s]"
"""Text that starts so gets an apostrophe before it, or a spreadsheet might run it."""


def arrow_tables(batches: Iterable[Columns]) -> Iterator[pa.Table]:
    """With null for NaN, in pieces of bounded size."""
    for batch in batches:
        for first in range(0, max(1, *map(len, batch.values())), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            yield pa.table({name: pa.array(batch[name][rows], from_pandas=True) for name in batch})


def write_table(path: Path, batches: Iterable[Columns], *, overwrite: bool) -> None:
    """Write batches that share their column names. NaN is empty; numbers read back exactly."""
    with whole_file(path, overwrite=overwrite) as scratch, scratch.open("wb") as file:
        for number, table in enumerate(arrow_tables(batches)):
            if number == 0:
                file.write(f"{','.join(table.column_names)}\n".encode())
            columns, quoting = {}, "none"
            for name in table.column_names:
                column = table[name]
                if pa.types.is_string(column.type):
                    column = column.combine_chunks().dictionary_encode()
                    texts = pc.replace_substring_regex(
                        column.dictionary, f"^({FORMULA_START})", r"'\1"
                    )
                    if pc.any(pc.match_substring_regex(texts, '[,;"\t\r\n]')).as_py():
                        quoting = "needed"
                    column = texts.take(column.indices)
                columns[name] = column
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
            pyarrow.csv.write_csv(pa.table(columns), file, options)
