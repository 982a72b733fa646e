from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beamtrack.commands.options import ReplaceAny

TRACK_MARK = rb"\Atime,station,x,y,status,"


def predict(
    model: Annotated[Path, Argument(help="A trained model.")],
    recording: Annotated[Path, Argument(metavar="RUN.beam", help="It needs no poses.")],
    output: Annotated[Path, Option("--output", "-o", help="The track.csv to write.")],
    smooth: Annotated[bool, Option("--smooth", help="Use later sweeps too.")] = False,
    station: Annotated[str | None, Option(help="Only this station.")] = None,
    odometry: Annotated[bool, Option(help="Use odometry, if recording and model have it.")] = True,
    overwrite: ReplaceAny = False,
) -> None:
    """Write a track at 10 Hz, as the service would have answered."""
    from beamtrack.terminal import print_notes, progress_bar
    from beamtrack_collector.files import require_own_output
    from beamtrack_collector.recording import Recording
    from beamtrack_collector.tables.writing import write_table
    from beamtrack_inference.core.model import load_model
    from beamtrack_inference.running.prediction import Run

    require_own_output(output, TRACK_MARK, overwrite=overwrite)
    trained = load_model(model)
    with Recording(recording) as opened, progress_bar("predicting") as progress:
        run = Run(trained, opened, station, odometry, progress)
        write_table(output, run.columns(smooth=smooth), overwrite=True)
    print_notes(run.notes)
    print(f"Wrote {output}: a {'smooth' if smooth else 'live'} track of {', '.join(run.stations)}")
