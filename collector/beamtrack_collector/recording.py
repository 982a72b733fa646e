"""The `.beam` file: one SQLite database of sweeps, poses, odometry, events and metadata."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import Any, Self

import numpy as np

from beamtrack_collector.errors import BeamtrackError
from beamtrack_collector.files import require_file, whole_file
from beamtrack_collector.records import MAX_SECTORS, Event, PoseKind, Poses, Sweeps

APPLICATION_ID = 0x4245414D  # "BEAM"
FORMAT_VERSION = 1
CHUNK_SWEEPS = 20_000
BLOCK_POSES = 6_000
CHECKPOINT_SECONDS = 1.0
DAMAGED = "the recording is cut off or damaged; copy it again"

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
BEGIN;
CREATE TABLE metadata (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE sectors (place INTEGER PRIMARY KEY, sector INTEGER NOT NULL UNIQUE);
CREATE TABLE links (
    id INTEGER PRIMARY KEY, router TEXT NOT NULL, station TEXT NOT NULL,
    direction INTEGER NOT NULL, UNIQUE (router, station, direction));
CREATE TABLE sweeps (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, time_error REAL NOT NULL, arrival REAL NOT NULL,
    link INTEGER NOT NULL REFERENCES links, snr BLOB NOT NULL);
CREATE INDEX sweeps_by_time ON sweeps (time, link);
CREATE TABLE poses (
    kind TEXT NOT NULL, station TEXT NOT NULL, first REAL NOT NULL, last REAL NOT NULL,
    frame TEXT NOT NULL, rows BLOB NOT NULL);
CREATE INDEX poses_by_time ON poses (kind, station, first);
CREATE TABLE events (
    time REAL NOT NULL, kind TEXT NOT NULL, router TEXT NOT NULL, detail TEXT NOT NULL);
COMMIT;
"""


class Recording:
    """An open recording. Use it as a context manager, from one thread at a time."""

    def __init__(self, path: str | Path, *, write: bool = False) -> None:
        self.path = Path(path)
        self._write = write
        self._checkpointed = time.monotonic()
        require_file(self.path, "a recording")
        with self._errors():
            # Readers open it writable too, so that closing folds in what a killed writer left.
            self._db = sqlite3.connect(
                f"{self.path.resolve().as_uri()}?mode=rw",
                uri=True,
                timeout=30,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._check_format()
            if write:
                self._query("PRAGMA journal_mode = WAL")
                self._query("PRAGMA synchronous = NORMAL")
        except BeamtrackError:
            self._db.close()
            raise

    @classmethod
    def create(cls, path: Path, *, overwrite: bool = False) -> Self:
        """Start an empty recording that others can read while it grows."""
        with cls.building(path, overwrite=overwrite):
            pass
        return cls(path, write=True)

    @classmethod
    @contextmanager
    def building(cls, path: Path, *, overwrite: bool = False) -> Iterator[Self]:
        """Yield a new recording that appears at `path` only if the block ends without an error."""
        with whole_file(path, overwrite=overwrite) as scratch:
            db = sqlite3.connect(scratch)
            try:
                db.executescript(SCHEMA)
            except sqlite3.Error as error:
                raise BeamtrackError(f"{path}: {error}") from error
            finally:
                db.close()
            with cls(scratch, write=True) as recording:
                recording.path = path
                yield recording
            # A log left by the file being replaced would be replayed into the new one.
            for suffix in ("-wal", "-shm") if overwrite or not path.exists() else ():
                Path(f"{path}{suffix}").unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # Without WAL the file also opens on read-only media. This fails, harmlessly, while
        # someone else has it open: the last one to close does it.
        with suppress(sqlite3.Error, UnicodeDecodeError):
            self._db.execute("PRAGMA busy_timeout = 0")
            if self._write:
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._db.execute("PRAGMA journal_mode = DELETE")
        self._db.close()

    # Reading

    @property
    def metadata(self) -> dict[str, Any]:
        with self._decoding():
            return {key: json.loads(value) for key, value in self._query("SELECT * FROM metadata")}

    @property
    def stations(self) -> list[str]:
        """Those with sweeps, by name."""
        return [row[0] for row in self._query("SELECT DISTINCT station FROM links ORDER BY 1")]

    @property
    def routers(self) -> list[str]:
        return [row[0] for row in self._query("SELECT DISTINCT router FROM links ORDER BY 1")]

    @property
    def sectors(self) -> list[int]:
        return sorted(self._stored_sectors())

    @property
    def span(self) -> tuple[float, float] | None:
        """The times of the first and the last sweep, if there is one."""
        first, last = self._query(
            "SELECT (SELECT min(time) FROM sweeps), (SELECT max(time) FROM sweeps)"
        )[0]
        return None if first is None else (first, last)

    def station(self, name: str | None = None) -> str:
        """Check a station's name, or without one give the only station."""
        stations = self.stations
        if not stations:
            raise BeamtrackError(f"{self.path}: the recording holds no sweeps")
        if name is None and len(stations) == 1:
            return stations[0]
        if name in stations:
            return str(name)
        problem = "has several stations" if name is None else f"has no station {name!r}"
        raise BeamtrackError(
            f"{self.path}: {problem}; pass --station with one of {', '.join(stations)}"
        )

    def sweeps(self, station: str | None = None, start: float = -inf, end: float = inf) -> Sweeps:
        """The sweeps of one station or of all, from `start` to `end`, in time order."""
        return Sweeps.concatenate(list(self.sweep_chunks(station, start, end)))

    def sweep_chunks(
        self, station: str | None = None, start: float = -inf, end: float = inf
    ) -> Iterator[Sweeps]:
        """The same in pieces, for bounded memory. No lock is held between the pieces."""
        wanted = "" if station is None else "AND link IN (SELECT id FROM links WHERE station = ?5)"
        after: tuple[float, int, int] = (start, -1, -1)
        while rows := self._query(
            "SELECT time, link, id, time_error, arrival, snr FROM sweeps"
            f" WHERE time >= ?1 AND time <= ?4 AND (time, link, id) > (?1, ?2, ?3) {wanted}"
            f" ORDER BY time, link, id LIMIT {CHUNK_SWEEPS}",
            (*after, end, *([] if station is None else [station])),
        ):
            after = rows[-1][:3]
            yield self._decode(rows)

    def poses(self, station: str | None = None, start: float = -inf, end: float = inf) -> Poses:
        """A station's reference poses at 10 Hz. Unlabelled stretches have no rows."""
        return self._read_poses("poses", self.station(station), start, end)

    def odometry(self, station: str | None = None, start: float = -inf, end: float = inf) -> Poses:
        """A station's wheel odometry at 10 Hz, in a frame of its own."""
        return self._read_poses("odometry", self.station(station), start, end)

    def events(self) -> list[Event]:
        rows = self._query("SELECT * FROM events ORDER BY time, rowid")
        with self._decoding():
            return [Event(at, kind, router, json.loads(text)) for at, kind, router, text in rows]

    # Writing

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Store all that the block writes, or none of it."""
        if not self._write:
            raise BeamtrackError(f"{self.path}: was opened for reading")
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
        links = list(zip(sweeps.router, sweeps.station, sweeps.direction.tolist(), strict=True))
        with self.transaction():
            snr = sweeps.snr_of(np.array(self._store_sectors(sweeps), dtype=np.int64))
            self._db.executemany(
                "INSERT OR IGNORE INTO links VALUES (NULL, ?, ?, ?)", dict.fromkeys(links)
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

    # The file

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            causes = {
                "SQLITE_NOTADB": "is not a beamtrack recording",
                "SQLITE_CORRUPT": DAMAGED,
                "SQLITE_FULL": "the disk is full; what was recorded before is kept",
            }
            cause = causes.get(getattr(error, "sqlite_errorname", ""), " ".join(str(error).split()))
            raise BeamtrackError(f"{self.path}: {cause}") from error

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """SQLite has no checksums, so damage may show only in the values."""
        try:
            yield
        except (ValueError, TypeError, IndexError) as error:
            raise BeamtrackError(f"{self.path}: {DAMAGED}") from error

    def _query(self, sql: str, values: tuple[object, ...] = ()) -> list[Any]:
        with self._errors():
            return self._db.execute(sql, values).fetchall()

    def _check_format(self) -> None:
        if self._query("PRAGMA application_id")[0][0] != APPLICATION_ID:
            raise BeamtrackError(f"{self.path}: is not a beamtrack recording")
        if (version := self._query("PRAGMA user_version")[0][0]) > FORMAT_VERSION:
            raise BeamtrackError(
                f"{self.path}: has format version {version}, and this beamtrack reads up to "
                f"{FORMAT_VERSION}; upgrade beamtrack"
            )
        # SQLite reads a page that is cut short as if it ended in zeros.
        if self.path.stat().st_size % self._query("PRAGMA page_size")[0][0]:
            raise BeamtrackError(f"{self.path}: {DAMAGED}")

    def _stored_sectors(self) -> list[int]:
        return [row[0] for row in self._query("SELECT sector FROM sectors ORDER BY place")]

    def _store_sectors(self, sweeps: Sweeps) -> list[int]:
        """Append the sectors that are new. Older sweeps keep their shorter blobs."""
        stored = self._stored_sectors()
        new = sorted(set(sweeps.sectors.tolist()).difference(stored))
        if len(stored) + len(new) > MAX_SECTORS:
            raise BeamtrackError(f"{self.path}: a recording holds at most {MAX_SECTORS} sectors")
        self._db.executemany("INSERT INTO sectors VALUES (?, ?)", enumerate(new, len(stored)))
        return stored + new

    def _decode(self, rows: list[Any]) -> Sweeps:
        times, link, _, errors, arrivals, blobs = zip(*rows, strict=True)
        sectors = self._stored_sectors()
        links = np.array(self._query("SELECT * FROM links ORDER BY id"), dtype=object)
        with self._decoding():
            _, router, station, direction = links[np.array(link) - 1].T
            snr = np.full((len(rows), len(sectors)), np.nan, dtype=np.float32)
            widths = np.fromiter(map(len, blobs), np.int64, len(rows)) // 4
            snr[np.arange(len(sectors)) < widths[:, None]] = np.frombuffer(b"".join(blobs), "<f4")
            return Sweeps.build(
                times,
                sectors,
                snr,
                router=router,
                station=station,
                direction=direction,
                time_error=errors,
                arrival=arrivals,
            )

    def _read_poses(self, kind: PoseKind, station: str, start: float, end: float) -> Poses:
        blocks = self._query(
            "SELECT frame, rows FROM poses WHERE kind = ? AND station = ?"
            " AND last >= ? AND first <= ? ORDER BY first",
            (kind, station, start, end),
        )
        frame = blocks[0][0] if blocks else {"poses": "map", "odometry": "odom"}[kind]
        with self._decoding():
            rows = np.frombuffer(b"".join(block[1] for block in blocks), "<f8")
            return Poses.from_rows(rows, frame).between(start, end)
