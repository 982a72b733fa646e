"""How the default DDND is trained."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from beamtrack_collector.records import POSE_RATE, Floats
from beamtrack_inference.dataset import Dataset, Segment
from beamtrack_inference.ddnd.bins import HORIZON, SMOOTH_BINS, bin_windows
from beamtrack_inference.ddnd.export import export
from beamtrack_inference.ddnd.knobs import K
from beamtrack_inference.ddnd.network import EMBEDDING, LATENT, Decoded, Network, Scales
from beamtrack_inference.ddnd.recipe import tensors
from beamtrack_inference.ddnd.sampling import Batch, Sampler
from beamtrack_inference.estimator import Weights
from beamtrack_inference.kinds import Options

BATCH = K("batch", 32)
ROLLOUTS = K("rollouts", 128)
PLACES = K("places", 96)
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
    def __init__(self, dataset: Dataset, options: Options) -> None:
        earlier = options.start_from
        self.scales = Scales(**earlier.settings["scales"]) if earlier else measure(dataset)
        self.device = options.device
        self.rng = np.random.default_rng(options.seed)
        self.sampler = Sampler(dataset.train, self.scales, self.rng)
        self.network = Network(self.scales).to(self.device)
        self.places = Places(self.sampler.poses.xy, self.rng).to(self.device)
        self.peak_rate = K("lr", 1e-2) / (5 if earlier else 1)
        self.optimizer: torch.optim.Optimizer = torch.optim.AdamW(
            [*self.network.parameters(), *self.places.parameters()],
            betas=(0.9, 0.98),
            weight_decay=K("wd", 0.05),
            fused=True,
        )
        self.steps = max(1, round(options.effort * min(6000, len(self.sampler.time))))
        self._validation = self._validation_windows(dataset.validation)

    def learning_rate(self, done: float) -> float:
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
            loss += K("aux", 0.05) * self.places.loss(
                self.places.of_sweep(silu(embedded)), at_sweeps
            )
        if K("aux2", 0.0):
            loss += K("aux2", 0.0) * self.places.loss(self.places.of_state(live), truth)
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
        loss = pose_loss(
            self.network.decode(path), self._labels(batch, window, age - times), weight
        )

        snr = feed["snr"][later]
        error = (
            self.network.decode_snr(path[:, -1], feed["channel"][later]) - snr.nan_to_num()
        ).abs()
        heard = ~snr.isnan() * self._tensor(reached)
        return loss + K("wave", 0.05) * _mean(error, heard) / self.scales.snr_spread

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def _labels(self, batch: Batch, window: np.ndarray, age: Floats) -> Tensor:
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

    def validation_error(self) -> float:
        """Over the later half of each window, which runs from smooth answers to a live one."""
        if self._validation is None:
            return np.nan
        feed, truth = self._validation
        errors = (self.network.smooth(**feed)[0][..., :2] - truth).norm(dim=2)
        return float(errors[SMOOTH_BINS // 2 :].nanmean())

    def export(self) -> Weights:
        example = tensors(self.sampler.draw(BATCH).feed)
        graphs = {
            "live": export(self.network.live, example, count=2),
            "smooth": export(self.network.smooth, example, count=2),
        }
        return Weights(graphs, {"design": "default", "scales": asdict(self.scales)})


class Places(nn.Module):
    """A side task for training only: to tell near which of some places a sweep was taken.

    Unlike a regression, it rewards an embedding for keeping every place that fits a sweep.
    """

    centres: Tensor

    def __init__(self, xy: Floats, rng: np.random.Generator) -> None:
        super().__init__()
        candidates = rng.choice(xy, 4000)
        centres, distance = [], np.full(len(candidates), np.inf)
        for _ in range(PLACES):
            centres.append(candidates[distance.argmax()])
            distance = np.minimum(distance, np.linalg.norm(candidates - centres[-1], axis=1))
        self.width = max(float(distance.max()), 0.01) * K("pw", 1.0)
        self.register_buffer("centres", torch.tensor(np.array(centres), dtype=torch.float32))
        self.of_sweep = nn.Linear(EMBEDDING, PLACES)
        self.of_state = nn.Linear(LATENT, PLACES)

    def loss(self, logits: Tensor, truth: Tensor) -> Tensor:
        xy = truth[..., :2]
        closeness = (
            xy.nan_to_num() @ self.centres.T - self.centres.square().sum(1) / 2
        ) / self.width**2
        closeness = (closeness - closeness.amax(-1, keepdim=True)).clamp(min=-20)
        entropy = -(closeness.softmax(-1) * logits.log_softmax(-1)).sum(-1)
        return _mean(entropy, ~xy[..., 0].isnan())


def pose_loss(pose: Decoded, truth: Tensor, weight: Tensor) -> Tensor:
    """Distances for the estimates, and Student-t likelihoods for the stated uncertainties."""
    known = ~truth[..., ::2].isnan() * weight[..., None]
    error = torch.cat([pose.xy, pose.velocity, pose.heading], -1) - truth.nan_to_num()
    squares = error.square()
    distances = (squares[..., ::2] + squares[..., 1::2] + 1e-5).sqrt()

    dx, dy = error.detach()[..., 0], error.detach()[..., 1]
    turn = distances.detach()[..., 2]
    scaled = torch.stack([dx, dy - pose.shear[..., 0] * dx, turn], -1) * (-pose.log_sigma).exp()
    x, y, yaw = scaled.square().unbind(-1)
    log_x, log_y, log_yaw = pose.log_sigma.unbind(-1)
    position = log_x + log_y + 4 * ((x + y) / 6).log1p()
    heading = log_yaw + 3.5 * (yaw / 6).log1p()
    surprise = torch.stack([position, torch.zeros_like(position), heading], -1)
    terms = (
        distances * distances.new_tensor([1, K("vel", 1.0), K("yaw", 0.2)])
        + K("nll", 0.005) * surprise
    )
    return (terms * known).sum() / known[..., 0].sum().clamp(min=1)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
