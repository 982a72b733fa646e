from math import inf
from pathlib import Path
from typing import Annotated

import typer


def replay(
    recording: Annotated[Path, typer.Argument(metavar="RUN.beam", show_default=False)],
    speed: Annotated[float, typer.Option(help="Times real time; inf is as fast as it goes.")] = 1,
    start: Annotated[float, typer.Option(help="Seconds from the first sweep, or Unix time.")] = 0,
    end: Annotated[float, typer.Option(help="Like --start.", show_default=False)] = inf,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end.")] = False,
    station: Annotated[str | None, typer.Option(help="Only this one.")] = None,
    odometry: Annotated[bool, typer.Option(help="Carry the wheel odometry.")] = True,
    poses: Annotated[bool, typer.Option(help="Carry the true poses, for the dashboard.")] = True,
    stream: Annotated[str, typer.Option(help="Where to publish.")] = "tcp://127.0.0.1:5556",
    keys: Annotated[Path | None, typer.Option(help="Folder made by `beamtrack keys`.")] = None,
) -> None:
    """Publish a recording to a service, as the collector did."""
    from beamtrack.terminal import print_notes, progress_bar
    from beamtrack_collector.recording import Recording
    from beamtrack_collector.stream import Publisher
    from beamtrack_collector.stream.replay import Replay

    def on_wait() -> None:
        print_notes(["Waiting for a service that has stopped reading"])

    with Recording(recording) as opened:
        stretch = Replay.of(
            opened,
            speed=speed,
            start=start,
            end=end,
            station=station,
            odometry=odometry,
            poses=poses,
        )
        with Publisher(stream, "replay", keys, on_wait=on_wait) as publisher:
            print_notes([f"Waiting for `beamtrack serve MODEL --stream {publisher.address}`"])
            while not publisher.wait_for_subscriber(0.2):
                pass
            pace = f"{speed:g}x" if speed < inf else "full speed"
            print_notes([f"Replaying {stretch.end - stretch.start:.1f} s at {pace}"])
            with progress_bar("Replaying") as progress:
                stretch.play(publisher, progress)
                while loop:
                    stretch.play(publisher, progress)
