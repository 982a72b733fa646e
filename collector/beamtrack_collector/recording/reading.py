"""Reads the sweeps, poses, odometry, events and metadata of a recording."""

import json
from collections.abc import Collection, Iterator
from math import inf
from typing import Any

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording.database import Database
from beamtrack_collector.records import FRAMES, Event, PoseKind, Poses, Sweeps

CHUNK_SWEEPS = 20_000


class Recording(Database):
    """An open recording. Use it as a context manager, from one thread at a time."""

    @property
    def metadata(self) -> dict[str, Any]:
        with self._decoding():
            return {key: json.loads(value) for key, value in self._query("SELECT * FROM metadata")}

    def metadata_of(self, stations: Collection[str]) -> dict[str, Any]:
        """Without the alignments of other stations."""
        metadata = self.metadata
        if "alignments" in metadata:
            metadata["alignments"] = [a for a in metadata["alignments"] if a["station"] in stations]
        return metadata

    @property
    def stations(self) -> list[str]:
        """The names of the stations that have sweeps."""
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
        with self._decoding():
            return None if first is None else (float(first), float(last))

    def stretch(self, start: float = 0.0, end: float = inf) -> tuple[float, float]:
        """As Unix times. Each of the two is one already, or is seconds from the first sweep."""
        if self.span is None:
            raise BeamtrackError(f"{self.path}: the recording holds no sweeps")
        first, last = self.span
        # If the recording's clock starts near zero, every value is taken as seconds from its start.
        # Otherwise a value that is nearer to that clock than to zero is on it.
        has_unix_times = first > last - first
        begin, finish = (
            t if has_unix_times and t > max(first / 2, last - first) else first + t
            for t in (start, end)
        )
        return begin, finish

    def link_counts(self) -> list[tuple[str, str, int, str, int]]:
        """Each link's router, station, direction and sender, and its number of sweeps."""
        counts = dict(self._query("SELECT link, count(*) FROM sweeps GROUP BY link"))
        return [(*link, counts.get(n, 0)) for n, link in enumerate(self._links(), 1)]

    def sweep_counts(self, station: str, seconds: float) -> list[tuple[float, int]]:
        """The start of each block of so many seconds in which a station swept, and how often."""
        return self._query(
            "SELECT CAST(time / ?1 AS INTEGER) * ?1, count(*) FROM sweeps"
            " WHERE link IN (SELECT id FROM links WHERE station = ?2) GROUP BY 1 ORDER BY 1",
            (seconds, station),
        )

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
        """What `sweeps` gives, in pieces of bounded size. No lock is held between them."""
        wanted = "" if station is None else "AND link IN (SELECT id FROM links WHERE station = ?5)"
        after: tuple[float, int, int] = (start, -1, -1)
        while rows := self._query(
            "SELECT time, link, id, time_error, arrival, snr FROM sweeps"
            f" WHERE time >= ?1 AND time <= ?4 AND (time, link, id) > (?1, ?2, ?3) {wanted}"
            f" ORDER BY time, link, id LIMIT {CHUNK_SWEEPS}",
            (*after, end, *([] if station is None else [station])),
        ):
            after = rows[-1][: len(after)]  # the time, link and id of the last sweep read
            yield self._decode(rows)

    def poses(self, station: str | None = None, start: float = -inf, end: float = inf) -> Poses:
        """A station's reference poses at 10 Hz. Unlabelled stretches have no rows."""
        return self._read_poses("poses", self.station(station), start, end)

    def odometry(self, station: str | None = None, start: float = -inf, end: float = inf) -> Poses:
        """A station's wheel odometry at 10 Hz, in a frame of its own."""
        return self._read_poses("odometry", self.station(station), start, end)

    def poses_of(
        self, kind: PoseKind, station: str, start: float = -inf, end: float = inf
    ) -> Poses:
        """`poses` or `odometry`, by name."""
        return self._read_poses(kind, self.station(station), start, end)

    def frame_of(self, kind: PoseKind, station: str) -> str | None:
        """The frame of a station's poses or odometry, if it has any."""
        sql = "SELECT frame FROM poses WHERE kind = ? AND station = ? LIMIT 1"
        return next((row[0] for row in self._query(sql, (kind, station))), None)

    def events(self) -> list[Event]:
        rows = self._query("SELECT * FROM events ORDER BY time, rowid")
        with self._decoding():
            return [Event(at, kind, router, json.loads(text)) for at, kind, router, text in rows]

    def _links(self) -> list[Any]:
        sender = "'station'" if self._version() == 1 else "sender"
        return self._query(f"SELECT router, station, direction, {sender} FROM links ORDER BY id")

    def _decode(self, rows: list[Any]) -> Sweeps:
        times, link, _, errors, arrivals, blobs = zip(*rows, strict=True)
        sectors = self._stored_sectors()
        links = self._links()
        with self._decoding():
            router, station, direction, sender = np.array(links, object)[np.array(link) - 1].T
            snr = np.full((len(rows), len(sectors)), np.nan, dtype=np.float32)
            # A sweep stored before a sector was first heard has a shorter blob.
            widths = np.fromiter(map(len, blobs), np.int64, len(rows)) // snr.itemsize
            snr[np.arange(len(sectors)) < widths[:, None]] = np.frombuffer(b"".join(blobs), "<f4")
            return Sweeps.build(
                times,
                sectors,
                snr,
                router=router,
                station=station,
                direction=direction,
                sender=sender,
                time_error=errors,
                arrival=arrivals,
            )

    def _read_poses(self, kind: PoseKind, station: str, start: float, end: float) -> Poses:
        blocks = self._query(
            "SELECT frame, rows FROM poses WHERE kind = ? AND station = ?"
            " AND last >= ? AND first <= ? ORDER BY first",
            (kind, station, start, end),
        )
        frame = blocks[0][0] if blocks else FRAMES[kind]
        with self._decoding():
            rows = np.frombuffer(b"".join(block[1] for block in blocks), "<f8")
            return Poses.from_rows(rows, frame).between(start, end)
