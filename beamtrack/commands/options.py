"""Options that several commands share."""

from typing import Annotated, Literal

from typer import Option

ReplaceAny = Annotated[
    bool, Option("--overwrite", help="Replace the file even if this command did not write it.")
]
UpAxis = Annotated[
    Literal["x", "y", "z", "-x", "-y", "-z"] | None,
    Option(
        "--up",
        case_sensitive=False,
        help="The poses' upward axis. By default z, and refused if the route says otherwise.",
    ),
]
PoseColumns = Annotated[
    str | None,
    Option(
        "--columns",
        metavar="NAME=COLUMN,...",
        help="The poses' columns, by name or by number from 1, as time=1,x=east,y=north.",
    ),
]
Start = Annotated[float, Option(help="Seconds from each recording's first sweep, or Unix time.")]
End = Annotated[float, Option(help="Like --start.", show_default=False)]
