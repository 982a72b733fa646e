from math import inf
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from beamtrack.commands.imports import Output, Overwrite


def cut(
    recording: Annotated[Path, Argument(metavar="RUN.beam", help="It stays as it is.")],
    output: Output,
    start: Annotated[
        list[float] | None,
        Option(help="Seconds from the first sweep, or Unix time. Repeat for several stretches."),
    ] = None,
    end: Annotated[list[float] | None, Option(help="Like --start.")] = None,
    station: Annotated[list[str] | None, Option(help="Only this one. May be repeated.")] = None,
    router: Annotated[list[str] | None, Option(help="Only this one. May be repeated.")] = None,
    sender: Annotated[
        Literal["station", "router"] | None, Option(help="Only this end's sweeps.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a recording from a part of another."""
    from beamtrack.terminal import progress_bar
    from beamtrack_collector.curating import cutting

    starts, ends = start or [0.0], end or [inf]
    if len(starts) != len(ends):
        raise BadParameter("give one for each --start; `inf` is the last", param_hint="--end")
    part = cutting.Part(list(zip(starts, ends, strict=True)), station or (), router or (), sender)
    with progress_bar("cutting") as progress:
        report = cutting.cut(recording, output, part, overwrite=overwrite, progress=progress)
    print(report)


def merge(
    recordings: Annotated[list[Path], Argument(metavar="RUN.beam...", help="Of one map.")],
    output: Output,
    map_name: Annotated[
        str | None, Option("--map", metavar="NAME", help="The map of those that name none.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Make one recording from several."""
    from beamtrack.terminal import progress_bar
    from beamtrack_collector.curating import merging

    with progress_bar("merging") as progress:
        report = merging.merge(
            recordings, output, map_name=map_name, overwrite=overwrite, progress=progress
        )
    print(report)
