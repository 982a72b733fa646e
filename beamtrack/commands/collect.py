import signal
import threading
from contextlib import ExitStack
from math import inf
from pathlib import Path
from typing import Annotated

import typer

from beamtrack_api.errors import BeamtrackError

HOST, PORT = "127.0.0.1", 8001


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
    labels: Annotated[
        bool, typer.Option("--labels", help="Store the poses that the ROS node sends.")
    ] = False,
    host: Annotated[
        str | None,
        typer.Option(help="For --labels. Any but loopback needs --keys.", show_default=HOST),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="For --labels.", show_default=str(PORT))
    ] = None,
) -> None:
    """Record and publish sweeps, until Ctrl-C or SIGTERM."""
    if not labels and (host, port) != (None, None):
        raise BeamtrackError("--host and --port are for --labels; pass that too")
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup SIGHUP is ignored, and must stay so.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())

    from beamtrack_collector.routers import collector
    from beamtrack_collector.routers.display import Display, totals
    from beamtrack_collector.routers.site import load_site

    loaded, inbox = load_site(site), None
    with ExitStack() as stack:
        if labels:
            from beamtrack.drive.server import serving
            from beamtrack.terminal import print_notes
            from beamtrack_collector.live_labels.inbox import Inbox

            inbox, address = Inbox(loaded.origin), (host or HOST, PORT if port is None else port)
            url = stack.enter_context(serving(inbox, *address, keys))
            print_notes([f"Taking poses at {url}"])
        status = collector.collect(
            loaded,
            output,
            stream=stream,
            keys=keys,
            seconds=seconds,
            overwrite=overwrite,
            stop=stop,
            watcher=stack.enter_context(Display()),
            labels=inbox,
        )
    print(f"{output}: {totals(status)}")
