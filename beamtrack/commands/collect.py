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
        bool,
        typer.Option("--labels", help="Store the ROS node's poses, and serve a page of coverage."),
    ] = False,
    host: Annotated[
        str | None,
        typer.Option(help="For --labels. Any but loopback needs --keys.", show_default=HOST),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="For --labels.", show_default=str(PORT))
    ] = None,
    map_file: Annotated[
        Path | None, typer.Option("--map", help="A ROS map's YAML file, for that page.")
    ] = None,
) -> None:
    """Record and publish sweeps, until Ctrl-C or SIGTERM."""
    if not labels and (host, port, map_file) != (None, None, None):
        raise BeamtrackError("--host, --port and --map are for --labels; pass that too")
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup SIGHUP is ignored, and must stay so.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())

    from beamtrack_collector.records import Event
    from beamtrack_collector.routers import collector
    from beamtrack_collector.routers.display import Display, totals
    from beamtrack_collector.routers.health import Status
    from beamtrack_collector.routers.site import load_site

    loaded, inbox = load_site(site), None
    with ExitStack() as stack:
        watchers: list[collector.Watcher] = []
        if labels:
            from beamtrack.drive.page import CoveragePage
            from beamtrack.drive.server import serving
            from beamtrack.terminal import print_notes
            from beamtrack_collector.live_labels.inbox import Inbox
            from beamtrack_inference.service.floor import read_floor

            inbox, address = Inbox(loaded.origin), (host or HOST, PORT if port is None else port)
            floor = read_floor(map_file) if map_file else None
            page = CoveragePage(output, loaded.map, inbox, floor)
            url = stack.enter_context(serving(inbox, *address, keys, page.routes()))
            print_notes([f"Taking poses, and showing the coverage, at {url}"])
            watchers.append(page.watch)
        watchers.append(stack.enter_context(Display()))

        def watch(update: Event | Status) -> None:
            for watcher in watchers:
                watcher(update)

        status = collector.collect(
            loaded,
            output,
            stream=stream,
            keys=keys,
            seconds=seconds,
            overwrite=overwrite,
            stop=stop,
            watcher=watch,
            labels=inbox,
        )
    print(f"{output}: {totals(status)}")
