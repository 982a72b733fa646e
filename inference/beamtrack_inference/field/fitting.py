"""Fit the kind of field that suits a recording: beams where bearings show, and a map elsewhere."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from beamtrack_collector.records import Floats
from beamtrack_inference.core.dataset import Dataset
from beamtrack_inference.core.references import steadied
from beamtrack_inference.field.interface import Field, Sweep
from beamtrack_inference.field.latency import backdated, find_latency
from beamtrack_inference.field.map_fitting import MapRecipe
from beamtrack_inference.field.ray_fitting import RayFit
from beamtrack_inference.field.samples import Samples

AUDITION_SWEEPS, AUDITION_POSES, AUDITION_EFFORT = 200, 128, 0.1
TEMPERS = (1.0, 0.5, 0.25, 0.1, 0.03)
CLEARLY_BEAMS = 2.0
"""Nats. If the direct rays alone tell so much of the pose, no map is tried."""
BEAMS_GRACE = 0.8
"""They need only this share of a map's information: they will improve, and hold everywhere."""


class FieldFit:
    """A field fitted to the training part of a data set, which can then take in the rest."""

    def __init__(self, dataset: Dataset, effort: float, seed: int) -> None:
        xy = np.concatenate([segment.poses.xy for segment in dataset.whole])
        yaw = np.concatenate([segment.poses.yaw for segment in dataset.train])
        self.origin: Floats = (xy.min(axis=0) + xy.max(axis=0)) / 2
        self.heading, self.latency = bool(np.isfinite(yaw).mean() > 0.5), 0.0
        self.dataset = dataset.mapped(lambda s: replace(s, poses=steadied(s.poses, s.odometry)))
        """With steadied poses."""
        self._effort, self._seed = effort, seed
        self.beams: RayFit | None = None
        self.recipe: MapRecipe | None = None

    def fit(self, progress: Callable[[float], None]) -> Field:
        self.beams = self.audition()
        if self.beams:
            self.beams.complete(self._effort, progress)
            return self.beams.rays
        self.latency = find_latency(self.dataset.train, self.origin, heading=self.heading)
        samples = self.samples("train")
        self.recipe = self._recipe(samples, self._effort)
        return self.recipe.fit(samples)

    def absorb(self) -> Field:
        """The field of the whole data set."""
        if self.beams:
            self.beams.absorb(self.samples("whole"), self._effort)
            return self.beams.rays
        assert self.recipe
        return self.recipe.fit(self.samples("whole"))

    def samples(self, part: str) -> Samples:
        segments = getattr(backdated(self.dataset, self.latency), part)
        return Samples.of(segments or self.dataset.train, self.origin, heading=self.heading)

    def _recipe(self, samples: Samples, effort: float) -> MapRecipe:
        xy = np.concatenate([segment.poses.xy for segment in self.dataset.whole]) - self.origin
        margin = 0.1 * np.ptp(xy, axis=0).max() + 0.3
        bounds = np.array([xy.min(axis=0) - margin, xy.max(axis=0) + margin], dtype=np.float32)
        return MapRecipe.learn(
            samples, bounds, len(self.dataset.inputs.channels), effort, self._seed
        )

    def audition(self) -> RayFit | None:
        """The direct rays, if beams suit the recording."""
        samples, held_out = self.samples("train"), self.samples("validation")
        # Near its router a link delivers most sectors, while no place hears most of a building.
        if not self.heading or np.isfinite(samples.snr).mean(axis=1).max() < 0.5:
            return None
        beams = RayFit.begin(self.dataset.inputs, samples, held_out, self._seed, self._effort)
        held_out = (held_out if len(held_out) else samples).thinned(AUDITION_SWEEPS)
        told = information(beams.rays, held_out)
        if told > CLEARLY_BEAMS:
            return beams
        few = samples.thinned(3000)
        mapped = information(self._recipe(few, AUDITION_EFFORT).fit(few), held_out)
        return beams if told > BEAMS_GRACE * mapped else None


def information(field: Field, samples: Samples) -> float:
    """How many nats a sweep tells of its pose: can it pick that out from among the others' poses?

    The rivals take their place from one sweep and their heading from another.
    """
    rng, ratios = np.random.default_rng(0), []
    no_drift = np.zeros(samples.snr.shape[1], dtype=np.float32)
    for pose, channel, snr in zip(samples.pose, samples.channel.tolist(), samples.snr, strict=True):
        place, heading = rng.integers(len(samples), size=(2, AUDITION_POSES))
        poses = np.vstack([samples.pose[place, :2].T, samples.pose[heading, 2]]).copy()
        poses[:, 0] = pose
        scores = field.fit(poses, Sweep(channel, snr, no_drift)).log_likelihood
        ratios.append(scores - scores[0])
    surprise = min(float(logsumexp(temper * np.array(ratios), axis=1).mean()) for temper in TEMPERS)
    return float(np.log(AUDITION_POSES)) - surprise
