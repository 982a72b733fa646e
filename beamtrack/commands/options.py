"""Options that several commands share."""

from typing import Annotated

from typer import Option

ReplaceAny = Annotated[
    bool, Option("--overwrite", help="Replace the file even if this command did not write it.")
]
