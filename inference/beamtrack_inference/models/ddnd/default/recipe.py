"""How the default DDND is trained."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from beamtrack_api.errors import BeamtrackError
from beamtrack_inference.core.dataset import Dataset, Segment
from beamtrack_inference.core.estimator import Weights, Window
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.models.ddnd.default.bins import (
    HORIZON,
    KNOWN,
    LIVE_BINS,
    SMOOTH_BINS,
    moves_along,
)
from beamtrack_inference.models.ddnd.default.drives import TICKS
from beamtrack_inference.models.ddnd.default.estimator import Feeder
from beamtrack_inference.models.ddnd.default.losses import (
    Places,
    bearing_loss,
    fitted_loss,
    pose_loss,
    weighted_mean,
)
from beamtrack_inference.models.ddnd.default.network import (
    INPUTS,
    SWEEP_INPUTS,
    Binned,
    Network,
)
from beamtrack_inference.models.ddnd.default.sampling import Batch, Sampler
from beamtrack_inference.models.ddnd.default.scales import Scales, measure, with_geometry
from beamtrack_inference.models.ddnd.default.soap import Soap
from beamtrack_inference.models.ddnd.onnx_export import export
from beamtrack_inference.models.ddnd.recipe import tensors

BATCH, ROLLOUTS, FITTED_BINS = 32, 80, 4
SMOOTHER_EVERY = 4
"""The smoother learns at one step in so many, since it costs as much as all the rest."""
LEARNING_RATE = 0.007
FITTED_WEIGHT, MOVE_WEIGHT, WAVEFORM_WEIGHT, KL_WEIGHT = 2.0, 0.1, 0.05, 1e-5
PLACES_WEIGHT, BEARING_WEIGHT = 0.05, 0.05
"""Of the terms of the loss, against that of the decoded poses."""
STEPS = 3_000
"""At an effort of 1 on sparse data. More sweeps in a bin make a step dearer, and fewer."""
USUAL_TURN = 0.3
"""Radians in a bin."""
VALIDATION_WINDOWS = 128


class DefaultRecipe:
    averaged_share = 0.1

    def __init__(self, dataset: Dataset, options: Options) -> None:
        earlier, referee = options.start_from, dataset.referee
        assert referee
        if earlier and "stride" not in earlier.settings["scales"]:
            raise BeamtrackError("the model to continue from is of format 1; train a new one")
        scales = (
            Scales(**earlier.settings["scales"])
            if earlier
            else measure(dataset, referee, options.without)
        )
        self.scales, self.device = with_geometry(scales, referee), options.device
        self.rng = np.random.default_rng(options.seed)
        self.sampler = Sampler(
            dataset.train, self.scales, referee, np.random.default_rng([options.seed, 1])
        )
        self.network = Network(self.scales).to(self.device)
        self.places = Places(self.sampler.drives.poses.xy, self.rng).to(self.device)
        self.peak_rate = LEARNING_RATE / (5 if earlier else 1)
        self.optimizer: torch.optim.Optimizer = Soap(
            [*self.network.parameters(), *self.places.parameters()]
        )
        sweep_cost = self.sampler.sweeps_per_bin * (1 + self.scales.sectors / 72)
        self.steps = max(1, round(options.effort * STEPS / (1 + sweep_cost / 20)))
        self._example, self._done = self.sampler.draw(BATCH), 0
        self._batches = ahead(partial(self.sampler.draw, BATCH))
        self._validation = self._validation_windows(dataset.validation)

    def learning_rate(self, done: float) -> float:
        """Up over a twentieth of the steps, level, then down to zero over the last 70%."""
        return self.peak_rate * min(0.05 + done / 0.05, 1, (1 - done) / 0.7)

    def loss(self) -> Tensor:
        network, batch = self.network, next(self._batches)
        feed, self._done = tensors(batch.feed, self.device), self._done + 1
        embedded = network.embed(*(feed[name] for name in SWEEP_INPUTS))
        bins = network.pool(embedded, feed)
        states = network.filter(bins)
        mean, log_deviation = network.believe(bins, states)
        live = mean + log_deviation.exp() * torch.randn_like(mean)  # equation 14

        ages = np.arange(SMOOTH_BINS - 1.0, -1, -1)[:, None]
        truth = self._tensor(batch.truth(np.arange(BATCH), ages))
        # Most answers are given with a long past, so the first bins count for less.
        past = (bins.filled[..., 0].cumsum(0) / 10).clamp(max=1)
        divergence = (mean.square() + (2 * log_deviation).exp() - 1) / 2 - log_deviation
        loss = KL_WEIGHT * divergence.sum(2).mean()
        loss += self._pose_loss(batch, bins, live, truth, past, later=False)
        if self._done % SMOOTHER_EVERY == 0:
            smooth = network.smoothed(bins, states, live)
            loss += self._pose_loss(batch, bins, smooth, truth, torch.ones_like(past), later=True)
        if len(batch.window):
            loss += self._rollout_loss(batch, feed, live, past)
            loss += self._sweep_loss(batch, feed, embedded)
        return loss

    def _sweep_loss(self, batch: Batch, feed: dict[str, Tensor], embedded: Tensor) -> Tensor:
        """What single sweeps tell of the place, and of the bearing."""
        some, network = slice(None, None, 3), self.network
        truth = self._tensor(batch.truth(batch.window[some], batch.age[some]))
        embedded = embedded[some]
        loss = PLACES_WEIGHT * self.places.loss(self.places.of_sweep(embedded), truth)
        if self.scales.routers:
            read = network.bearing(embedded, feed["readings"][some])
            routers = network.routers(embedded)
            loss += BEARING_WEIGHT * bearing_loss(*read, truth, feed["channel"][some], routers)
        return loss

    def _pose_loss(
        self,
        batch: Batch,
        bins: Binned,
        latent: Tensor,
        truth: Tensor,
        weight: Tensor,
        *,
        later: bool,
    ) -> Tensor:
        """Of the poses that are decoded in every bin, and of those that are fitted in a few."""
        decoded, scales = self.network.decode(latent), self.scales
        chosen = self.rng.integers(SMOOTH_BINS // 5, SMOOTH_BINS, FITTED_BINS)
        at = torch.as_tensor(chosen, device=self.device)
        fitted = self.network.fitted(bins, decoded, at, later=later)
        loss = pose_loss(decoded, truth, weight, scales.spread)
        loss += FITTED_WEIGHT * fitted_loss(fitted, truth[at], weight[at], scales.spread)
        moves = self._tensor(moves_along(batch.paths[:, ::TICKS].swapaxes(0, 1)))
        sizes = moves.new_tensor([scales.stride, scales.stride, USUAL_TURN])
        error = ((decoded.move - moves[..., :KNOWN]) / sizes).abs().mean(2)
        return loss + MOVE_WEIGHT * weighted_mean(error, moves[..., KNOWN] * weight)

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
        later_times = HORIZON * ((np.arange(5) + self.rng.random((ROLLOUTS, 5))) / 5) ** 2
        times = self._tensor(np.hstack([0 * age, later_times, until_later * reached]))
        path = self.network.roll(
            live.flatten(0, 1)[slot], feed["control"].flatten(0, 1)[slot], times
        )
        decoded = self.network.decode(path)
        truth = self._tensor(batch.truth(window, age - times.cpu().numpy()))
        # A forecast starts at the fitted pose, so what counts is the move from there.
        moved = decoded._replace(xy=decoded.xy - decoded.xy[:, :1] + truth[:, :1, :2].nan_to_num())
        weight = past.flatten()[slot, None] / (1 + times / 4) * ~truth[:, :1, 0].isnan()
        loss = pose_loss(moved, truth, weight, self.scales.spread)
        if self.scales.without == "waveform decoder":
            return loss
        snr = feed["snr"][later]
        decoded_snr = self.network.decode_snr(path[:, -1], feed["channel"][later])
        error = (decoded_snr - snr.nan_to_num()).abs() / self.scales.snr_spread
        return loss + WAVEFORM_WEIGHT * weighted_mean(error, ~snr.isnan() * self._tensor(reached))

    def _tensor(self, array: ArrayLike) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def _validation_windows(
        self, segments: Sequence[Segment]
    ) -> tuple[list[Tensor], Tensor] | None:
        """Each twice: with its odometry, and without."""
        span = LIVE_BINS * self.scales.step
        ends = [
            (s, end)
            for s in segments
            for end in s.sweeps.time[s.sweeps.time >= min(s.start + span / 3, s.end)]
        ]
        if not ends:
            return None
        ends = ends[:: 1 + len(ends) // VALIDATION_WINDOWS]
        windows = [
            Window(segment.sweeps.between(end - span, end), odometry.between(end - 2 * span, end))
            for segment, end in ends
            for odometry in (segment.odometry, NO_ODOMETRY)
        ]
        feeder = Feeder(self.scales.step, self.sampler.bearings, self.scales.stride)
        feed = tensors(
            feeder.feed(windows, [w.sweeps.time[-1] for w in windows], LIVE_BINS), self.device
        )
        truth = np.vstack([segment.poses.at(np.array([end, end])).xy for segment, end in ends])
        return [feed[name] for name in INPUTS], self._tensor(truth - self.scales.origin)

    def validation_error(self, network: Network) -> float:
        if self._validation is None:
            return np.nan
        inputs, truth = self._validation
        return float((network.live(*inputs)[:, 0, :2] - truth).norm(dim=1).nanmean())

    def export(self) -> Weights:
        feed, bearings = tensors(self._example.feed), self.sampler.bearings
        example = {name: feed[name] for name in INPUTS}
        arrays: dict[str, NDArray[Any]] = {
            "live": export(self.network.live, example, count=2, control=2),
            "smooth": export(self.network.smooth, example, count=2, control=2),
            "shapes": bearings.shapes,
            "pattern_of": bearings.pattern_of,
        }
        return Weights(arrays, {"design": "default", "scales": asdict(self.scales)})


def ahead(draw: Callable[[], Batch]) -> Iterator[Batch]:
    """Each batch is drawn on another thread while the one before it is learnt."""
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(draw)
        while True:
            batch, waiting = waiting.result(), pool.submit(draw)
            yield batch
