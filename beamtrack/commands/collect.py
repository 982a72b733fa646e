import signal
import threading
from math import inf
from pathlib import Path
from typing import Annotated

import typer


def collect(
    site: Annotated[Path, typer.Argument(metavar="SITE.toml", show_default=False)],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="RUN.beam", help="Continued if collect made it earlier."
        ),
    ],
    seconds: Annotated[float, typer.Option(help="Stop after this long.", show_default=False)] = inf,
    stream: Annotated[str, typer.Option(help="Where to publish.")] = "tcp://127.0.0.1:5556",
    keys: Annotated[Path | None, typer.Option(help="Folder made by `beamtrack keys`.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Start RUN.beam anew.")] = False,
) -> None:
    """Record and publish sweeps, until Ctrl-C or SIGTERM."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup SIGHUP is ignored, and must stay so.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())

    from beamtrack_collector.routers import collector
    from beamtrack_collector.routers.display import Display, totals
    from beamtrack_collector.routers.site import load_site

    with Display() as display:
        status = collector.collect(
            load_site(site),
            output,
            stream=stream,
            keys=keys,
            seconds=seconds,
            overwrite=overwrite,
            stop=stop,
            watcher=display,
        )
    print(f"{output}: {totals(status)}")
