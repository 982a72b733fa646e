"""The part of a recording that is being exported."""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np

from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import PoseKind, Poses, Sweeps

MAX_NAME_LENGTH = 100


class Selection:
    def __init__(self, recording: Recording, station: str | None, progress: Progress) -> None:
        self.recording, self._station, self._progress = recording, station, progress
        whole = station is None and recording.stations
        self.stations = recording.stations if whole else [recording.station(station)]
        self.safe_names = _safe_names(self.stations)
        """Each station's name as it can stand in a file's name or a ROS topic."""
        # Fixed now, since a collector may still be adding to the recording.
        self.sectors = np.array(recording.sectors)
        self.span = recording.span or (0.0, 0.0)

    def sweeps(self, start: float = -inf, end: float = inf) -> Iterator[Sweeps]:
        first, last = self.span
        for chunk in self.recording.sweep_chunks(self._station, start, min(end, last)):
            self._progress((chunk.time[-1] - first) / max(last - first, 1), "of the sweeps")
            yield replace(chunk, sectors=self.sectors, snr=chunk.snr_of(self.sectors))

    def poses(self, kind: PoseKind) -> Iterator[tuple[str, Poses]]:
        """The poses or the odometry of each station that has any."""
        for done, name in enumerate(self.stations):
            self._progress(done / len(self.stations), f"of the {kind}")
            if len(poses := self.recording.poses_of(kind, name)):
                yield name, poses


def _safe_names(stations: list[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for station in stations:
        name = re.sub("[^A-Za-z0-9]+", "_", station[:MAX_NAME_LENGTH]).strip("_")
        name = name if name[:1].isalpha() else f"station_{name}".rstrip("_")
        while name.lower() in map(str.lower, names.values()):
            name += "_2"
        names[station] = name
    return names
