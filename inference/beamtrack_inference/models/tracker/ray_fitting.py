"""Learn the station's pattern, and the routers with their mirror images, by gradient descent."""

from collections.abc import Callable
from math import log, pi

import torch
from torch import Tensor

from beamtrack_collector.records import Floats
from beamtrack_inference.models.tracker.rays import (
    ANGLES,
    DECIBEL,
    LOUDEST,
    NEAR_FIELD,
    Rays,
    explain,
)
from beamtrack_inference.models.tracker.samples import Samples

KNOTS = 360
IMAGES, TRIED_IMAGES = 6, 9
SOURCES_APART = 0.5
BATCH = 256
SEARCH_SWEEPS = 1500
RATES = {
    "pattern": 0.07,
    "moves": 0.025,
    "gains": 0.03,
    "levels": 0.1,
    "floor": 0.1,
    "variances": 0.03,
}


def fit_rays(
    samples: Samples, routers: Floats, effort: float, seed: int, progress: Callable[[float], None]
) -> Rays:
    """Start with the direct rays from `routers`, then add the images that explain the most."""
    model = _Model(samples, routers, seed)
    images = max(round(TRIED_IMAGES * min(effort, 1) ** 0.3), 1)
    model.descend(max(round(500 * effort), 150))
    for image in range(images):
        progress((image + 2) / (images + 18))
        model.add_images()
        model.descend(max(round(250 * effort), 30))
    model.drop_weakest()
    model.descend(max(round(4000 * effort), 80), rate=0.5)
    return model.tabulate()


def _waves(steps: int) -> Tensor:
    """(steps, KNOTS - 1) A Fourier basis in which unit normal weights give a plausible pattern."""
    order = torch.arange(1, KNOTS // 2)
    phase = torch.arange(steps)[:, None] * order % steps * (2 * pi / steps)
    size = 1.3 * (1 + (order / 4) ** 2) ** -0.5 / (1 + (order / 36) ** 2)
    return torch.cat([torch.full((steps, 1), 3.0), phase.cos() * size, phase.sin() * size], dim=1)


def _power(decibels: Tensor) -> Tensor:
    return torch.exp(decibels / DECIBEL)


def _look_up(table: Tensor, angle: Tensor, first: Tensor | int = 0) -> Tensor:
    """Interpolate in the KNOTS rows of `table` from `first` on."""
    place = angle * (KNOTS / (2 * pi))
    below, shape = place.detach().floor(), (*angle.shape, table.shape[1])
    low, high = (
        table.index_select(0, (knot.long() % KNOTS + first).flatten()).view(shape)
        for knot in (below, below + 1)
    )
    return torch.lerp(low, high, (place - below)[..., None])


class _Model:
    def __init__(self, samples: Samples, routers: Floats, seed: int) -> None:
        self.pose, self.channel = torch.from_numpy(samples.pose), torch.from_numpy(samples.channel)
        snr = torch.from_numpy(samples.snr).clamp(-LOUDEST, LOUDEST)
        self.snr, self.heard = snr.nan_to_num(), snr.isfinite().float()
        self.random = torch.Generator().manual_seed(seed)
        self.waves = _waves(KNOTS)
        sources = torch.from_numpy(routers).float()
        distance = (sources[self.channel] - self.pose[:, :2]).square().sum(1) + NEAR_FIELD
        level = snr.nanmean(1)
        at_one_metre = level + DECIBEL * distance.log()
        levels = [at_one_metre[self.channel == index].mean() for index in range(len(sources))]
        self.starts = sources[:, None]
        self.values = {
            "pattern": torch.zeros(KNOTS - 1, snr.shape[1]),
            "moves": torch.zeros(len(sources), 1, 2),
            "gains": torch.zeros(len(sources), 1, KNOTS - 1),
            "levels": torch.stack(levels).nan_to_num(float(at_one_metre.mean()))[:, None],
            "floor": level.mean()[None] - 12,
            "variances": torch.tensor([log(8), log(2), log(6), log(6)]),
        }

    def sources(self) -> Tensor:
        # A far image must move further to turn its ray as much.
        leverage = 1 + (self.starts - self.starts[:, :1]).norm(dim=2, keepdim=True) / 3
        sources: Tensor = self.starts + leverage * self.values["moves"]
        return sources

    def pattern(self, waves: Tensor) -> Tensor:
        return _power(waves @ self.values["pattern"])

    def gains(self, waves: Tensor) -> Tensor:
        return _power(0.5 * self.values["gains"] @ waves.T + self.values["levels"][..., None])

    def variances(self) -> Tensor:
        # Lower bounds keep a clean recording from making the filter brittle.
        return self.values["variances"].exp() + torch.tensor([0.1, 0.0, 1.0, 1.0])

    def arrivals(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(n, rays) bearings less the heading, and (n, rays, 1) gains."""
        pose, channel, count = self.pose[rows], self.channel[rows], self.values["levels"].shape[1]
        toward = self.sources().index_select(0, channel) - pose[:, None, :2]
        bearing = torch.atan2(toward[..., 1], toward[..., 0])
        first = (channel[:, None] * count + torch.arange(count)) * KNOTS
        gains = _look_up(self.gains(self.waves).reshape(-1, 1), bearing, first)
        return bearing - pose[:, 2:], gains / (toward.square().sum(2, keepdim=True) + NEAR_FIELD)

    def powers(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        angles, gains = self.arrivals(rows)
        rays = _look_up(self.pattern(self.waves), angles) * gains
        return rays[:, 0], rays[:, 1:].sum(1) + _power(self.values["floor"])

    def explain(self, rows: Tensor) -> tuple[Tensor, ...]:
        direct, rest = self.powers(rows)
        return explain(torch, direct, rest, self.snr[rows], self.heard[rows], self.variances())

    def descend(self, steps: int, rate: float = 1.0) -> None:
        groups = [
            {"params": [value.requires_grad_()], "lr": RATES[name] * rate}
            for name, value in self.values.items()
        ]
        optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / 10, 1, 2 * (1 - step / steps))
        )
        for _ in range(steps):
            rows = torch.randint(len(self.pose), (BATCH,), generator=self.random)
            prior = self.values["pattern"].square().sum() + self.values["gains"].square().sum()
            loss = prior / (2 * len(self.pose)) - self.explain(rows)[0].mean()
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()

    @torch.no_grad()
    def add_images(self) -> None:
        values = self.values
        found = [self._best_image(index) for index in range(len(self.starts))]
        self.starts = torch.cat([self.starts, torch.stack(found)[:, None]], dim=1)
        for name, new in (
            ("moves", torch.zeros_like(values["moves"][:, :1])),
            ("levels", values["levels"][:, :1] - 12),
            ("gains", torch.zeros_like(values["gains"][:, :1])),
        ):
            values[name] = torch.cat([values[name], new], dim=1)

    @torch.no_grad()
    def drop_weakest(self) -> None:
        """Keep the direct ray and IMAGES images, since each costs time at every sweep."""
        rows = torch.arange(len(self.pose))
        gains = self.arrivals(rows)[1][..., 0]
        shares = torch.zeros_like(self.values["levels"])
        shares.index_add_(0, self.channel, gains / gains.sum(1, keepdim=True))
        shares[:, 0] = torch.inf
        kept = torch.arange(len(shares))[:, None], shares.argsort(descending=True)[:, : IMAGES + 1]
        self.starts = self.starts[kept]
        for name in ("moves", "levels", "gains"):
            self.values[name] = self.values[name][kept]

    def _best_image(self, channel: int) -> Tensor:
        """The place from which one more weak ray correlates best with the residuals."""
        rows = torch.nonzero(self.channel == channel)[:, 0]
        rows = rows[torch.randperm(len(rows), generator=self.random)[:SEARCH_SWEEPS]]
        heard, pose, pattern = self.heard[rows], self.pose[rows], self.pattern(self.waves)
        residual = self.explain(rows)[2].clamp(-4, 4)
        slope = heard / torch.add(*self.powers(rows))
        # (sweeps, KNOTS) for a ray at each relative bearing; a common gain explains nothing.
        match = (slope * residual) @ pattern.T
        energy = slope**2 @ (pattern**2).T - (slope @ pattern.T) ** 2 / heard.sum(1, keepdim=True)
        # Or the few sweeps that were weakest would decide alone.
        scale = energy.mean(1, keepdim=True) + energy.mean(1).nanmedian() + 1e-12
        match, energy = match / scale.sqrt(), energy.clamp(min=0) / scale
        xy = torch.cat([self.pose[:, :2], self.sources()[:, 0]])
        best = (xy.amin(0) + xy.amax(0)) / 2
        reach = 2.2 * float((xy.amax(0) - xy.amin(0)).max())
        for count in (60, 9):
            axis = torch.linspace(-reach, reach, count)
            places = best + torch.cartesian_prod(axis, axis)
            bearing = torch.atan2(places[:, 1] - pose[:, 1:2], places[:, 0] - pose[:, :1])
            knot = ((bearing - pose[:, 2:]) * (KNOTS / (2 * pi))).round().long() % KNOTS
            score = match.gather(1, knot).sum(0) / (energy.gather(1, knot).sum(0) + 1e-6).sqrt()
            # Beside a known source, a ray would only mend the errors of the reference.
            known = torch.cat([self.starts[channel], self.sources()[channel]])
            score[torch.cdist(places, known).amin(1) < SOURCES_APART] = -torch.inf
            best, reach = places[score.argmax()], 2 * reach / (count - 1)
        return best

    @torch.no_grad()
    def tabulate(self) -> Rays:
        waves, values = _waves(ANGLES), self.values
        parts = (
            self.pattern(waves),
            self.sources(),
            self.gains(waves),
            _power(values["floor"]),
            self.variances(),
        )
        return Rays(*(part.detach().contiguous().numpy() for part in parts))
