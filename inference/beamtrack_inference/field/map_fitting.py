"""Learn a radio map: a Gaussian process for each sector's SNR, and the chance of hearing it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from beamtrack_collector.records import Floats, Singles, wrap_angle
from beamtrack_inference.field.grid import centres
from beamtrack_inference.field.radio_map import RadioMap
from beamtrack_inference.field.samples import Samples

MAX_VISITS = 1500
MAX_CELLS, MAX_ENTRIES = 8000, 2_000_000
"""Entries are channels x sectors x cells."""
BATCH_VISITS = 300
REACH = 5
"""How many visits' sizes the map reaches beyond the training runs."""
APART_SECONDS = 10.0
"""Sweeps that are closer in time share their errors, so one cannot vouch for the other."""


@dataclass(frozen=True, eq=False)
class Visits:
    """One channel's sweeps, averaged while the station stays put, so waiting adds no weight."""

    time: Tensor
    xy: Tensor
    facing: Tensor
    """(n, 2) The heading's cosine and sine; zero without one."""
    snr: Tensor
    """(n, sectors) Less `usual`."""
    counts: Tensor
    """(n, sectors) How often each was heard."""
    heard: Tensor
    """(n, sectors) The same as a share."""
    usual: Tensor
    """(sectors,)"""

    @classmethod
    def of(cls, samples: Samples, size: float) -> Self:
        yaw = np.nan_to_num(samples.pose[:, 2])
        way = np.hypot(*np.diff(samples.pose[:, :2], axis=0).T) / size
        way += np.abs(wrap_angle(np.diff(yaw))) + np.diff(samples.time) / APART_SECONDS
        progress = np.append(0, np.minimum(way, 1).cumsum())
        starts = np.unique(progress.astype(int), return_index=True)[1]
        kept = np.unique(np.linspace(0, len(starts) - 1, MAX_VISITS).astype(int))

        def total(values: np.ndarray) -> Tensor:
            return torch.from_numpy(np.add.reduceat(values.astype(np.float64), starts)[kept])

        sweeps, counts = total(np.ones((len(samples), 1))), total(np.isfinite(samples.snr))
        snr = total(np.nan_to_num(samples.snr)) / counts
        usual = snr.nanmean(0).nan_to_num(float(snr.nanmean()))
        facing = np.nan_to_num([np.cos(samples.pose[:, 2]), np.sin(samples.pose[:, 2])]).T
        means = (
            total(values) / sweeps
            for values in (samples.time[:, None], samples.pose[:, :2], facing)
        )
        parts = (*means, (snr - usual).nan_to_num(), counts, counts / sweeps, usual)
        return cls(*(part.float() for part in parts))


@dataclass(frozen=True, eq=False)
class Kernel:
    """Variation over long and short distances, with heading and with time, and two noises."""

    log_variances: Tensor
    """(6,) The last is that of a single sweep; the one before, of a visit."""
    log_lengths: Tensor
    """(4,) Metres, and for the last seconds."""

    @classmethod
    def learn(cls, channels: list[Visits], size: float, steps: int, seed: int) -> Self:
        """By marginal likelihood, one sector and one part of the area at a time."""
        spread = sum(float(v.snr[v.counts > 0].square().mean()) for v in channels) / len(channels)
        kernel = cls(
            (torch.tensor([0.6, 0.1, 0.05, 0.05, 0.1, 0.1]) * (spread + 0.1)).log(),
            torch.tensor([30 * size, 5 * size, 15 * size, 3.0]).log(),
        )
        values = [kernel.log_variances.requires_grad_(), kernel.log_lengths.requires_grad_()]
        optimiser = torch.optim.Adam(values)
        rng = np.random.default_rng(seed)
        for step in range(steps):
            visits = channels[step % len(channels)]
            sector = int(rng.choice(torch.nonzero(visits.counts)[:, 1].numpy()))
            rows = torch.nonzero(visits.counts[:, sector])[:, 0]
            away = (visits.xy[rows] - visits.xy[rng.choice(rows.numpy())]).norm(dim=1)
            rows = rows[(away * torch.from_numpy(rng.uniform(0.2, 1, len(rows)))).argsort()]
            rows = rows[:BATCH_VISITS]
            factor = kernel.factor(kernel.among(visits, rows), visits.counts[rows, sector])
            white = torch.linalg.solve_triangular(
                factor, visits.snr[rows, sector, None], upper=False
            )
            optimiser.param_groups[0]["lr"] = 0.12 * (1 - step / steps)
            optimiser.zero_grad()
            torch.autograd.backward(white.square().sum() / 2 + factor.diagonal().log().sum())
            optimiser.step()
        return cls(*(value.detach() for value in values))

    def spatial(self, xy: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
        """The part that holds for any heading, and the part that turns with it (Matern 3/2)."""
        distance = torch.cdist(xy, others, compute_mode="donot_use_mm_for_euclid_dist")
        long, short, turning = (
            (1 + scaled) * torch.exp(log_variance - scaled)
            for log_variance, log_length in zip(
                self.log_variances, self.log_lengths[:3], strict=False
            )
            for scaled in [(distance * torch.exp(-log_length)).clamp(max=30)]
        )
        return long + short, turning

    def among(self, visits: Visits, rows: Tensor) -> Tensor:
        xy, facing, time = visits.xy[rows], visits.facing[rows], visits.time[rows]
        fixed, turning = self.spatial(xy, xy)
        apart = ((time - time.T).abs() * torch.exp(-self.log_lengths[3])).clamp(max=30)
        return fixed + turning * (facing @ facing.T) + torch.exp(self.log_variances[3] - apart)

    def factor(self, covariance: Tensor, counts: Tensor) -> Tensor:
        variances = self.log_variances.exp()
        noise = variances[4] + variances[5] / counts + 1e-3 * variances.sum()
        factor: Tensor = torch.linalg.cholesky(covariance + noise.diag())
        return factor


@dataclass(frozen=True, eq=False)
class MapRecipe:
    """All that is costly to choose, so that maps of parts of the data are quick to make."""

    bounds: Singles
    size: float
    """Metres: the extent of a visit."""
    kernel: Kernel
    channels: int
    smoothed_share: float = 0.5
    """How much of a kernel mean is blended into the Gaussian process."""

    @classmethod
    def learn(
        cls, samples: Samples, bounds: Singles, channels: int, effort: float, seed: int
    ) -> Self:
        size = float(np.ptp(bounds, axis=0).max()) / 100
        visits = [
            Visits.of(samples[samples.channel == c], size) for c in np.unique(samples.channel)
        ]
        return cls(
            bounds, size, Kernel.learn(visits, size, max(round(400 * effort), 30), seed), channels
        )

    def fit(self, samples: Samples) -> RadioMap:
        sectors = samples.snr.shape[1]
        most = min(MAX_CELLS, MAX_ENTRIES // (self.channels * sectors))
        cell_of, places = self._cells(samples, most)
        means = np.zeros((self.channels, 3, sectors, len(places)), dtype=np.float32)
        variances = np.full((self.channels, len(places)), 1e4, dtype=np.float32)
        log_odds = np.zeros_like(means[:, 0])
        for channel in range(self.channels):
            if len(some := samples[samples.channel == channel]):
                visits = Visits.of(some, self.size)
                means[channel], variances[channel] = self._predict(visits, places)
                log_odds[channel] = self._hearing(visits, places)
        return RadioMap(self.bounds, cell_of, means, variances, log_odds)

    def _cells(self, samples: Samples, most: int) -> tuple[np.ndarray, Tensor]:
        """The finest grid that has at most so many cells near the runs; and a cell far away."""
        tree, size = KDTree(samples.pose[:, :2]), self.size / 4
        while True:
            grid = centres(self.bounds, size)
            reach = REACH * self.size + size
            near = tree.query(grid, distance_upper_bound=reach)[0] < reach
            if near.sum() <= max(most, 16):
                break
            size *= max(np.sqrt(near.sum() / max(most, 16)), 1.05)
        places: Floats = np.vstack([self.bounds[1] + 1000 * self.size, grid[near]])
        cell_of = near.cumsum().reshape(near.shape) * near
        return cell_of.astype(np.int32), torch.from_numpy(places).float()

    def _predict(self, visits: Visits, places: Tensor) -> tuple[Tensor, Tensor]:
        kernel, everything = self.kernel, torch.arange(len(visits.xy))
        covariance = kernel.among(visits, everything)
        weights = torch.zeros_like(visits.snr)
        patterns, pattern_of = torch.unique(visits.counts, dim=1, return_inverse=True)
        for index, counts in enumerate(patterns.T):
            rows, sectors = torch.nonzero(counts), torch.nonzero(pattern_of == index).T
            factor = kernel.factor(covariance[rows, rows.T], counts[rows[:, 0]])
            weights[rows, sectors] = torch.cholesky_solve(visits.snr[rows, sectors], factor)
        fixed, turning = kernel.spatial(visits.xy, places)
        cos, sin = (weights.T * part for part in visits.facing.T)
        means = torch.stack(
            [weights.T @ fixed + visits.usual[:, None], cos @ turning, sin @ turning]
        )
        # Between the runs the process falls back to the usual SNR, while a kernel mean holds that
        # of the nearest run. A blend may confuse rooms less often.
        held = self._smoothed(visits, places, visits.snr, visits.counts.sign(), prior=1e-6)
        means[0] += self.smoothed_share * (held + visits.usual[:, None] - means[0])
        factor = kernel.factor(covariance, visits.counts.amax(1))
        known = torch.linalg.solve_triangular(factor, fixed, upper=False).square().sum(0)
        variances = kernel.log_variances.exp()
        return means, (variances[:2].sum() - known).clamp(min=0) + variances[2] / 2 + variances[
            3:
        ].sum()

    def _smoothed(
        self, visits: Visits, places: Tensor, values: Tensor, known: Tensor, prior: float
    ) -> Tensor:
        """(sectors, places) Kernel means, drawn to 0 by `prior` visits, at the width that best
        predicts other passes."""

        def means(squares: Tensor, width: float) -> Tensor:
            weights = (1 + squares / width**2) ** -4
            return weights @ (values * known) / (weights @ known + prior)

        among = torch.cdist(visits.xy, visits.xy).square()
        among[(visits.time - visits.time.T).abs() < APART_SECONDS] = torch.inf
        width = min(
            (self.size * 1.6**power for power in range(1, 11)),
            key=lambda width: float(((means(among, width) - values).square() * known).sum()),
        )
        return means(torch.cdist(places, visits.xy).square(), width).T

    def _hearing(self, visits: Visits, places: Tensor) -> Tensor:
        usual, everywhere = visits.heard.mean(0), torch.ones_like(visits.heard)
        excess = self._smoothed(visits, places, visits.heard - usual, everywhere, prior=0.1)
        return (usual[:, None] + excess).clamp(0.003, 0.99).logit()
