"""The `.beam` file as an SQLite database: its schema, opening it, and naming its faults."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file

APPLICATION_ID = 0x4245414D  # "BEAM"
FORMAT_VERSION = 2
LOCK_WAIT_SECONDS = 30
DAMAGED = "the recording is cut off or damaged; copy it again"

LINK_COLUMNS = """
    id INTEGER PRIMARY KEY, router TEXT NOT NULL, station TEXT NOT NULL,
    direction INTEGER NOT NULL, sender TEXT NOT NULL, UNIQUE (router, station, direction, sender)"""
SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
BEGIN;
CREATE TABLE metadata (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE sectors (place INTEGER PRIMARY KEY, sector INTEGER NOT NULL UNIQUE);
CREATE TABLE links ({LINK_COLUMNS});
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
MIGRATION_FROM_1 = (
    f"CREATE TABLE new_links ({LINK_COLUMNS})",
    "INSERT INTO new_links SELECT *, 'station' FROM links",
    "DROP TABLE links",
    "ALTER TABLE new_links RENAME TO links",
    "PRAGMA user_version = 2",
)
"""Format 1 has no senders: the station sent every sweep."""


def log_of(path: Path) -> Path:
    """SQLite's write-ahead log, which exists while the file is written and after a crash."""
    return Path(f"{path.resolve()}-wal")


class Database:
    """An open file. Use it as a context manager, from one thread at a time."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        require_file(self.path, "a recording")
        self._log = log_of(self.path)
        # Readers open it writable too, so that closing merges a killed writer's log.
        self._open("mode=rw")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # Without WAL the file also opens on read-only media. This fails, harmlessly, while
        # someone else has it open: the last one to close does it.
        with suppress(sqlite3.Error, UnicodeDecodeError):
            self._db.execute("PRAGMA busy_timeout = 0")
            self._db.execute("PRAGMA journal_mode = DELETE")
        self._db.close()

    def _open(self, options: str) -> None:
        with self._errors():
            self._db = sqlite3.connect(
                f"{self.path.resolve().as_uri()}?{options}",
                uri=True,
                timeout=LOCK_WAIT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._prepare()
        except BeamtrackError:
            self._db.close()
            raise

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            causes = {
                "SQLITE_NOTADB": "is not a beamtrack recording",
                "SQLITE_CORRUPT": DAMAGED,
                "SQLITE_FULL": "the disk is full; what was recorded before is kept",
                "SQLITE_IOERR_SHMSIZE": "the disk is full; free some space, and the file will open",
                "SQLITE_READONLY": "is read-only; work on a copy",
                "SQLITE_READONLY_DIRECTORY": "its folder is read-only; work on a copy",
            }
            cause = causes.get(getattr(error, "sqlite_errorname", ""), " ".join(str(error).split()))
            raise BeamtrackError(f"{self.path}: {cause}") from error

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """SQLite has no checksums, so damage may show only in the values."""
        try:
            yield
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise BeamtrackError(f"{self.path}: {DAMAGED}") from error

    def _query(self, sql: str, values: tuple[object, ...] = ()) -> list[Any]:
        with self._errors():
            return self._db.execute(sql, values).fetchall()

    def _prepare(self) -> None:
        """Refuse a file that is no recording, or one that this release cannot read."""
        if self._query("PRAGMA application_id")[0][0] != APPLICATION_ID:
            raise BeamtrackError(f"{self.path}: is not a beamtrack recording")
        if (version := self._version()) > FORMAT_VERSION:
            raise BeamtrackError(
                f"{self.path}: has format version {version}, and this beamtrack reads up to "
                f"{FORMAT_VERSION}; upgrade beamtrack"
            )
        # SQLite reads a page that is cut short as if it ended in zeros. A full disk leaves such
        # a page too, but then the log still holds the whole of it.
        logged = self._log.exists() and self._log.stat().st_size
        if not logged and self.path.stat().st_size % self._query("PRAGMA page_size")[0][0]:
            raise BeamtrackError(f"{self.path}: {DAMAGED}")

    def _version(self) -> int:
        return int(self._query("PRAGMA user_version")[0][0])

    def _stored_sectors(self) -> list[int]:
        return [row[0] for row in self._query("SELECT sector FROM sectors ORDER BY place")]
