"""How the default DDND is trained."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import silu

from beamtrack_collector.records import POSE_RATE, Floats, Integers
from beamtrack_inference.core.dataset import Dataset, Segment
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.models.ddnd.default.bins import HORIZON, SMOOTH_BINS, bin_windows
from beamtrack_inference.models.ddnd.default.losses import Places, pose_loss, weighted_mean
from beamtrack_inference.models.ddnd.default.network import Network, Scales
from beamtrack_inference.models.ddnd.default.sampling import Batch, Sampler
from beamtrack_inference.models.ddnd.onnx_export import export
from beamtrack_inference.models.ddnd.recipe import tensors

BATCH = 32
ROLLOUTS = 128
LEARNING_RATE = 0.01
PLACES_WEIGHT = WAVEFORM_WEIGHT = 0.05
STEPS = 5_200
"""If embedding the sweeps cost nothing."""
STEPS_PER_SWEEP = 0.4
VALIDATION_WINDOWS = 256


def measure(dataset: Dataset) -> Scales:
    xy = np.concatenate([segment.poses.xy for segment in dataset.train])
    snr = np.concatenate([segment.sweeps.snr for segment in dataset.train])
    spread = max(float(np.sqrt(xy.var(axis=0).sum())), 0.1)
    moves = np.linalg.norm(xy[POSE_RATE // 2 :] - xy[: -(POSE_RATE // 2)], axis=1)
    # A bin is short enough that the station crosses little of the site in it.
    crossing = 0.15 * spread / max(2 * float(np.quantile(moves, 0.75)), 1e-3)
    interval = sum(segment.end - segment.start for segment in dataset.train) / len(snr)
    return Scales(
        sectors=len(dataset.inputs.sectors),
        channels=len(dataset.inputs.channels),
        snr_mean=float(np.nanmean(snr)),
        snr_spread=max(float(np.nanstd(snr)), 0.1),
        origin=(float(xy[:, 0].mean()), float(xy[:, 1].mean())),
        spread=spread,
        step=float(np.clip(max(crossing, interval / 2), 0.1, 1.0)),
        heading=any(np.isfinite(segment.poses.yaw).any() for segment in dataset.train),
    )


class DefaultRecipe:
    averaged_share = 0.1

    def __init__(self, dataset: Dataset, options: Options) -> None:
        earlier = options.start_from
        self.scales = Scales(**earlier.settings["scales"]) if earlier else measure(dataset)
        self.device = options.device
        self.rng = np.random.default_rng(options.seed)
        self.sampler = Sampler(dataset.train, self.scales, self.rng)
        self.network = Network(self.scales).to(self.device)
        self.places = Places(self.sampler.poses.xy, self.rng).to(self.device)
        self.peak_rate = LEARNING_RATE / (5 if earlier else 1)
        self.optimizer: torch.optim.Optimizer = torch.optim.AdamW(
            [*self.network.parameters(), *self.places.parameters()],
            betas=(0.9, 0.98),
            weight_decay=0.05,
            fused=True,
        )
        self.steps = self._steps(options.effort)
        self._validation = self._validation_windows(dataset.validation)

    def _steps(self, effort: float) -> int:
        """As many as the time allows, or as the data bears. A brief training is not cut further."""
        sweep_cost = self.sampler.sweeps_per_bin * (1 + self.scales.sectors / 72)
        affordable = STEPS / (1 + sweep_cost / 11)
        useful = min(affordable, 400 + STEPS_PER_SWEEP * len(self.sampler.time))
        steps = effort * affordable / (1 + min(effort, 1) * (affordable / useful - 1))
        return max(1, round(steps))

    def learning_rate(self, done: float) -> float:
        """Up over a twentieth of the steps, level, then down to zero over the last 70%."""
        return self.peak_rate * min(0.05 + done / 0.05, 1, (1 - done) / 0.7)

    def loss(self) -> Tensor:
        network, batch = self.network, self.sampler.draw(BATCH)
        feed = tensors(batch.feed, self.device)
        embedded = network.embed(feed["snr"], feed["channel"])
        bins, filled = network.pool(embedded, feed["age"], feed["slot"], feed["count"])
        states = network.filter(bins, filled)
        live = network.to_live(states)
        smooth = network.smoothed(bins, filled, states, live)

        ages = np.arange(SMOOTH_BINS - 1.0, -1, -1)[:, None]
        truth = self._labels(batch, np.arange(BATCH), ages)
        # Most answers are given with a long past, so the first bins count for less.
        past = (filled[..., 0].cumsum(0) / 10).clamp(max=1)
        loss = pose_loss(network.decode(live), truth, past)
        loss += pose_loss(network.decode(smooth), truth, torch.ones_like(past))
        if len(batch.window):
            loss += self._rollout_loss(batch, feed, live, past)
            at_sweeps = self._labels(batch, batch.window, batch.age)
            loss += PLACES_WEIGHT * self.places.loss(
                self.places.of_sweep(silu(embedded)), at_sweeps
            )
        return loss

    def _rollout_loss(
        self, batch: Batch, feed: dict[str, Tensor], live: Tensor, past: Tensor
    ) -> Tensor:
        """Follow the latent ODE from the ends of some bins, and decode poses and later sweeps."""
        sweep = self.rng.integers(len(batch.window), size=ROLLOUTS)
        slot, window = batch.feed["slot"][sweep], batch.window[sweep, None]
        age = np.floor(batch.age[sweep, None])
        later = np.minimum(sweep + self.rng.integers(1, 6, ROLLOUTS), len(batch.window) - 1)
        until_later = age - batch.age[later, None]
        reached = (
            (batch.window[later, None] == window) & (until_later >= 0) & (until_later <= HORIZON)
        )
        ahead = HORIZON * ((np.arange(5) + self.rng.random((ROLLOUTS, 5))) / 5) ** 2
        times = np.hstack([ahead, until_later * reached])
        path = self.network.roll(live.flatten(0, 1)[slot], self._tensor(times))
        weight = past.flatten()[slot, None] / (1 + self._tensor(times) / 4)
        truth = self._labels(batch, window, age - times)
        loss = pose_loss(self.network.decode(path), truth, weight)

        snr = feed["snr"][later]
        decoded = self.network.decode_snr(path[:, -1], feed["channel"][later])
        error = (decoded - snr.nan_to_num()).abs() / self.scales.snr_spread
        return loss + WAVEFORM_WEIGHT * weighted_mean(error, ~snr.isnan() * self._tensor(reached))

    def _tensor(self, array: ArrayLike) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def _labels(self, batch: Batch, window: Integers, age: Floats) -> Tensor:
        return self._tensor(self.sampler.labels(batch, window, age))

    def _validation_windows(
        self, segments: Sequence[Segment]
    ) -> tuple[dict[str, Tensor], Tensor] | None:
        step = self.scales.step
        span = SMOOTH_BINS * step
        ends = [
            (segment, min(end, segment.end))
            for segment in segments
            for end in np.arange(segment.start, segment.end, span / 4) + span / 4
        ]
        if not ends:
            return None
        ends = ends[:: 1 + len(ends) // VALIDATION_WINDOWS]
        windows = [segment.sweeps.between(end - span, end) for segment, end in ends]
        feed = bin_windows(windows, [end for _, end in ends], step, SMOOTH_BINS)
        before = step * np.arange(SMOOTH_BINS - 1, -1, -1)
        truth = np.stack([segment.poses.at(end - before).xy for segment, end in ends], 1)
        return tensors(feed, self.device), self._tensor(truth - self.scales.origin)

    def validation_error(self, network: Network) -> float:
        """Over the later half of each window, which runs from smooth answers to a live one."""
        if self._validation is None:
            return np.nan
        feed, truth = self._validation
        errors = (network.smooth(**feed)[0][..., :2] - truth).norm(dim=2)
        return float(errors[SMOOTH_BINS // 2 :].nanmean())

    def export(self) -> Weights:
        example = tensors(self.sampler.draw(BATCH).feed)
        graphs = {
            "live": export(self.network.live, example, count=2),
            "smooth": export(self.network.smooth, example, count=2),
        }
        return Weights(graphs, {"design": "default", "scales": asdict(self.scales)})
