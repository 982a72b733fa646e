"""Swap in the model file whenever it changes. A bad one leaves the old model serving."""

import logging
import threading
from collections import Counter
from pathlib import Path

import numpy as np
from numba.core.event import Event, Listener, install_listener

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Poses
from beamtrack_inference.core.model import Model, load_model
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.running.fixes import Job, Memory, solve
from beamtrack_inference.service.feed import Feed

log = logging.getLogger("beamtrack")

CHECK_SECONDS = 0.5
WARM_UP_SWEEPS = 6
SHOWN_REFUSALS = 4
COMPILING = (
    "Compiling the tracker, which takes up to a minute. Later starts reuse the result if "
    "NUMBA_CACHE_DIR, or else the package's folder, is writable"
)


class _SayWhenCompiling(Listener):
    """numba tells it only of code that it did not find in its cache."""

    said = False

    def on_start(self, event: Event) -> None:
        if not self.said:
            self.said = True
            log.warning(COMPILING)

    def on_end(self, event: Event) -> None:
        pass


def load_and_try(path: Path) -> Model:
    """Load a model and run it once, which also spares the first real window the warm-up."""
    with install_listener("numba:compile", _SayWhenCompiling()):
        model = load_model(path)
        _try(model, path)
    return model


def _try(model: Model, path: Path) -> None:
    # A few sweeps with odometry and a few without reach all of the compiled code.
    times, sectors = np.arange(WARM_UP_SWEEPS) / 2, len(model.inputs.sectors)
    snr = np.zeros((len(times), sectors), dtype=np.float32)
    sweeps = Observations(times, times, np.zeros(len(times), dtype=np.int64), snr)
    standing = Poses(times[:-3], np.zeros((len(times) - 3, 2)), times[:-3] * 0, "odom")
    try:
        memory = Memory()
        fixes = solve(model, [Job.at(time, sweeps, standing, memory) for time in times.tolist()])
        works = all(fix.is_finite() for fix in fixes)
    except Exception as error:  # each runtime and its libraries fail in their own way
        raise BeamtrackError(f"{path}: the model cannot be run ({error!r})") from error
    if not works:
        raise BeamtrackError(f"{path}: the model gives no finite position; train it again")


def file_stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class ModelWatcher:
    """`stamp` is that of the file before the feed's model was read from it."""

    def __init__(self, path: Path, stamp: object, feed: Feed) -> None:
        self.counts: Counter[str] = Counter(swapped=0, refused=0)
        self._path, self._feed = path, feed
        self._loaded = self._seen = stamp
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="model-watcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stop.wait(CHECK_SECONDS):
            before, self._seen = self._seen, file_stamp(self._path)
            # A file that is still being copied has changed since the last look.
            if self._seen == before != self._loaded:
                self._loaded = self._seen
                self._swap()

    def _swap(self) -> None:
        old = self._feed.locator.model
        try:
            new = load_and_try(self._path)
            maps = {old.card.map, new.card.map} - {None}
            if new.card.frame != old.card.frame or len(maps) > 1:
                raise BeamtrackError(
                    f"{self._path}: is for another map or frame, so every position would jump; "
                    "restart the service to use it"
                )
            if new.id != old.id:
                self._feed.swap(new)
                self.counts["swapped"] += 1
        except (BeamtrackError, OSError) as error:
            self.counts["refused"] += 1
            # A topic is logged once a minute, so the refusals take several topics in turn.
            topic = f"model {self.counts['refused'] % SHOWN_REFUSALS}"
            self._feed.notice(topic, f"Still serving {old.id}: {error}")
