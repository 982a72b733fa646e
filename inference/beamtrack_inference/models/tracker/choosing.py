"""Choose the filter's settings by how well it tracks data that its parts never saw."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from beamtrack_collector.records import Floats, Poses, Singles
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.tracker.filter import Filter
from beamtrack_inference.models.tracker.smoothing import smooth
from beamtrack_inference.models.tracker.tuning import Tuning

MARGIN = 0.96
"""A change must bring the error down to this share, since trials are noisy."""
PLACE_ERRORS = 3.0
"""A place is so many typical errors in radius."""


@dataclass(frozen=True)
class Trial:
    engine: Filter
    origin: Floats
    held_out: Sequence[Segment]
    odometry: bool = False
    smoothed: bool = False
    repeats: int = 1
    """Runs with other seeds: on little data, the luck of one would decide."""

    def error(self, tuning: Tuning) -> float:
        """The typical error at the sweeps; infinite if there is none to score.

        It is the squared mean of roots, so that one unlucky start does not decide.
        """
        engines = [
            replace(self.engine, tuning=tuning, driven=tuning, seed=self.engine.seed + repeat)
            for repeat in range(self.repeats)
        ]
        usable = [s for s in self.held_out if len(s.odometry) or not self.odometry]
        distances = np.concatenate([[], *(self._distances(e, s) for e in engines for s in usable)])
        distances = distances[~np.isnan(distances)]
        return float(np.sqrt(distances).mean() ** 2) if len(distances) else np.inf

    def choose(
        self, tuning: Tuning, changes: Sequence[dict[str, Any]], progress: Callable[[float], None]
    ) -> Tuning:
        """Try each change in turn, and keep those that help."""
        if not changes or (least := self.error(tuning)) == np.inf:
            return tuning
        for done, change in enumerate(changes):
            progress(done / len(changes))
            changed = replace(tuning, **change)
            if changed != tuning and (error := self.error(changed)) < MARGIN * least:
                tuning, least = changed, error
        return replace(tuning, radius=max(PLACE_ERRORS * least, tuning.radius))

    def _distances(self, engine: Filter, segment: Segment) -> Floats:
        sweeps = segment.sweeps
        odometry = segment.odometry if self.odometry else segment.odometry[:0]
        if self.smoothed:
            time, places = (steps := smooth(engine, sweeps, odometry))[:, 0], steps[:, 1:3]
        else:
            time, places = sweeps.time, np.array(list(_live(engine, sweeps, odometry)))
        distances: Floats = np.hypot(*(places + self.origin - segment.poses.at(time).xy).T)
        return distances


def _live(engine: Filter, sweeps: Observations, odometry: Poses) -> Iterator[Singles]:
    state = engine.start(sweeps.time.item(0))
    rows = zip(sweeps.time.tolist(), sweeps.channel.tolist(), sweeps.snr, strict=True)
    for time, channel, snr in rows:
        state = engine.step(state, time, time, odometry, (channel, snr))
        yield state.clouds[0].centre
