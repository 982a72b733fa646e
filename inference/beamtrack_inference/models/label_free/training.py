"""Learn a model from sweeps, a few anchors and, where there is some, odometry. No pose is read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress, stage
from beamtrack_collector.records import Floats, Poses, Singles
from beamtrack_inference.core.dataset import Dataset
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.models.label_free.anchors import (
    Chart,
    Registration,
    miss_findings,
    refuse_outlier,
    register,
    usable_anchors,
)
from beamtrack_inference.models.label_free.features import Features, descriptors
from beamtrack_inference.models.label_free.kernel import (
    Kernel,
    KernelMap,
    Matrix,
    blocks,
    pick_landmarks,
)
from beamtrack_inference.models.label_free.keyframes import SEGMENT_GAP, Keyframes, find_time_scale
from beamtrack_inference.models.label_free.known import Known
from beamtrack_inference.models.label_free.odometry import Steps, close_loops
from beamtrack_inference.models.label_free.pose_graph import Reckoning
from beamtrack_inference.models.label_free.prior import Motion
from beamtrack_inference.models.label_free.readout import Labels, Ridge, log_variance, side_by_side
from beamtrack_inference.models.label_free.runtime import (
    CORRELATION_TIME,
    LabelFree,
    Settings,
    smoothed,
)
from beamtrack_inference.models.label_free.spectral import spectral

SWEEP_LANDMARKS, CHART_LANDMARKS, READOUT_LANDMARKS = 500, 500, 1200
SWEEP_OUTPUTS, CHART_OUTPUTS = 12, 24
SWEEP_PENALTY = 5.0
"""For all sweeps together, not for each, so that a short recording gets a smoother map."""
CHART_PENALTY = 1e-3
"""For each keyframe."""
SMALLEST_ENTRY = 0.01
"""Below the paper's 0.1, because noise alone sets the farthest sweeps apart."""
LOOP_RIDGE = 0.1
POWERS = (1, 2, 4)
"""Each gives a chart: the slow features, weighted by their cost to minus this power."""
DEGREES_OF_FREEDOM = 8
"""Of a label's error, which is Student's t since a few anchors tell its size only roughly."""
LEAST_ODOMETRY_WEIGHT = 0.1
"""With less, the anchors speak against the odometry."""
NO_ANCHORS = Poses.from_rows([])
JITTERS = 10.0 ** np.arange(-4, 0, 0.5)


@dataclass(frozen=True)
class Trainer:
    """The steps of training, over one set of keyframes."""

    keyframes: Keyframes
    time_scale: float
    effort: float
    rng: np.random.Generator

    def kernel(self, rows: Matrix, landmarks: int) -> Kernel:
        """The work grows with the square of the landmarks, so they grow with the effort's root."""
        count = round(landmarks * min(max(self.effort, 0.01), 8) ** 0.5)
        return Kernel.on(pick_landmarks(rows, count, self.rng), SMALLEST_ENTRY)

    @property
    def motion(self) -> Motion:
        """As much jitter as motion: sweeps are far from the paper's noiseless measurements."""
        return Motion.wandering(CORRELATION_TIME * self.time_scale, jitter=1)

    def smoothed(self, values: Floats, noise: float | Floats) -> tuple[Floats, Floats]:
        timeline = self.keyframes.timeline
        return smoothed(timeline, values, np.full(len(timeline), noise), self.time_scale)

    def embed(self, channel: int) -> KernelMap:
        """The slow features of one channel's sweeps, each scaled by its share that is not noise."""
        parts = [each.sweeps[each.sweeps.channel == channel] for each in self.keyframes.segments]
        rows = np.vstack([descriptors(part.snr) for part in parts])
        timeline = self.keyframes.on_timeline([part.time for part in parts])
        kernel, penalty = self.kernel(rows, SWEEP_LANDMARKS), SWEEP_PENALTY / len(rows)
        slow, costs = spectral(timeline, rows, kernel, self.motion, penalty, SWEEP_OUTPUTS)
        return slow.scaled(np.maximum(1 - costs, 0))

    def measure(self, features: Features) -> Singles:
        pairs = zip(self.keyframes.segments, self.keyframes.times, strict=True)
        return np.vstack(
            [features(each.sweeps, own[block]) for each, own in pairs for block in blocks(len(own))]
        )

    def chart(self, rows: Singles) -> list[Chart]:
        """Charts of the slow features and last, where there is enough of it, of the odometry."""
        timeline, kernel = self.keyframes.timeline, self.kernel(rows, CHART_LANDMARKS)
        mapping, costs = spectral(timeline, rows, kernel, self.motion, CHART_PENALTY, CHART_OUTPUTS)
        if len(costs) < 2 or costs[1] > 1:
            raise BeamtrackError("the sweeps show no movement; record the station as it drives")
        slow = self.smoothed(mapping(rows), 0.02)[0]
        charts = [Chart(slow * (costs[0] / costs) ** power) for power in POWERS]
        steps = Steps.between(self.keyframes.odometry(), np.diff(timeline) < SEGMENT_GAP / 2)
        if steps.usable:
            fitted = Ridge(rows, kernel).whitened(LOOP_RIDGE)
            charts.append(Chart(close_loops(steps, slow, fitted), metric=True))
        return charts

    def labels(self, xy: Floats, variance: Floats) -> Labels:
        spread = np.sqrt(
            variance * DEGREES_OF_FREEDOM / self.rng.chisquare(DEGREES_OF_FREEDOM, len(xy))
        )
        errors = spread[:, None] * self.rng.standard_normal(xy.shape)
        return Labels(xy, self.smoothed(xy, 1e-3)[1], variance, errors)

    def fit_live(self, rows: Singles, labels: Labels) -> tuple[KernelMap, float]:
        """The map from earlier sweeps alone, and the variance of its velocity."""
        earlier = np.ascontiguousarray(rows[:, : rows.shape[1] // 2])
        ridge = Ridge(earlier, self.kernel(earlier, READOUT_LANDMARKS))
        (position, xy), (motion, velocity) = ridge.fit(labels.xy), ridge.fit(labels.velocity)
        spread, _ = log_variance(ridge, xy - labels.xy, labels)
        drift = float(np.mean((velocity - labels.velocity) ** 2))
        return side_by_side(position, spread, motion), drift

    def fit_smooth(self, rows: Singles, labels: Labels) -> tuple[KernelMap, float]:
        """The map from sweeps on both sides, and the jitter under which to smooth its output."""
        ridge = Ridge(rows, self.kernel(rows, READOUT_LANDMARKS))
        position, xy = ridge.fit(labels.xy)
        noise = np.exp(log_variance(ridge, xy - labels.xy, labels)[1])
        noise /= np.median(noise)
        misses = [self.smoothed(xy, jitter * noise)[0] - labels.xy for jitter in JITTERS]
        best = np.linalg.norm(misses, axis=2).sum(axis=1).argmin()
        spread, held_out = log_variance(ridge, misses[best], labels)
        return side_by_side(position, spread), float(JITTERS[best] / np.exp(np.median(held_out)))


@dataclass(frozen=True, eq=False)
class Charted:
    """A drive whose keyframes have rough places."""

    trainer: Trainer
    embeddings: list[KernelMap]
    rows: Singles
    charts: list[Chart]
    odometry: Reckoning
    anchors: Poses
    known: Known
    registered: Registration | None
    """None without three anchors."""

    @property
    def keyframes(self) -> Keyframes:
        return self.trainer.keyframes

    @property
    def odometry_weight(self) -> float:
        return self.registered.metric_share if self.registered else float(self.charts[-1].metric)

    @property
    def follows_odometry(self) -> bool:
        return self.odometry.usable and self.odometry_weight > LEAST_ODOMETRY_WEIGHT

    @property
    def findings(self) -> dict[str, Any]:
        return {
            "time_scale_s": round(self.trainer.time_scale, 3),
            "odometry_weight": round(self.odometry_weight, 3),
        }


def chart(dataset: Dataset, options: Options, progress: Progress) -> Charted:
    routers, anchors = options.router_at or {}, options.anchors
    if unknown := sorted(routers.keys() - dataset.inputs.routers):
        heard = ", ".join(dataset.inputs.routers)
        raise BeamtrackError(f"--router-at names {unknown[0]}, but the recordings have {heard}")
    anchors = NO_ANCHORS if anchors is None else usable_anchors(anchors, alone=not routers)
    time_scale = find_time_scale(dataset.whole)
    keyframes = Keyframes.of(dataset.whole, time_scale)
    known = Known.of(anchors, keyframes.times_of(anchors, slack=2 * time_scale), routers)
    trainer = Trainer(keyframes, time_scale, options.effort, np.random.default_rng(options.seed))

    embeddings, channels = [], len(dataset.inputs.channels)
    for channel in range(channels):
        progress(0.6 * channel / channels, "finding what changes slowly in the sweeps")
        embeddings.append(trainer.embed(channel))
    progress(0.6, "charting the drive")
    rows = trainer.measure(Features(embeddings, time_scale))
    charts, registered = trainer.chart(rows), None
    if len(anchors) and not routers:
        registered = register(charts, keyframes.timeline, known.times, anchors.xy)
        refuse_outlier(anchors, registered.misses)
    odometry = Reckoning.of(keyframes)
    charted = Charted(trainer, embeddings, rows, charts, odometry, anchors, known, registered)
    if routers and not charted.follows_odometry:
        raise BeamtrackError(
            "--router-at needs odometry with headings for most of the drive; add it with "
            "`beamtrack align --source none`, or give --anchors instead"
        )
    return charted


def read_out(charted: Charted, progress: Progress) -> Weights:
    """The model for a drive without odometry: kernel maps from sweeps to the charted places."""
    trainer, charts, findings = charted.trainer, charted.charts, charted.findings
    if registered := charted.registered:
        labels = trainer.labels(registered.xy, registered.variance)
        findings |= miss_findings(charted.anchors, registered.misses)
    else:
        xy = (charts[-1] if charts[-1].metric else charts[0]).values[:, :2]
        labels = trainer.labels(xy, np.zeros(len(xy)))
    progress(0, "learning live positions")
    live, drift = trainer.fit_live(charted.rows, labels)
    progress(0.5, "learning smooth positions")
    both, jitter = trainer.fit_smooth(charted.rows, labels)
    settings = Settings(trainer.time_scale, jitter, drift)
    return LabelFree(charted.embeddings, live, both, settings).weights(findings)


def fit(dataset: Dataset, options: Options, progress: Progress) -> Weights:
    return read_out(chart(dataset, options, stage(progress, 0, 0.5)), stage(progress, 0.5, 1))
