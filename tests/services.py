"""Services and publishers on loopback, for tests."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache

import httpx
import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.simulation import simulate
from beamtrack_collector.stream import Publisher
from beamtrack_collector.stream.subscriber import Subscriber
from beamtrack_inference.service.server import Service, open_service

ANY_PORT = "tcp://127.0.0.1:*"
PATIENCE = 90


def wait_for(condition):
    """The condition's first true value. A service that is not up yet counts as false."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(BeamtrackError, LookupError, httpx.TransportError):
            if value := condition():
                return value
        time.sleep(0.01)
    raise TimeoutError(f"waited in vain for {condition.__code__}")


@cache
def _drive():
    return simulate(120, seed=5, start=0.0).sweeps


def sweeps_until(end, seconds=10, station="robot1"):
    """Simulated sweeps of the last `seconds`. The newest is dated, and arrives, at `end`."""
    sweeps = _drive()[_drive().time <= seconds]
    times = sweeps.time - sweeps.time[-1] + end
    names = np.full(len(sweeps), station, dtype=object)
    return replace(sweeps, time=times, arrival=times, station=names)


@contextmanager
def linked(origin="live", keys=None, **options):
    """A publisher and a subscriber that hears it."""
    with (
        Publisher(ANY_PORT, origin, keys, **options) as publisher,
        Subscriber([publisher.address], keys) as subscriber,
    ):
        assert publisher.wait_for_subscriber(PATIENCE)
        yield publisher, subscriber


def receive(subscriber, count):
    messages = []
    wait_for(lambda: messages.extend(subscriber.drain(0.05)) or len(messages) >= count)
    return messages


@dataclass
class Served:
    service: Service
    publisher: Publisher
    http: httpx.Client

    @property
    def url(self):
        return self.service.url

    def feed(self, sweeps):
        """Publish one station's sweeps, and wait until the service has a position from them."""
        self.publisher.publish(sweeps)
        locator, station = self.service.feed.locator, sweeps.station[0]
        wait_for(
            lambda: (
                locator.position(station)
                and locator.histories[station].fixes[-1].newest >= sweeps.time[-1]
            )
        )


@contextmanager
def running(model, streams, *, allow_simulated=True, **options):
    """A service in a thread of this process."""
    with open_service(model, streams, allow_simulated=allow_simulated, **options) as service:
        thread = threading.Thread(target=service.run)
        thread.start()
        try:
            wait_for(lambda: service.server.started)
            yield service
        finally:
            service.server.should_exit = True
            thread.join()


@contextmanager
def serving(model, publishes="live", *, lossless=False, keys=None, **options):
    """A service, a publisher that feeds it, and an HTTP client of it."""
    on_wait = (lambda: None) if lossless else None
    with (
        Publisher(ANY_PORT, publishes, keys, on_wait=on_wait) as publisher,
        running(model, [publisher.address], keys=keys, **options) as service,
        httpx.Client(base_url=service.url, timeout=PATIENCE, trust_env=False) as http,
    ):
        assert publisher.wait_for_subscriber(PATIENCE)
        yield Served(service, publisher, http)


@contextmanager
def process(*args, python=(), **options):
    """A `beamtrack` command that is killed, without warning, when the block ends."""
    command = [sys.executable, *python, "-m", "beamtrack", *map(str, args)]
    with subprocess.Popen(command, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def url_of(serve):
    """Of a `serve` process whose standard error is a pipe."""
    return next(line for line in serve.stderr if line.startswith("Serving")).split()[-1]
