"""Columns to CSV, a batch at a time."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from beamtrack_collector.files import whole_file

Columns = Mapping[str, NDArray[Any]]

FORMULA_START = r"[-=+@'\s]"
"""Text that starts so gets an apostrophe before it, or a spreadsheet might run it."""


def arrow_columns(batch: Columns) -> dict[str, pa.Array]:
    """With null for NaN."""
    return {name: pa.array(values, from_pandas=True) for name, values in batch.items()}


def write_table(path: Path, batches: Iterable[Columns], *, overwrite: bool) -> None:
    """Write batches that share their column names. NaN is empty; numbers read back exactly."""
    with whole_file(path, overwrite=overwrite) as scratch, scratch.open("wb") as file:
        for number, batch in enumerate(batches):
            if number == 0:
                file.write(f"{','.join(batch)}\n".encode())
            columns, quoting = {}, "none"
            for name, column in arrow_columns(batch).items():
                if pa.types.is_string(column.type):
                    column = column.dictionary_encode()
                    texts = pc.replace_substring_regex(
                        column.dictionary, f"^({FORMULA_START})", r"'\1"
                    )
                    if pc.any(pc.match_substring_regex(texts, '[,;"\t\r\n]')).as_py():
                        quoting = "needed"
                    column = texts.take(column.indices)
                columns[name] = column
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
            pyarrow.csv.write_csv(pa.table(columns), file, options)
