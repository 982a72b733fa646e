"""Changes to a field of rays, in a form that gradient descent finds easily, and their prior.

Patterns change by sums of waves, of which the short ones are expected to be small. Gains change by
a sum of grids from coarse to fine, under a penalty on total variation that lets shadows keep their
edges.
"""

from math import pi, tau
from typing import Any

import numpy as np
import torch
from torch import Tensor

from beamtrack_collector.records import Integers, Singles, wrap_angle
from beamtrack_inference.field.rays import FACING_ROW
from beamtrack_inference.field.tracing import Tables

ELEVATIONS, AZIMUTHS, DIRECTIONS, LISTENING_AZIMUTHS = 8, 360, 36, 72
GAIN_GRIDS = ((2, 2), (8, 4), (32, 8), (128, 24))
"""Bearings and distances. The last is the table's own size."""
DIFFUSE_GRIDS = ((8, 3), (3, DIRECTIONS // 4), (1, DIRECTIONS // 2))
"""How many of the table's cells make one, and how many waves go round the directions."""
PATTERN_WAVES, PATTERN_SIZE, PATTERN_DETAIL = 72, 0.38, 22.0
"""Waves of a higher order than the detail fall off quickly."""
DIFFUSE_SIZE = 0.25
EDGE_ACROSS, EDGE_ALONG = 0.2, 0.35
"""The cost, for each cell of its length, of a step of one in a gain's logarithm."""
RATES = {"antenna": 0.008, "moves": 0.04, "heights": 0.03, "turns": 0.006, "patterns": 0.2}
RATES |= {"listening": 0.1, "gains0": 0.12, "gains1": 0.12, "gains2": 0.1, "gains3": 0.08}
RATES |= {"diffuse0": 0.1, "diffuse1": 0.06, "diffuse2": 0.04}
NORMAL_PRIOR = ("patterns", "listening", "diffuse0", "diffuse1", "diffuse2")
BY_RAY = ("moves", "turns", "gains0", "gains1", "gains2", "gains3")
BY_ROUTER = ("moves", "gains2", "gains3")
"""Both ends of a link see the same images and the same shadows."""
BASE_BY_RAY = ("sources", "turns", "windows", "gains")


class RayParameters:
    """Tables that start as `base`. The ends of one router share its sources."""

    def __init__(self, base: Tables, router_of: Integers, places: Singles | None) -> None:
        """The gain grids follow their sources so as to cover `places`; with None they are fixed."""
        self.base, self.router_of, self.places = base, torch.from_numpy(router_of), places
        ends, rays, bearings, distances = base.gains.shape
        patterns, elevations, azimuths, sectors = base.patterns.shape
        _, columns, rows, directions = base.diffuse.shape
        order = torch.arange(1, PATTERN_WAVES)
        sizes = PATTERN_SIZE * (1 + (order / 4) ** 2) ** -0.5 / (1 + (order / PATTERN_DETAIL) ** 2)
        self._pattern_waves = _waves(azimuths, sizes)
        self._listening_waves = _waves(len(base.listening), 0.5 / torch.arange(1, 24))
        rise = torch.linspace(0, 1, elevations) - 0.25
        self._by_elevation = torch.stack([rise * 0 + 1, 2 * rise, 4 * rise**2 - 0.2], dim=1)
        self._gain_grids = [(_ramps(bearings, a), _ramps(distances, b)) for a, b in GAIN_GRIDS]
        self._diffuse_grids = [
            (
                _ramps(columns, max(columns // step, 2)),
                _ramps(rows, max(rows // step, 2)),
                _waves(directions, DIFFUSE_SIZE / torch.arange(1, waves).sqrt()),
            )
            for step, waves in DIFFUSE_GRIDS
        ]
        apart = torch.arange(azimuths) / azimuths - torch.arange(directions)[:, None] / directions
        blur = (1 - (apart - apart.round()).abs() * 2.5 * directions).clamp(min=0)
        self._blur = blur / blur.sum(1, keepdim=True)
        routers = int(router_of.max()) + 1
        shapes: dict[str, tuple[int, ...]] = {
            "antenna": (2,),
            "moves": (routers, rays, 2),
            "heights": (routers,),
            "turns": (ends, rays),
            "patterns": (patterns, 3, self._pattern_waves.shape[1], sectors),
            "listening": (self._listening_waves.shape[1],),
        }
        for n, size in enumerate(GAIN_GRIDS):
            shapes[f"gains{n}"] = (routers if f"gains{n}" in BY_ROUTER else ends, rays, *size)
        for n, grid in enumerate(self._diffuse_grids):
            shapes[f"diffuse{n}"] = (ends, *(axis.shape[1] for axis in grid))
        self.values = {name: torch.zeros(shape) for name, shape in shapes.items()}

    def evaluate(self) -> tuple[dict[str, Tensor], Tensor]:
        """The tables that can change, and minus the logarithm of the prior."""
        values, base = self.values, {n: torch.from_numpy(t) for n, t in self.base._asdict().items()}
        sources = base["sources"]
        # A far image must move further to turn its ray as much.
        leverage = 1 + (sources - sources[:, :1]).norm(dim=2, keepdim=True) / 3
        xy = sources[..., :2] + leverage * values["moves"][self.router_of]
        height = (sources[..., 2:] + values["heights"][self.router_of, None, None]).abs()
        turned = values["turns"] * base["router_sends"][:, None]
        waved = self._pattern_waves @ values["patterns"]
        patterns = base["patterns"] * torch.einsum("ed,pdas->peas", self._by_elevation, waved).exp()
        coarse, middling, fine, finest = (
            across @ (values[f"gains{n}"] @ along.T)
            if len(along) != along.shape[1]
            else values[f"gains{n}"]
            for n, (across, along) in enumerate(self._gain_grids)
        )
        gains = coarse + middling + (fine + finest)[self.router_of]
        diffuse = torch.stack(
            [
                torch.einsum("xi,yj,eijd->exyd", columns, rows, values[f"diffuse{n}"] @ waves.T)
                for n, (columns, rows, waves) in enumerate(self._diffuse_grids)
            ]
        ).sum(0)
        tables = {
            "antenna": base["antenna"] + values["antenna"],
            "patterns": patterns,
            "listening": base["listening"] + self._listening_waves @ values["listening"],
            "sources": torch.cat([xy, height], dim=2),
            "turns": base["turns"] + torch.stack([turned * 0, turned], dim=2),
            "gains": base["gains"] + gains,
            "diffuse": base["diffuse"] * diffuse.exp(),
            "diffuse_patterns": self._blur @ patterns[:, FACING_ROW : FACING_ROW + 2].mean(1),
        }
        cost = EDGE_ACROSS * _variation(gains, dim=2) + EDGE_ALONG * _variation(gains, dim=3)
        return tables, cost + sum(values[name].square().sum() for name in NORMAL_PRIOR) / 2

    def tabulate(self, evaluated: dict[str, Tensor] | None = None) -> Tables:
        tensors = evaluated or self.evaluate()[0]
        arrays: dict[str, Any] = {n: t.detach().contiguous().numpy() for n, t in tensors.items()}
        if self.places is not None:
            arrays["windows"] = windows_onto(self.places, arrays["sources"])
        return self.base._replace(**arrays)

    def add_rays(self, sources: Singles, turns: Singles, gains: Singles) -> None:
        """One more for each end, with the same gain everywhere."""
        level = np.broadcast_to(gains[:, None, None], self.base.gains[:, 0].shape)
        columns = zip(BASE_BY_RAY, (sources, turns, self.base.windows[:, 0], level), strict=True)
        longer: dict[str, Any] = {
            name: np.concatenate([getattr(self.base, name), new[:, None]], 1, dtype=np.float32)
            for name, new in columns
        }
        self.base = self.base._replace(**longer)
        for name in BY_RAY:
            old = self.values[name].detach()
            self.values[name] = torch.cat([old, torch.zeros_like(old[:, :1])], dim=1)

    def keep_rays(self, kept: Integers) -> None:
        """`kept` is (routers, rays)."""
        by_end = np.arange(len(self.router_of))[:, None], kept[self.router_of.numpy()]
        self.base = self.base._replace(**{n: getattr(self.base, n)[by_end] for n in BASE_BY_RAY})
        for name in BY_RAY:
            rows = (np.arange(len(kept))[:, None], kept) if name in BY_ROUTER else by_end
            self.values[name] = torch.from_numpy(self.values[name].detach().numpy()[rows])


def windows_onto(places: Singles, sources: Singles) -> Singles:
    """(..., 4) The polar grids that just cover (n, 2) places, as `Tables.windows` has them."""
    towards = (sources[..., None, :2] - places) @ np.array([1, 1j], dtype=np.complex64)
    middle, distance = np.angle(towards.mean(axis=-1)), np.abs(towards)
    half_width = 1.1 * np.abs(wrap_angle(np.angle(towards) - middle[..., None])).max(axis=-1)
    nearest = 0.9 * distance.min(axis=-1)
    columns = [middle, half_width.clip(0.01, pi), nearest, distance.max(axis=-1) - nearest + 0.01]
    return np.stack(columns, axis=-1, dtype=np.float32)


def _ramps(fine: int, coarse: int) -> Tensor:
    """(fine, coarse) Interpolates linearly."""
    apart = torch.linspace(0, coarse - 1, fine)[:, None] - torch.arange(coarse)
    return (1 - apart.abs()).clamp(min=0)


def _waves(steps: int, sizes: Tensor) -> Tensor:
    """(steps, 2 len(sizes) + 1) A constant, and cosines and sines of these sizes round a circle."""
    phase = torch.arange(steps)[:, None] * torch.arange(1, len(sizes) + 1) * (tau / steps)
    return torch.cat([torch.full((steps, 1), 0.7), phase.cos() * sizes, phase.sin() * sizes], dim=1)


def _variation(grid: Tensor, dim: int) -> Tensor:
    """The sum of the steps' sizes, rounded off at zero."""
    steps = grid.diff(dim=dim)
    return torch.nn.functional.smooth_l1_loss(
        steps, torch.zeros_like(steps), reduction="sum", beta=0.1
    )
