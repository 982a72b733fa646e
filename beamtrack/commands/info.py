import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from beamtrack.commands.options import ReplaceAny
from beamtrack_api.errors import BeamtrackError


def info(
    file: Annotated[Path, Argument(metavar="RUN.beam|MODEL", help="A recording or a model.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE.png", help="Draw the route, the coverage and the SNRs over time."),
    ] = None,
    station: Annotated[str | None, Option(help="Only this station.")] = None,
    overwrite: ReplaceAny = False,
) -> None:
    """Show what a recording or a model holds."""
    from beamtrack.terminal import print_table
    from beamtrack_collector.files import require_file, stored_kind
    from beamtrack_collector.overview.text import describe_sectors, tables

    require_file(file, "a recording or a model")
    kind = stored_kind(file)
    if kind not in ("recording", "model"):
        raise BeamtrackError(f"{file}: is not a beamtrack recording or model")
    if kind == "recording":
        summary = _recording_summary(file, plot, station, overwrite=overwrite)
        shown = tables(summary)
    else:
        from beamtrack_inference.core.model import describe_model
        from beamtrack_inference.scoring.overview import model_tables

        if plot or station:
            raise BeamtrackError(f"{file}: is a model; --plot and --station are for recordings")
        summary = describe_model(file)
        shown = model_tables(summary, describe_sectors(summary["sectors"]))
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    for number, rows in enumerate(shown):
        print(end="\n" if number else "")
        print_table(rows)


def _recording_summary(
    file: Path, picture: Path | None, station: str | None, *, overwrite: bool
) -> dict[str, Any]:
    from beamtrack.terminal import print_notes, progress_bar
    from beamtrack_collector.overview.summary import summarise
    from beamtrack_collector.recording import Recording

    with Recording(file) as recording, progress_bar("reading") as progress:
        if picture:
            from beamtrack_collector.overview.plot import plot

            plot(recording, picture, station, progress, overwrite=overwrite)
            print_notes([f"Wrote {picture}"])
        return summarise(recording, station, progress)
