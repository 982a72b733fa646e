import os
from pathlib import Path
from typing import Annotated, Literal

import typer


def serve(
    model: Annotated[Path, typer.Argument(help="Swapped in again whenever the file changes.")],
    host: Annotated[str, typer.Option(help="Any but loopback needs --keys.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    stream: Annotated[
        list[str], typer.Option(help="Where a collector or replay publishes. Repeat for several.")
    ] = ["tcp://127.0.0.1:5556"],  # noqa: B006 - typer copies it
    origin: Annotated[
        Literal["live", "replay", "simulated"] | None,
        typer.Option(help="Take only this. By default, that of the first window."),
    ] = None,
    map_file: Annotated[
        Path | None, typer.Option("--map", help="A ROS map's YAML file, for the dashboard.")
    ] = None,
    keys: Annotated[Path | None, typer.Option(help="Folder made by `beamtrack keys`.")] = None,
    allow_simulated: Annotated[
        bool,
        typer.Option(
            "--allow-simulated", help="Let a model of the virtual lab take a live stream."
        ),
    ] = False,
) -> None:
    """Answer position requests over HTTP, and show the dashboard."""
    # More BLAS threads only waste time on matrices this small. Set it before numpy is imported.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from beamtrack_inference.service.server import open_service, run_alone

    with open_service(
        model,
        stream,
        host=host,
        port=port,
        origin=origin,
        keys=keys,
        map_file=map_file,
        allow_simulated=allow_simulated,
    ) as service:
        run_alone(service)
