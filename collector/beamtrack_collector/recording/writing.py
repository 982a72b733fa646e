"""Makes recordings and adds to them."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_replaceable, whole_file
from beamtrack_collector.recording.database import MIGRATION_FROM_1, SCHEMA, log_of
from beamtrack_collector.recording.reading import Recording
from beamtrack_collector.records import MAX_SECTORS, Event, PoseKind, Poses, Sweeps

BLOCK_POSES = 6_000
CHECKPOINT_SECONDS = 1.0


class RecordingWriter(Recording):
    """A recording that is open for changes. Others may read it meanwhile."""

    _checkpointed = 0.0

    @classmethod
    def create(cls, path: Path, *, overwrite: bool = False) -> Self:
        """Start an empty recording that others can read while it grows."""
        with cls.building(path, overwrite=overwrite):
            pass
        return cls(path)

    @classmethod
    @contextmanager
    def building(cls, path: Path, *, overwrite: bool = False) -> Iterator[Self]:
        """Yield a new recording that appears at `path` only if the block ends without an error."""
        require_replaceable(path, "recording", overwrite=overwrite)
        _require_idle(path)
        with whole_file(path, overwrite=overwrite) as scratch:
            db = sqlite3.connect(scratch)
            try:
                db.executescript(SCHEMA)
            except sqlite3.Error as error:
                raise BeamtrackError(f"{path}: {error}") from error
            finally:
                db.close()
            with cls(scratch) as recording:
                recording.path = path
                yield recording
            _require_idle(path)
            # A log left by the file being replaced would be replayed into the new one.
            for suffix in ("-wal", "-shm") if overwrite or not path.exists() else ():
                Path(f"{path}{suffix}").unlink(missing_ok=True)

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        super().close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Store all that the block writes, or none of it."""
        if self._db.in_transaction:
            yield
            return
        with self._errors():
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield
            # Keeps a copy of the file alone, without its log, nearly complete after a crash.
            if time.monotonic() - self._checkpointed > CHECKPOINT_SECONDS:
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
                self._checkpointed = time.monotonic()

    def set_metadata(self, key: str, value: object) -> None:
        with self.transaction():
            self._db.execute("REPLACE INTO metadata VALUES (?, ?)", (key, json.dumps(value)))

    def add_event(self, event: Event) -> None:
        with self.transaction():
            row = (event.time, event.kind, event.router, json.dumps(event.detail))
            self._db.execute("INSERT INTO events VALUES (?, ?, ?, ?)", row)

    def add_sweeps(self, sweeps: Sweeps) -> None:
        if not len(sweeps):
            return
        columns = sweeps.router, sweeps.station, sweeps.direction.tolist(), sweeps.sender
        links = list(zip(*columns, strict=True))
        with self.transaction():
            # Only now, so that labelling a file that an older collector writes does not stop it.
            if self._version() == 1:
                for statement in MIGRATION_FROM_1:
                    self._db.execute(statement)
            snr = sweeps.snr_of(np.array(self._store_sectors(sweeps), dtype=np.int64))
            self._db.executemany(
                "INSERT OR IGNORE INTO links VALUES (NULL, ?, ?, ?, ?)", dict.fromkeys(links)
            )
            ids = {row[1:]: row[0] for row in self._query("SELECT * FROM links")}
            self._db.executemany(
                "INSERT INTO sweeps VALUES (NULL, ?, ?, ?, ?, ?)",
                zip(
                    sweeps.time.tolist(),
                    sweeps.time_error.tolist(),
                    sweeps.arrival.tolist(),
                    map(ids.get, links),
                    map(np.ndarray.tobytes, snr.astype("<f4", copy=False)),
                    strict=True,
                ),
            )

    def replace_poses(
        self,
        station: str,
        poses: Poses,
        kind: PoseKind = "poses",
        span: tuple[float, float] | None = None,
    ) -> None:
        """Replace a station's 10 Hz poses over `span`, by default the time that `poses` cover."""
        if span is None and not len(poses):
            return
        start, end = span or (poses.time[0], poses.time[-1])
        overlap = "FROM poses WHERE kind = ? AND station = ? AND last >= ? AND first <= ?"
        where = (kind, station, start, end)
        with self.transaction():
            pieces = [poses]
            for frame, rows in self._query(f"SELECT frame, rows {overlap}", where):
                old = Poses.from_rows(np.frombuffer(rows, "<f8"), frame)
                pieces += [old[old.time < start], old[old.time > end]]
            self._db.execute(f"DELETE {overlap}", where)
            for piece in pieces:
                for first in range(0, len(piece), BLOCK_POSES):
                    block = piece[first : first + BLOCK_POSES].rows().astype("<f8")
                    self._db.execute(
                        "INSERT INTO poses VALUES (?, ?, ?, ?, ?, ?)",
                        (kind, station, block[0, 0], block[-1, 0], piece.frame, block.tobytes()),
                    )
            frames = self._query(
                "SELECT DISTINCT frame FROM poses WHERE kind = ? AND station = ?", (kind, station)
            )
            if len(frames) > 1:
                raise BeamtrackError(
                    f"{self.path}: the {kind} of {station} would mix the frames "
                    f"{' and '.join(row[0] for row in frames)}; use one source for all of them"
                )

    def _prepare(self) -> None:
        super()._prepare()
        self._query("PRAGMA journal_mode = WAL")
        self._query("PRAGMA synchronous = NORMAL")

    def _store_sectors(self, sweeps: Sweeps) -> list[int]:
        """Append the sectors that are new. Older sweeps keep their shorter blobs."""
        stored = self._stored_sectors()
        new = sorted(set(sweeps.sectors.tolist()).difference(stored))
        if len(stored) + len(new) > MAX_SECTORS:
            raise BeamtrackError(f"{self.path}: a recording holds at most {MAX_SECTORS} sectors")
        self._db.executemany("INSERT INTO sectors VALUES (?, ?)", enumerate(new, len(stored)))
        return stored + new


def _require_idle(path: Path) -> None:
    """Refuse to replace a recording that is being written. Its writer would never notice."""
    if not log_of(path).exists():
        return
    try:
        # The last one to close a recording removes its log, even that of a killed writer.
        Recording(path).close()
    except BeamtrackError:
        return
    if log_of(path).exists():
        raise BeamtrackError(
            f"{path}: a collector or another program is writing it; "
            "stop that, or choose another name"
        )
