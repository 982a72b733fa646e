"""Put the service together and run it."""

import gc
import logging
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from beamtrack_api.answers import Origin
from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.stream.keys import REMEDY, is_loopback, read_token
from beamtrack_collector.stream.subscriber import Subscriber
from beamtrack_inference.service.app import create_app
from beamtrack_inference.service.feed import Feed
from beamtrack_inference.service.floor import read_floor
from beamtrack_inference.service.swap import ModelWatcher, file_stamp, load_and_try
from beamtrack_inference.service.web import listen, url_of

log = logging.getLogger("beamtrack")

SWITCH_SECONDS = 3e-5
"""How long a thread may keep the GIL. The model's thread gives it up at many numpy calls. At
Python's 5 ms, a flood of requests would then starve that thread, and get old positions."""


@dataclass(frozen=True)
class Service:
    """Bound to its port and ready to run."""

    url: str
    feed: Feed
    server: uvicorn.Server
    listener: socket.socket

    def run(self) -> None:
        self.server.run([self.listener])


@contextmanager
def open_service(
    model: Path,
    streams: Sequence[str],
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    origin: Origin | None = None,
    keys: Path | None = None,
    map_file: Path | None = None,
    allow_simulated: bool = False,
) -> Iterator[Service]:
    if keys is None and not is_loopback(host):
        raise BeamtrackError(f"--host {host}: positions beyond loopback need a token; {REMEDY}")
    token = read_token(keys) if keys else None
    floor = read_floor(map_file) if map_file else None
    stamp, loaded = file_stamp(model), load_and_try(model)
    with ExitStack() as stack:
        subscriber = stack.enter_context(Subscriber(streams, keys))
        feed = Feed(loaded, subscriber, origin, allow_simulated=allow_simulated)
        listener = stack.enter_context(listen(host.strip("[]"), port))
        watcher = ModelWatcher(model, stamp, feed)
        watcher.start()
        stack.callback(watcher.stop)
        config = uvicorn.Config(
            create_app(feed, token=token, floor=floor, swaps=watcher.counts),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            lifespan="on",
            ws_max_size=4096,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=2,
        )
        yield Service(url_of(host, listener), feed, uvicorn.Server(config), listener)


def run_alone(service: Service) -> None:
    """Run until a signal comes, in a process that does nothing else."""
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    log.info("Serving %s at %s", service.feed.locator.model.id, service.url)
    log.info("Waiting for sweeps from %s", ", ".join(service.feed.subscriber.states))
    sys.setswitchinterval(SWITCH_SECONDS)
    # A full collection would walk every imported module while positions wait.
    gc.freeze()
    service.run()
