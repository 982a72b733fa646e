"""The collector's file, which others may lock, remove or fill the disk under."""

import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_replaceable, require_writable, whole_file
from beamtrack_collector.live_labels.labeller import Stretch
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.recording.database import log_of
from beamtrack_collector.records import Event, Sweeps
from beamtrack_collector.routers.site import Site

RESERVE_BYTES = 1 << 20
"""Left free beyond the size of the log, so that a full disk still lets the file close whole."""
LAST_WAIT_SECONDS = 5.0
"""For another program's write lock, at the end of a run. Docker kills after ten."""


class _Writer(RecordingWriter):
    def wait_for_locks(self, seconds: float) -> None:
        self._query(f"PRAGMA busy_timeout = {round(1000 * seconds)}")

    def copy_to(self, path: Path) -> None:
        """Reads through the open file, so it works after a removal and under a write lock."""
        with self._errors(), closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)


class Store:
    """Keeps in memory what it cannot write yet, so that the run and its stream never wait.

    A new recording appears, and replaces an old one, only with its first sweep.
    """

    def __init__(self, path: Path, site: Site, stack: ExitStack, *, overwrite: bool) -> None:
        self._path, self._stack, self._overwrite = path, stack, overwrite
        self._folder = path.resolve().parent
        self._files = [path, log_of(path)]
        self._identity = {"map": site.map, "origin": site.origin}
        self._recording: _Writer | None = None
        self._sweeps: list[Sweeps] = []
        self._events: list[Event] = []
        self._labels: dict[tuple[str, str, float], Stretch] = {}
        self.unstored: dict[str, str] = {}
        """Why a station's labels were left out."""
        self.metadata: dict[str, Any] = {}
        """As an earlier run left it."""
        self._changes: dict[str, Any] = {}
        if overwrite or not path.exists():
            require_replaceable(path, "recording")
        else:
            with Recording(path) as recording:
                _require_continuable(recording, self._identity)
            self._open()
        self.require_space()

    def add(self, sweeps: Sweeps, events: list[Event], metadata: dict[str, Any]) -> None:
        self._sweeps += [sweeps] if len(sweeps) else []
        self._events += events
        self._changes = metadata

    def add_labels(self, stretches: list[Stretch]) -> None:
        """A stretch takes the place of a waiting one that begins with it."""
        self._labels |= {(each.station, each.kind, each.span[0]): each for each in stretches}

    def commit(self) -> bool:
        """Write all that was added in one transaction. False if another program holds the lock."""
        if self._recording is None:
            if self._sweeps:
                self._create()
            return True
        if not self._opened_inodes <= self._inodes():
            raise self._rescue(self._recording, "it was removed or replaced during the run")
        try:
            self._write(self._recording)
        except BeamtrackError as error:
            if not getattr(error.__cause__, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise
            return False
        return True

    def finish(self) -> None:
        if self._recording and (self._sweeps or self._events or self._labels):
            self._recording.wait_for_locks(LAST_WAIT_SECONDS)
            if not self.commit():
                raise self._rescue(self._recording, "another program keeps it locked")

    def require_space(self) -> None:
        needed = RESERVE_BYTES
        with suppress(FileNotFoundError):  # The next commit deals with a removal.
            needed += self._files[-1].stat().st_size if self._recording else 0
            if shutil.disk_usage(self._folder).free < needed:
                raise BeamtrackError(
                    f"{self._path}: the disk is full; what was recorded is kept, "
                    "so free some space and run the same command to continue"
                )

    def _create(self) -> None:
        with RecordingWriter.building(self._path, overwrite=self._overwrite) as recording:
            for key, value in self._identity.items():
                recording.set_metadata(key, value)
            self._write(recording)
        self._open()

    def _open(self) -> None:
        recording = self._stack.enter_context(_Writer(self._path))
        self.metadata = recording.metadata
        recording.wait_for_locks(0)
        self._recording, self._opened_inodes = recording, self._inodes()
        self.require_space()
        # Freed just before the recording closes, so that its log can be folded in even if another
        # program has filled the disk at once.
        reserve = self._stack.enter_context(TemporaryFile(dir=self._folder))  # noqa: SIM115
        os.posix_fallocate(reserve.fileno(), 0, RESERVE_BYTES)

    def _inodes(self) -> set[int]:
        return {file.stat().st_ino for file in self._files if file.exists()}

    def _write(self, recording: RecordingWriter) -> None:
        with recording.transaction():
            recording.add_sweeps(Sweeps.concatenate(self._sweeps))
            for event in self._events:
                recording.add_event(event)
            for key, value in self._changes.items():
                recording.set_metadata(key, value)
            for stretch in self._labels.values():
                self._write_labels(recording, stretch)
        self._sweeps, self._events, self._labels = [], [], {}

    def _write_labels(self, recording: RecordingWriter, stretch: Stretch) -> None:
        station, kind, span, poses = stretch
        if (stored := recording.frame_of(kind, station)) in (None, poses.frame):
            recording.replace_poses(station, poses, kind, span)
        else:
            self.unstored[station] = (
                f"the robot's frame is {poses.frame!r}, and the recording has {kind} in {stored!r}"
            )

    def _rescue(self, recording: _Writer, cause: str) -> BeamtrackError:
        """Save everything under another name, and give the error that ends the run."""
        self._recording = None
        folder = self._folder if self._folder.is_dir() else Path(gettempdir())
        rescued = folder / f"{self._path.stem}-rescued-{time.strftime('%Y%m%d-%H%M%S')}.beam"
        with whole_file(rescued, overwrite=False) as scratch:
            recording.copy_to(scratch)
            with RecordingWriter(scratch) as copy:
                self._write(copy)
        return BeamtrackError(f"{self._path}: {cause}; the whole recording is saved as {rescued}")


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
def open_store(path: Path, site: Site, *, overwrite: bool) -> Iterator[Store]:
    """Start a recording, or continue one of this site."""
    with ExitStack() as stack:
        store = Store(path, site, stack, overwrite=overwrite)
        try:
            yield store
        finally:
            store.finish()


def _require_continuable(recording: Recording, identity: dict[str, str]) -> None:
    stored, remedy = recording.metadata, "choose another name or pass --overwrite"
    if "cursors" not in stored:
        raise BeamtrackError(f"{recording.path}: already exists, and not from collect; {remedy}")
    for key, value in identity.items():
        if stored.get(key) != value:
            raise BeamtrackError(
                f"{recording.path}: has the {key} {stored.get(key)!r}, not {value!r}; {remedy}"
            )
