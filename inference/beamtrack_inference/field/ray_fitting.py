"""Fit a field of rays: the direct rays, then the images that explain most, then the rest."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import log_expit

from beamtrack_collector.records import Floats, Integers, Singles
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.field import ray_parameters as sizes
from beamtrack_inference.field.coverage import novelty_of, unseen_of
from beamtrack_inference.field.fading import Noise
from beamtrack_inference.field.images import Votes
from beamtrack_inference.field.interface import YAW
from beamtrack_inference.field.ray_parameters import RATES, RayParameters, windows_onto
from beamtrack_inference.field.rays import DECIBEL, Rays
from beamtrack_inference.field.samples import Samples
from beamtrack_inference.field.survey import MIN_SWEEPS, Survey
from beamtrack_inference.field.tracing import LANES, Tables

IMAGES, TRIED_IMAGES = 6, 10
"""Mirror images of a router that are kept, and tried. Each kept one costs time at every sweep."""
DIRECT_STEPS, IMAGE_STEPS, FINAL_STEPS, ABSORBING_STEPS = 100, 30, 400, 150
BATCH_BLOCKS = 6
MAX_SWEEPS, NOISE_SWEEPS = 60_000, 1_500
FIRST_HEIGHT = 1.2
IMAGE_GAIN, DIFFUSE_GAIN = -2.3, -1.5
"""Where they start, as logarithms: against the direct ray, and against a typical sweep."""
MARGIN, DIFFUSE_CELL, MAX_CELLS = 1.0, 0.9, 40
"""Metres beyond the training poses, metres to a cell, and cells along an axis."""
FINE_DIFFUSE = ("diffuse1", "diffuse2")
"""Held back at first, or it would hide the images."""


@dataclass(frozen=True, eq=False)
class Ends:
    """Which channels share their rays. Who began an exchange makes no difference to them."""

    routers: list[str]
    end_of: Integers
    """(channels,)"""
    router_of: Integers
    """(ends,)"""
    router_sends: np.ndarray
    """(ends,)"""

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        pairs = [(channel.router, channel.sender == "router") for channel in inputs.channels]
        ends, routers = sorted(set(pairs)), inputs.routers
        return cls(
            routers,
            np.array([ends.index(pair) for pair in pairs]),
            np.array([routers.index(router) for router, _ in ends]),
            np.array([sends for _, sends in ends]),
        )

    def split(self, samples: Samples) -> list[Samples]:
        return [samples[self.end_of[samples.channel] == end] for end in range(len(self.router_of))]

    def surveyed(self, parts: list[Samples]) -> list[int]:
        """For each router the end that shows its place best: where the station sends, if any."""
        return [
            min(own, key=lambda end: (len(parts[end]) < MIN_SWEEPS, self.router_sends[end]))
            for router in range(len(self.routers))
            for own in [np.flatnonzero(self.router_of == router).tolist()]
        ]


class RayFit:
    """A fit in progress. The size of the noise is taken from sweeps that are held out."""

    def __init__(
        self,
        ends: Ends,
        parameters: RayParameters,
        noise: Noise,
        samples: Samples,
        held_out: Samples,
        seed: int,
    ) -> None:
        self.ends, self.parameters, self.noise = ends, parameters, noise
        self.parts = ends.split(samples.moving().thinned(MAX_SWEEPS))
        self._held_out = ends.split((held_out if len(held_out) else samples).thinned(NOISE_SWEEPS))
        self._rng = np.random.default_rng(seed)

    @classmethod
    def begin(
        cls, inputs: Inputs, samples: Samples, held_out: Samples, seed: int, effort: float = 1.0
    ) -> Self:
        """Survey the routers, and fit their direct rays."""
        ends, places = Ends.of(inputs), np.ascontiguousarray(samples.thinned(300).pose[:, :YAW])
        xy = samples.pose[:, :YAW]
        bounds = np.array([xy.min(axis=0) - MARGIN, xy.max(axis=0) + MARGIN], dtype=np.float32)
        tables = first_tables(ends, samples, places, bounds)
        parameters = RayParameters(tables, ends.router_of, places)
        threshold = np.float32(np.nanquantile(samples.thinned(NOISE_SWEEPS).snr, 0.05) / DECIBEL)
        fit = cls(ends, parameters, Noise(threshold=threshold), samples, held_out, seed)
        fit.descend(round(DIRECT_STEPS * min(0.5 + effort, 1)), frozen=FINE_DIFFUSE)
        fit.fit_noise()
        return fit

    @property
    def rays(self) -> Rays:
        tables = self.parameters.tabulate()
        return Rays(
            tables._replace(unseen=unseen_of(self.parts, tables)), self.noise, self.ends.end_of
        )

    def complete(self, effort: float, progress: Callable[[float], None]) -> None:
        images = max(round(TRIED_IMAGES * min(effort, 1) ** 0.3), 1)
        for image in range(images):
            progress(0.5 * image / images)
            self.add_images()
            self.descend(max(round(IMAGE_STEPS * effort**0.5), 10), frozen=FINE_DIFFUSE)
            if image % 4 == 3:
                self.fit_noise()
        self.keep_strongest()
        for done, rate in ((0.5, 1.0), (0.75, 0.5)):
            progress(done)
            self.descend(max(round(FINAL_STEPS * effort / 2), 15), rate)
            self.fit_noise()

    def absorb(self, samples: Samples, effort: float) -> None:
        """Go on with these samples, which hold the ones that were held out. The noise stays."""
        base = self.parameters.base
        self.parts = self.ends.split(samples.moving().thinned(MAX_SWEEPS))
        novelty = novelty_of(self.ends.split(samples), base.bounds, base.novelty.shape[1:])
        self.parameters.base = base._replace(novelty=novelty)
        self.descend(max(round(ABSORBING_STEPS * effort), 15), rate=0.5)

    def relabel(self, samples: Samples) -> None:
        """Go on with these samples, whose poses are still being found. None is held out."""
        self.parts = self.ends.split(samples)
        self._held_out = self.ends.split(samples.thinned(NOISE_SWEEPS))

    def descend(self, steps: int, rate: float = 1.0, frozen: Collection[str] = ()) -> None:
        groups = [
            {"params": [value], "lr": RATES[name] * rate}
            for name, value in self.parameters.values.items()
            if value.requires_grad_(name not in frozen).requires_grad
        ]
        optimiser = torch.optim.Adam(groups, betas=(0.85, 0.98), fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / 5, 1, 2 * (1 - step / steps))
        )
        total, parts = sum(map(len, self.parts)), self.parts
        blocks = [max(round(BATCH_BLOCKS * len(part) / total), 1) for part in parts]
        for _ in range(steps):
            tensors, cost = self.parameters.evaluate()
            rays = Rays(self.parameters.tabulate(tensors), self.noise, self.ends.end_of)
            gradient, drawn = Tables._make(map(np.zeros_like, rays.tables)), 0
            for end, part in enumerate(parts):
                if len(part):
                    rows = self._rng.integers(len(part), size=min(blocks[end] * LANES, len(part)))
                    rays.inspect(end, part.pose[rows].T, part.snr[rows], gradient)
                    drawn += len(rows)
            for name, table in tensors.items():
                cost = (
                    cost - total / drawn * (table * torch.from_numpy(getattr(gradient, name))).sum()
                )
            optimiser.zero_grad()
            torch.autograd.backward(cost)
            optimiser.step()
            schedule.step()

    def fit_noise(self) -> None:
        """Try each figure a step up and a step down, for as long as the held-out sweeps gain."""
        tables, parts = self.parameters.tabulate(), self._held_out
        levels = np.concatenate([part.snr[~np.isnan(part.snr)] for part in parts]) / DECIBEL

        def likelihood(noise: Noise) -> float:
            rays = Rays(tables, noise, self.ends.end_of)
            scores = [rays.inspect(end, p.pose.T, p.snr).score for end, p in enumerate(parts)]
            # That the heard sectors were heard depends on no pose, so the scores leave it out.
            heard = np.log(1 - noise.loss) + log_expit((levels - noise.threshold) / noise.softness)
            return float((sum(map(np.sum, scores)) + heard.sum()) / sum(map(len, parts)))

        best = likelihood(self.noise)
        for name in Noise._fields:
            for step in (1, -1):
                for _ in range(3):
                    old = getattr(self.noise, name)
                    new = old + 0.1 * step if name == "threshold" else old * 1.4**step
                    tried = self.noise._replace(**{name: np.float32(new)})
                    if tried.loss > 0.9 or not (found := likelihood(tried)) > best + 0.002:
                        break
                    self.noise, best = tried, found

    def add_images(self) -> None:
        rays, ends = self.rays, self.ends
        votes = [Votes.of(rays, end, part) for end, part in enumerate(self.parts)]
        places = np.array(
            [votes[e].best_place(rays.tables.bounds) for e in ends.surveyed(self.parts)]
        )
        places, base = places[ends.router_of], self.parameters.base
        turns = np.array([own.best_turn(place) for own, place in zip(votes, places, strict=True)])
        sources = np.column_stack([places, base.sources[:, 0, 2]])
        self.parameters.add_rays(sources, turns, base.gains[:, 0].mean(axis=(1, 2)) + IMAGE_GAIN)

    def keep_strongest(self, images: int = IMAGES) -> None:
        rays = self.rays
        shares = np.zeros((len(self.ends.routers), rays.tables.gains.shape[1]))
        for end, part in enumerate(self.parts):
            found = rays.inspect(end, part.pose.T, part.snr)
            shares[self.ends.router_of[end]] += found.shares.sum(axis=0)
        shares[:, 0] = np.inf
        self.parameters.keep_rays(np.argsort(-shares)[:, : images + 1])

    def survey(self) -> dict[str, tuple[Floats, float]]:
        """The place and its standard error, for each router that has enough sweeps."""
        sources, ends, found = self.rays.tables.sources.astype(np.float64), self.ends, {}
        for name, end in zip(ends.routers, ends.surveyed(self.parts), strict=True):
            if len(self.parts[end]) >= MIN_SWEEPS:
                survey = Survey.of(self.parts[end], router_sends=ends.router_sends[end])
                found[name] = sources[end, 0, :2], survey.uncertainty(sources[end, 0, :2])
        return found


def first_tables(ends: Ends, samples: Samples, places: Singles, bounds: Singles) -> Tables:
    """Flat patterns, and a direct ray from where the survey puts each router."""
    parts = ends.split(samples)
    routers = [
        Survey.of(parts[end], router_sends=ends.router_sends[end]).search(bounds)
        if len(parts[end])
        else bounds[0]
        for end in ends.surveyed(parts)
    ]
    sources = np.array([[(*routers[r], FIRST_HEIGHT)] for r in ends.router_of], dtype=np.float32)
    gains = np.zeros((len(parts), 1, *sizes.GAIN_GRIDS[-1]), dtype=np.float32)
    for gain, part, (source,) in zip(gains, parts, sources, strict=True):
        square = np.square(part.pose[:, :YAW] - source[:2]).sum(axis=1) + FIRST_HEIGHT**2
        at_one_metre = np.nanmean(part.snr, axis=1) / DECIBEL + np.log(square)
        gain += np.quantile(at_one_metre, 0.7) if len(part) else 0
    cells = np.minimum(np.ptp(bounds, axis=0) // DIFFUSE_CELL + 2, MAX_CELLS).astype(int).tolist()
    typical = np.median(np.nanmean(samples.snr, axis=1)) / DECIBEL
    pattern_of = np.cumsum(ends.router_sends) * ends.router_sends
    patterns, sectors = int(pattern_of.max()) + 1, samples.snr.shape[1]

    def filled(value: float | tuple[float, float], *shape: int) -> Singles:
        return np.full(shape, value, dtype=np.float32)

    diffuse = np.exp(np.clip(typical + DIFFUSE_GAIN, -30, 30)) / sizes.DIRECTIONS
    return Tables(
        antenna=filled(0, 2),
        router_sends=ends.router_sends,
        pattern_of=pattern_of,
        patterns=filled(1, patterns, sizes.ELEVATIONS, sizes.AZIMUTHS, sectors),
        listening=filled(0, sizes.LISTENING_AZIMUTHS),
        sources=sources,
        turns=filled((1, 0), len(parts), 1, 2),
        windows=windows_onto(places, sources),
        gains=gains,
        bounds=bounds,
        diffuse=filled(diffuse, len(parts), *cells, sizes.DIRECTIONS),
        diffuse_patterns=filled(1, patterns, sizes.DIRECTIONS, sectors),
        novelty=novelty_of(parts, bounds, cells),
        unseen=filled(0, patterns, 2, 2),
    )
