"""Fit one router's part of a field to a drive, and keep what the drive does not tell of.

The station's pattern and antenna never change here, nor the place of a router that stayed put.
They are what holds the frame where a drive has no poses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from beamtrack_collector.records import Singles
from beamtrack_inference.core.observations import Channel, Inputs
from beamtrack_inference.field.coverage import novelty_of, unseen_of
from beamtrack_inference.field.grid import look_up
from beamtrack_inference.field.interface import YAW
from beamtrack_inference.field.parts import ends_of
from beamtrack_inference.field.radio_map import RadioMap
from beamtrack_inference.field.ray_fitting import FINE_DIFFUSE, Ends, RayFit, first_tables
from beamtrack_inference.field.ray_parameters import RayParameters
from beamtrack_inference.field.rays import DECIBEL, Rays
from beamtrack_inference.field.samples import Samples

SHARED = ("antenna", "listening")
GEOMETRY = (*SHARED, "moves", "heights", "turns", "patterns")
HOLD, LOOSE_HOLD = 0.3, 0.03
"""The cost of a squared change to one cell's logarithm: for a router that stayed, and one moved."""
STEPS, IMAGE_STEPS, NEW_IMAGES = 100, 25, 2
RETUNING_STEPS, SECTOR_PRECISION = 3, 100.0
STALE_SHARE = 0.2
"""Of what training knew of a place, so much still holds once the router has moved."""
MAP_RADII, MAP_PRIOR, MAP_SWEEPS = 1.0, 6.0, 2000
"""A map changes by a mean of the residuals within so many radii, and of so many that are zero."""


class Held(RayParameters):
    """Changes that cost by their size too, so that they fade away from the drive."""

    hold = HOLD

    def evaluate(self) -> tuple[dict[str, Tensor], Tensor]:
        (tables, cost), base = super().evaluate(), self.base
        for name in ("patterns", "diffuse_patterns"):
            tables[name] = torch.cat([torch.from_numpy(getattr(base, name)[:1]), tables[name][1:]])
        gains = tables["gains"] - torch.from_numpy(base.gains)
        diffuse = (tables["diffuse"] / torch.from_numpy(base.diffuse)).log()
        return tables, cost + self.hold * (gains.square().sum() + diffuse.square().sum()) / 2


@dataclass(frozen=True, eq=False)
class Mender:
    places: Singles
    """(n, 2) Where training went."""
    effort: float
    seed: int

    def refurnished(self, rays: Rays, samples: Samples) -> Rays:
        """With other shadows and diffuse power."""
        fit = self._fit(louder(rays, samples)[0], samples, None, HOLD)
        fit.descend(self._steps(STEPS), 0.5, GEOMETRY)
        return replace(rays, tables=fit.parameters.tabulate())

    def settled(self, rays: Rays, samples: Samples, images: int) -> Rays:
        """For a router in a new place: all its rays are free, and it may gain other images."""
        fit = self._fit(louder(rays, samples)[0], samples, self.places, LOOSE_HOLD)
        frozen = _shared(rays)
        fit.descend(self._steps(2 * IMAGE_STEPS), 1, frozen + FINE_DIFFUSE)
        for _ in range(images + 1 - rays.tables.gains.shape[1] + NEW_IMAGES):
            fit.add_images()
            fit.descend(self._steps(IMAGE_STEPS), 1, frozen + FINE_DIFFUSE)
        fit.keep_strongest(images)
        fit.descend(self._steps(STEPS), 0.7, frozen)
        return replace(rays, tables=fit.parameters.tabulate())

    def finished(self, rays: Rays, samples: Samples) -> Rays:
        """A settled router, once it has taken in the held-out sweeps too."""
        fit = self._fit(rays, samples, self.places, HOLD)
        fit.descend(self._steps(STEPS), 0.5, _shared(rays))
        return _acquainted(replace(rays, tables=fit.parameters.tabulate()), samples)

    def first_guess(self, channels: tuple[Channel, ...], like: Rays, samples: Samples) -> Rays:
        """A new router's direct ray, for the station that `like` knows."""
        ends, known = Ends.of(Inputs((), channels)), like.tables
        tables = first_tables(ends, samples, self.places, known.bounds)
        tables.patterns[0], tables.diffuse_patterns[0] = (
            known.patterns[0],
            known.diffuse_patterns[0],
        )
        unseen = np.ones((len(tables.patterns), *known.unseen.shape[1:]), np.float32)
        unseen[0] = known.unseen[0]
        tables = tables._replace(antenna=known.antenna, listening=known.listening, unseen=unseen)
        # Unseen directions would widen the noise so far that a new pattern could not be learnt.
        unseen[1:] = unseen_of(ends.split(samples), tables)[1:]
        return Rays(tables, like.noise, ends.end_of)

    def _fit(self, rays: Rays, samples: Samples, places: Singles | None, hold: float) -> RayFit:
        ends = ends_of(rays)
        parameters = Held(rays.tables, ends.router_of, places)
        parameters.hold = hold
        return RayFit(ends, parameters, rays.noise, samples, samples, self.seed)

    def _steps(self, steps: int) -> int:
        return max(round(steps * self.effort), 8)


def louder(rays: Rays, samples: Samples) -> tuple[Rays, float]:
    """With each end's common gain as the sweeps have it; and the larger change, in dB."""
    changes = np.zeros(len(rays.tables.sources), np.float32)
    for end, part in enumerate(ends_of(rays).split(samples)):
        if len(part):
            found = rays.inspect(end, part.pose.T, part.snr)
            changes[end] = np.median(np.nanmean(part.snr / DECIBEL - found.level, axis=1))
            strongest = found.shares.argmax(axis=1)
            changes[end] += np.median(found.gains[np.arange(len(part)), strongest])
    change = changes[:, None, None, None]
    tables = rays.tables._replace(
        gains=rays.tables.gains + change, diffuse=rays.tables.diffuse * np.exp(change)
    )
    return replace(rays, tables=tables), float(DECIBEL * changes[np.abs(changes).argmax()])


def retuned(links: Sequence[Rays], samples: Sequence[Samples]) -> list[Rays]:
    """With each sector of each pattern as strong as the sweeps have it."""
    for _ in range(RETUNING_STEPS):
        # For each link: the score's slope and curvature, by pattern and sector.
        sums = [np.zeros((2, *rays.tables.patterns[:, 0, 0].shape), np.float32) for rays in links]
        for rays, own, total in zip(links, samples, sums, strict=True):
            for end, part in enumerate(ends_of(rays).split(own)):
                found = rays.inspect(end, part.pose.T, part.snr)
                total[:, rays.tables.pattern_of[end]] += found.slope.sum(0), found.weight.sum(0)
        station, tuned = np.sum([total[:, 0] for total in sums], axis=0), []
        for rays, total in zip(links, sums, strict=True):
            total[:, 0], tables = station, rays.tables
            factor = np.exp(total[0] / (total[1] + SECTOR_PRECISION))[:, None]
            tables = tables._replace(
                patterns=tables.patterns * factor[:, None],
                diffuse_patterns=tables.diffuse_patterns * factor,
            )
            tuned.append(replace(rays, tables=tables))
        links = tuned
    return list(links)


def _acquainted(rays: Rays, samples: Samples) -> Rays:
    """With the drive counted into what the field knows of each place and direction."""
    tables = rays.tables
    parts = ends_of(rays).split(samples.moving())
    fresh = novelty_of(parts, tables.bounds, tables.novelty.shape[1:])
    known = (1 / tables.novelty - 1) * STALE_SHARE
    novelty = np.minimum(1 / (1 + known), fresh).astype(np.float32)
    unseen = tables.unseen.copy()
    unseen[1:] = np.minimum(unseen, unseen_of(parts, tables))[1:]
    return replace(rays, tables=tables._replace(novelty=novelty, unseen=unseen))


def redrawn(old: RadioMap, samples: Samples, radius: float) -> RadioMap:
    """With its levels and its chances of hearing drawn towards the sweeps near each cell."""
    shares = (np.moveaxis(np.indices(old.cell_of.shape), 0, -1) + 0.5) / old.cell_of.shape
    grid = old.bounds[0] + np.ptp(old.bounds, axis=0) * shares
    places = np.full((old.means.shape[-1], 2), 1e9, np.float32)
    places[old.cell_of[old.cell_of > 0]] = grid[old.cell_of > 0]
    means, log_odds = old.means.copy(), old.log_odds.copy()
    for channel in np.unique(samples.channel).tolist():
        own = samples[samples.channel == channel].moving().thinned(MAP_SWEEPS)
        cells = look_up(old.cell_of, old.bounds, np.ascontiguousarray(own.pose.T))
        yaw, heard = np.nan_to_num(own.pose[:, YAW, None]), np.isfinite(own.snr)
        mean, with_cos, with_sin = old.means[channel, :, :, cells].swapaxes(0, 1)
        residual = np.nan_to_num(own.snr - mean - with_cos * np.cos(yaw) - with_sin * np.sin(yaw))
        squares = cdist(own.pose[:, :YAW], places, "sqeuclidean") / (MAP_RADII * radius) ** 2
        near = np.exp(-squares.clip(max=60) / 2).astype(np.float32)
        means[channel, 0] += residual.T @ near / (heard.T @ near + MAP_PRIOR)
        chance = 1 / (1 + np.exp(-old.log_odds[channel]))
        chance += (heard.T - chance[:, cells]) @ near / (near.sum(axis=0) + MAP_PRIOR)
        chance = chance.clip(0.003, 0.99)
        log_odds[channel] = np.log(chance / (1 - chance))
    return replace(old, means=means, log_odds=log_odds)


def _shared(rays: Rays) -> tuple[str, ...]:
    return SHARED if rays.tables.router_sends.any() else (*SHARED, "patterns")
