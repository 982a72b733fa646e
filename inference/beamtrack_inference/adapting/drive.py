"""The recordings that a model adapts to, and where the robot was in them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Floats, Poses, Singles, Sweeps, pose_times
from beamtrack_inference.adapting.links import Link, with_links
from beamtrack_inference.core.dataset import Segment, segments
from beamtrack_inference.core.model import Card
from beamtrack_inference.core.observations import Channel, Inputs
from beamtrack_inference.core.references import steadied, without_strays
from beamtrack_inference.field.parts import scores
from beamtrack_inference.field.samples import Samples
from beamtrack_inference.models.tracker.runtime import Tracker
from beamtrack_inference.running.suitability import check_inputs, check_map
from beamtrack_inference.training.gathering import MIN_SECONDS, MIN_SWEEPS

NO_POSES = Poses.from_rows([])
MAX_SWEEPS = 20_000
"""Each is tracked several times, and more would teach little."""
JUDGED_SWEEPS = 60
"""A router with fewer, not counting those of a parked robot, is left as it is."""
SURE_RADII = 0.6
"""A tracked pose is learnt from if its spread is at most so many of the tracker's radii."""


class Run(NamedTuple):
    """One station in one recording."""

    sweeps: Sweeps
    poses: Poses
    odometry: Poses
    track: Poses = NO_POSES
    """Where a tracker gave the poses: all of its track, the unsure parts too."""


@dataclass(frozen=True, eq=False)
class Drive:
    tracker: Tracker
    """As it was before adapting."""
    runs: list[Run]
    simulated: bool

    @classmethod
    def read(cls, paths: Sequence[Path], card: Card, tracker: Tracker, *, poses: bool) -> Self:
        """Without `poses`, those of the recordings are not read."""
        runs, simulated = [], False
        for path in paths:
            with Recording(path) as recording:
                check_map(card.map, recording)
                simulated |= recording.metadata.get("origin") == "simulated"
                for station in recording.stations or [recording.station(None)]:
                    sweeps, odometry = recording.sweeps(station), recording.odometry(station)
                    known = recording.poses(station) if poses else NO_POSES
                    if len(known) and known.frame != card.frame:
                        raise BeamtrackError(
                            f"{path}: its poses are in the frame {known.frame!r}, and the model's "
                            f"in {card.frame!r}; pass --no-poses"
                        )
                    if len(sweeps):
                        channels = Inputs.heard_in([sweeps]).channels
                        check_inputs(Inputs(card.inputs.sectors, channels), sweeps, str(path))
                        runs.append(
                            Run(sweeps, steadied(without_strays(known), odometry), odometry)
                        )
        drive = cls(tracker, runs, simulated)
        drive._require_size(", ".join(map(str, paths)))
        return drive

    def _require_size(self, source: str) -> None:
        parts = list(self.segments(self.channels))
        count, seconds = sum(len(p.sweeps) for p in parts), sum(p.end - p.start for p in parts)
        if count < MIN_SWEEPS or seconds < MIN_SECONDS:
            raise BeamtrackError(
                f"{source}: too little data: {count} sweeps over {seconds:.0f} s; adapting needs "
                f"{MIN_SWEEPS} over {MIN_SECONDS:.0f} s"
            )
        if count > MAX_SWEEPS:
            raise BeamtrackError(
                f"{source}: {count} sweeps are more than the {MAX_SWEEPS} that adapting takes; "
                "choose the latest stretch of driving with --start"
            )

    @property
    def radius(self) -> float:
        """Metres within which the tracker counts poses as one place."""
        return self.tracker.setup.free.radius

    @cached_property
    def places(self) -> Singles:
        """(n, 2) Some of those where training went, from the field's origin."""
        library = self.tracker.setup.library
        return np.ascontiguousarray(
            library.path[: len(library.freed) : len(library.freed) // 300 + 1, :2]
        )

    @cached_property
    def routers(self) -> Counter[str]:
        """How many sweeps each name has."""
        return Counter(name for run in self.runs for name in run.sweeps.router.tolist())

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        """All that were heard."""
        return Inputs.heard_in([run.sweeps for run in self.runs]).channels

    def segments(self, channels: tuple[Channel, ...]) -> Iterator[Segment]:
        inputs = Inputs(self.tracker.setup.inputs.sectors, channels)
        for run in self.runs:
            if len(sweeps := inputs.observe(run.sweeps)):
                yield from segments(sweeps, run.poses, run.odometry)

    def samples(self, channels: tuple[Channel, ...]) -> Samples:
        """The sweeps of these channels that have a pose."""
        tracker, sectors = self.tracker, len(self.tracker.setup.inputs.sectors)
        parts = [
            replace(part, sweeps=replace(part.sweeps, time=part.sweeps.time - tracker.latency))
            for part in self.segments(channels)
        ]
        if not parts:
            nothing = np.empty((0, 3), np.float32), np.empty(0, int)
            return Samples(np.empty(0), *nothing, np.empty((0, sectors), np.float32))
        return Samples.of(parts, tracker.origin, heading=tracker.uses_odometry)

    @cached_property
    def placed(self) -> float:
        """The share of the sweeps that have a pose."""
        channels = self.channels
        return len(self.samples(channels)) / sum(len(s.sweeps) for s in self.segments(channels))

    def can_judge(self, link: Link) -> bool:
        return len(self.samples(link.channels).moving()) >= JUDGED_SWEEPS

    def tracked(self, links: Sequence[Link]) -> Self:
        """With the smooth track of these routers for poses, wherever that is sure."""
        tracker, runs = with_links(self.tracker, links), []
        for run in self.runs:
            rows, sure_of = [np.empty((0, 4))], [np.empty(0, bool)]
            for part in replace(self, runs=[run]).segments(tracker.setup.inputs.channels):
                times = pose_times(part.start - tracker.latency - 0.1, part.end + 0.1)
                track, verdicts = tracker.review(part.sweeps, part.odometry, times)
                variance = track.covariance.trace(axis1=1, axis2=2) - 2 * tracker.least_variance
                sure = variance < (SURE_RADII * self.radius) ** 2
                sure &= np.array([verdict.status == "tracking" for verdict in verdicts])
                rows.append(Poses(times, track.xy, track.yaw).rows())
                sure_of.append(sure)
            whole = Poses.from_rows(np.vstack(rows))
            runs.append(run._replace(poses=whole[np.concatenate(sure_of)], track=whole))
        return replace(self, runs=runs)

    def with_whole_track(self) -> Self:
        return replace(self, runs=[run._replace(poses=run.track) for run in self.runs])

    def explained(self, links: Sequence[Link]) -> Floats:
        """For a drive that these routers tracked: the log likelihood of each of their sweeps."""
        whole = self.with_whole_track()
        return np.hstack([scores(link.field, whole.samples(link.channels)) for link in links])

    def beside(self, other: Self) -> tuple[np.ndarray, np.ndarray]:
        """The places of this one and of the other, as complex numbers, where both have one."""
        pairs = [
            (own.poses.xy @ [1, 1j], theirs.poses.at(own.poses.time).xy @ [1, 1j])
            for own, theirs in zip(self.runs, other.runs, strict=True)
        ]
        ours, theirs = np.hstack(pairs)
        return ours[np.isfinite(theirs)], theirs[np.isfinite(theirs)]
