"""Rings to read, and collectors to watch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from beamtrack_collector.lab.ring import Frame
from beamtrack_collector.records import Event
from beamtrack_collector.routers.collector import collect
from beamtrack_collector.routers.dumps import split_dump
from beamtrack_collector.routers.ring import Read
from beamtrack_collector.routers.site import load_site
from tests.ssh_servers import wait_until

A, B = "02:00:00:00:00:0a", "02:00:00:00:00:0b"
CODEBOOK = [*range(31), *range(59, 64)]
T0 = 1_750_000_000.0
ANY_PORT = "tcp://127.0.0.1:*"


def sweep(number, address=A, direction=1, sectors=CODEBOOK):
    """The frames of a sweep whose SNRs, in quarters of a dB, tell it from its neighbours."""
    return [
        Frame(
            T0,
            address,
            sector,
            len(sectors) - 1 - place,
            direction,
            (number * 7 + place) % 199 / 4 - 10,
        )
        for place, sector in enumerate(sectors)
    ]


def snr(frames):
    return {frame.sector: frame.snr for frame in frames}


def fill(ring, *sweeps):
    for frames in sweeps:
        for frame in frames:
            ring.append(frame)
    return ring


def read(ring, seconds=0.0, boot="first"):
    return Read(split_dump(0, ring.dump()), T0 + seconds, T0 + seconds + 0.01, boot)


def site_of(folder, port, lines=""):
    path = folder / "site.toml"
    path.write_text(f'map = "m"\n[routers.ap1]\naddress = "127.0.0.1"\nport = {port}\n{lines}')
    return load_site(path)


class Watcher:
    def __init__(self):
        self.events, self.status, self.run = [], None, None

    def __call__(self, news):
        if isinstance(news, Event):
            self.events.append(news)
        else:
            self.status = news

    def until(self, condition):
        def met():
            if self.run.done():
                self.run.result()
            return self.status and condition()

        return wait_until(met)

    def event(self, kind, count=1):
        found = self.until(lambda: [e for e in self.events if e.kind == kind][count - 1 :])
        return found[0]

    def more_sweeps(self, count=1):
        goal = self.until(lambda: self.status).sweeps + count
        self.until(lambda: self.status.sweeps >= goal)


@contextmanager
def collecting(site, output, stream=ANY_PORT, **options):
    watcher, stop = Watcher(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        watcher.run = pool.submit(
            collect, site, output, stream=stream, stop=stop, watcher=watcher, **options
        )
        try:
            yield watcher
        finally:
            stop.set()
    watcher.run.result()
