import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from beamtrack.commands.options import ReplaceAny
from beamtrack_api.errors import BeamtrackError

Description = tuple[dict[str, Any], list[list[list[str]]]]
"""The figures for JSON, and the same as tables."""


def info(
    files: Annotated[
        list[Path], Argument(metavar="RUN.beam...|MODEL", help="Recordings, or a model.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE.png", help="Draw the route, the coverage and the SNRs over time."),
    ] = None,
    map_file: Annotated[
        Path | None, Option("--map", help="A ROS map's YAML file, to draw under the plot.")
    ] = None,
    station: Annotated[str | None, Option(help="Only this station.")] = None,
    overwrite: ReplaceAny = False,
) -> None:
    """Show what recordings or a model hold."""
    from beamtrack.terminal import print_table
    from beamtrack_collector.files import require_file, stored_kind

    if map_file and not plot:
        raise BeamtrackError("--map is for --plot; pass that too")
    kinds = {}
    for file in {file.resolve(): file for file in files}.values():
        require_file(file, "a recording or a model")
        kinds[file] = stored_kind(file)
        if kinds[file] not in ("recording", "model"):
            raise BeamtrackError(f"{file}: is not a beamtrack recording or model")
        if kinds[file] == "model" and (plot or station):
            raise BeamtrackError(f"{file}: is a model; --plot and --station are for recordings")
    if plot:
        _plot(list(kinds), plot, map_file, station, overwrite=overwrite)
    summaries, shown = [], []
    for file, kind in kinds.items():
        summary, tables = _recording(file, station) if kind == "recording" else _model(file)
        summaries.append({"file": str(file)} | summary)
        shown += [[[f"{file}:"]], *tables] if len(files) > 1 else tables
    if as_json:
        print(json.dumps(summaries if len(files) > 1 else summary, indent=2))
        return
    for number, rows in enumerate(shown):
        print(end="\n" if number else "")
        print_table(rows)


def _model(file: Path) -> Description:
    from beamtrack_collector.overview.text import describe_sectors
    from beamtrack_inference.core.model import describe_model
    from beamtrack_inference.scoring.overview import model_tables

    summary = describe_model(file)
    return summary, model_tables(summary, describe_sectors(summary["sectors"]))


def _recording(file: Path, station: str | None) -> Description:
    from beamtrack.terminal import progress_bar
    from beamtrack_collector.overview.summary import summarise
    from beamtrack_collector.overview.text import tables
    from beamtrack_collector.recording import Recording

    with Recording(file) as recording, progress_bar("reading") as progress:
        summary = summarise(recording, station, progress)
    return summary, tables(summary)


def _plot(
    files: list[Path], picture: Path, map_file: Path | None, station: str | None, *, overwrite: bool
) -> None:
    from beamtrack.terminal import print_notes, progress_bar
    from beamtrack_collector.overview.plot import plot
    from beamtrack_collector.recording import Recording
    from beamtrack_inference.service.floor import read_floor

    floor = read_floor(map_file) if map_file else None
    with ExitStack() as stack, progress_bar("drawing") as progress:
        recordings = [stack.enter_context(Recording(file)) for file in files]
        plot(recordings, picture, station, progress, floor=floor, overwrite=overwrite)
    print_notes([f"Wrote {picture}"])
