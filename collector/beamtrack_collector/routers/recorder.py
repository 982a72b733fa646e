"""The collector's recording, in which sweeps, frame counts and cursors are stored together."""

import fcntl
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_writable
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import Event
from beamtrack_collector.routers import ring
from beamtrack_collector.routers.site import Site

RESERVE_BYTES = 1 << 20
"""Left free beyond the size of the log, so that a full disk still lets the file close whole."""
MAX_UNLISTED = 256


class Recorder:
    """Commits sweeps, counts and cursors in one transaction.

    So a run that continues after a kill neither repeats a sweep nor skips one uncounted.
    """

    def __init__(self, recording: RecordingWriter, site: Site) -> None:
        self._recording, self._stations = recording, site.stations
        stored = recording.metadata
        self.cursors = {name: ring.Cursor(*row) for name, row in stored["cursors"].items()}
        self._frames = {name: Counter(row) for name, row in stored.get("frames", {}).items()}
        self.unlisted: Counter[str] = Counter(stored.get("unlisted", {}))
        """Sweeps by address, of the stations that the site file leaves out."""
        self._sweeps: list[ring.NamedSweep] = []
        self._events: list[Event] = []

    def add_event(self, event: Event) -> None:
        self._events.append(event)

    def add_step(self, router: str, step: ring.Step) -> tuple[list[ring.NamedSweep], list[Event]]:
        """Account for each frame of a step. Returns its sweeps to record, and its events."""
        self.cursors[router] = step.cursor
        if not (step.sweeps or step.events or step.unusable):
            return [], []
        frames = self._frames.setdefault(router, Counter())
        frames["unusable"] += step.unusable
        frames["lost"] += sum(event.detail.get("frames", 0) for event in step.events)
        named, events = [], [replace(event, router=router) for event in step.events]
        for sweep in step.sweeps:
            station = self._stations.get(sweep.source) if self._stations else sweep.source
            frames["recorded" if station else "unlisted"] += len(sweep.snr)
            if station:
                named.append((sweep, router, station))
            elif sweep.source in self.unlisted:
                self.unlisted[sweep.source] += 1
            elif len(self.unlisted) < MAX_UNLISTED:
                self.unlisted[sweep.source] = 1
                cause = f"{sweep.source} is heard but not recorded; add it to [stations]"
                events.append(Event(sweep.arrival, "unlisted", router, {"cause": cause}))
        self._sweeps += named
        self._events += events
        return named, events

    def commit(self) -> None:
        recording = self._recording
        with recording.transaction():
            recording.add_sweeps(ring.as_columns(self._sweeps))
            for event in self._events:
                recording.add_event(event)
            recording.set_metadata("cursors", self.cursors)
            recording.set_metadata("frames", self._frames)
            recording.set_metadata("unlisted", self.unlisted)
        self._sweeps, self._events = [], []

    def require_space(self) -> None:
        path = self._recording.path
        log = Path(f"{path.resolve()}-wal")
        if shutil.disk_usage(log.parent).free < RESERVE_BYTES + log.stat().st_size:
            raise BeamtrackError(
                f"{path}: the disk is full; what was recorded is kept, "
                "so free some space and run the same command to continue"
            )


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Refuse a second collector. The system lifts the lock of one that was killed."""
    require_writable(path, overwrite=True)
    lock = Path(f"{path.resolve()}-lock")
    refusal = f"{path}: another collector is writing it; stop that one, or choose another name"
    with lock.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise BeamtrackError(refusal) from error
        if not os.fstat(file.fileno()).st_nlink:  # Its last holder has just removed it.
            raise BeamtrackError(refusal)
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def open_recorder(path: Path, site: Site, now: float, *, overwrite: bool) -> Iterator[Recorder]:
    """Start a recording, or continue one of this site. A new one that stays empty is removed."""
    identity = {"map": site.map, "origin": site.origin}
    if new := overwrite or not path.exists():
        with RecordingWriter.building(path, overwrite=overwrite) as recording:
            for key, value in identity.items():
                recording.set_metadata(key, value)
            recording.set_metadata("cursors", {})
    else:
        with Recording(path) as recording:
            _require_continuable(recording, identity, now)
    empty = False
    try:
        with RecordingWriter(path) as recording, TemporaryFile(dir=path.parent) as reserve:
            try:
                recorder = Recorder(recording, site)
                recorder.require_space()
                # Freed just before the recording closes, so that its log can be folded in even
                # if another program has filled the disk at once.
                os.posix_fallocate(reserve.fileno(), 0, RESERVE_BYTES)
                yield recorder
            finally:
                empty = new and recording.span is None
    finally:
        if empty:
            path.unlink()


def _require_continuable(recording: Recording, identity: dict[str, str], now: float) -> None:
    stored, remedy = recording.metadata, "choose another name or pass --overwrite"
    if "cursors" not in stored:
        raise BeamtrackError(f"{recording.path}: already exists, and not from collect; {remedy}")
    for key, value in identity.items():
        if stored.get(key) != value:
            raise BeamtrackError(
                f"{recording.path}: has the {key} {stored.get(key)!r}, not {value!r}; {remedy}"
            )
    last = max((ring.Cursor(*row).requested for row in stored["cursors"].values()), default=now)
    if last > now:
        raise BeamtrackError(
            f"{recording.path}: ends {last - now:.1f} s ahead of this machine's clock; "
            "wait, set the clock, or choose another name"
        )
