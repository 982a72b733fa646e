"""A recording in figures."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from beamtrack_collector.labels import labelled
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import BREAK_SECONDS, MAX_POSE_STEP, Poses, Sweeps


@dataclass
class _LinkTotals:
    """Sums over one link's sweeps, which are added in time order."""

    sweeps: int = 0
    well_dated: int = 0
    labelled: int = 0
    heard: int = 0
    snr_sum: float = 0.0
    active_seconds: float = 0.0
    breaks: int = 0
    last: float | None = None

    def add(self, link: Sweeps, poses: Poses) -> None:
        steps = np.diff(link.time, prepend=link.time[0] if self.last is None else self.last)
        self.sweeps += len(link)
        self.well_dated += int(link.well_dated.sum())
        self.labelled += int(labelled(poses, link.time[link.well_dated]).sum())
        self.heard += int(np.isfinite(link.snr).sum())
        self.snr_sum += float(np.nansum(link.snr, dtype=np.float64))
        self.active_seconds += float(steps[steps <= BREAK_SECONDS].sum())
        self.breaks += int((steps > BREAK_SECONDS).sum())
        self.last = float(link.time[-1])

    def figures(self) -> dict[str, Any]:
        steps = self.sweeps - 1 - self.breaks
        return {
            "sweeps": self.sweeps,
            "well_dated": self.well_dated,
            "labelled": self.labelled,
            "rate": round(steps / self.active_seconds, 3) if self.active_seconds else None,
            "breaks": self.breaks,
            "sectors_heard": round(self.heard / self.sweeps, 1),
            "mean_snr": round(self.snr_sum / self.heard, 2) if self.heard else None,
        }


def link_chunks(
    recording: Recording, station: str | None, progress: Progress
) -> Iterator[tuple[Sweeps, Poses]]:
    """Pieces of each link's sweeps in time order, with the poses around them."""
    first, last = recording.span or (0.0, inf)
    for chunk in recording.sweep_chunks(station, first, last):
        progress((chunk.time[-1] - first) / max(last - first, 1), "")
        for name, rows in chunk.station_rows().items():
            poses = recording.poses(name, chunk.time[0] - 1, chunk.time[-1] + 1)
            for link in chunk[rows].by_link():
                yield link, poses


def summarise(
    recording: Recording, station: str | None = None, progress: Progress = lambda share, note: None
) -> dict[str, Any]:
    """Plain values that JSON can hold."""
    stations = [recording.station(station)] if station else recording.stations
    links: dict[tuple[str, str, int, str], _LinkTotals] = defaultdict(_LinkTotals)
    for link, poses in link_chunks(recording, station, progress):
        links[link.station[0], *next(link.channels())].add(link, poses)
    metadata, events = recording.metadata_of(stations), recording.events()
    start, end = recording.span or (None, None)
    return {
        "kind": "recording",
        "map": metadata.get("map"),
        "origin": metadata.get("origin"),
        "start": start,
        "end": end,
        "duration": 0.0 if start is None or end is None else round(end - start, 3),
        "sweeps": sum(totals.sweeps for totals in links.values()),
        "well_dated": sum(totals.well_dated for totals in links.values()),
        "labelled": sum(totals.labelled for totals in links.values()),
        "routers": recording.routers,
        "stations": stations,
        "sectors": recording.sectors,
        "links": [
            dict(zip(("station", "router", "direction", "sender"), key, strict=True))
            | totals.figures()
            for key, totals in sorted(links.items())
        ],
        "poses": _routes(stations, recording.poses),
        "odometry": _routes(stations, recording.odometry),
        "alignments": metadata.get("alignments", []),
        "events": dict(Counter(event.kind for event in events)),
        "lost_frames": sum(event.detail["frames"] for event in events if event.kind == "loss"),
        "frames": metadata.get("frames", {}),
        "unlisted": metadata.get("unlisted", {}),
    }


def _routes(stations: list[str], read: Callable[[str], Poses]) -> dict[str, Any]:
    routes = {}
    for name in stations:
        if len(poses := read(name)):
            steps = np.hypot(*np.diff(poses.xy, axis=0).T)[np.diff(poses.time) < MAX_POSE_STEP]
            routes[name] = {
                "rows": len(poses),
                "frame": poses.frame,
                "metres": round(float(steps.sum()), 1),
                "bounds": np.append(poses.xy.min(axis=0), poses.xy.max(axis=0)).round(2).tolist(),
            }
    return routes
