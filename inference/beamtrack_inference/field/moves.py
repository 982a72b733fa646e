"""Find by how much a router was moved and turned, and carry its rays along."""

from dataclasses import replace
from itertools import product, starmap
from math import radians, tau
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.optimize import minimize

from beamtrack_collector.records import Floats, Singles, wrap_angle
from beamtrack_inference.field.parts import ends_of, scores
from beamtrack_inference.field.ray_parameters import windows_onto
from beamtrack_inference.field.rays import Rays
from beamtrack_inference.field.samples import Samples
from beamtrack_inference.field.survey import Survey

SEARCH_SWEEPS, TURNS = 500, 72
SEARCH_BLUR = 8.0
"""Cells of bearing. Shadows change with a move, so the search does without their edges."""
SHADOW_BLUR = 6.0
"""Cells of bearing by which a metre's move blurs the shadows that are kept."""
LEAST_METRES, LEAST_RADIANS = 0.12, radians(3)
"""A smaller move is not told from none."""
RADIANS_A_METRE = 0.3
"""A turn that changes sweeps about as much as a shift does."""
MIRRORED, AGAINST, ALONG, STILL = WAYS = range(4)
"""How a source follows the router: as its image in one wall, in a corner or between two parallel
walls; or not at all, as a pillar that scatters."""


class Move(NamedTuple):
    shift: complex = 0j
    turn: float = 0.0
    """Anticlockwise. It shows only in sweeps that the router sends."""
    ways: tuple[int, ...] = (MIRRORED,)
    """One of WAYS for each mirror image, or one for all."""

    @property
    def is_large(self) -> bool:
        return abs(self.shift) > LEAST_METRES or abs(self.turn) > LEAST_RADIANS

    def further(self, shift: complex, turn: float) -> Self:
        return self._replace(shift=self.shift + shift, turn=float(wrap_angle(self.turn + turn)))


class Search:
    """Over the moves of the one router that `rays` has, for sweeps whose poses are right."""

    def __init__(self, rays: Rays, samples: Samples) -> None:
        gains = gaussian_filter(rays.tables.gains, (0, 0, SEARCH_BLUR, 1), mode="nearest")
        self._rays = replace(rays, tables=rays.tables._replace(gains=gains))
        self._samples = samples.moving().thinned(SEARCH_SWEEPS)
        self._sends = bool(rays.tables.router_sends.any())

    def gain(self, move: Move) -> float:
        """Nats a sweep, over staying put."""
        return self._score(move) - self._score(Move())

    def best(self) -> Move:
        rays = self._rays
        place = survey_of(rays, self._samples).search(rays.tables.bounds)
        turns = wrap_angle(np.arange(TURNS) * tau / TURNS).tolist() if self._sends else [0.0]
        starts = product((0j, complex(*place) - place_of(rays)), turns)
        move = self._polished(max(starmap(Move, starts), key=self._score))
        ways = (MIRRORED,) * (rays.tables.gains.shape[1] - 1)
        for image in range(len(ways)):
            tried = [(*ways[:image], way, *ways[image + 1 :]) for way in WAYS]
            ways = max(tried, key=lambda ways: self._score(move._replace(ways=ways)))
        return self._polished(move._replace(ways=ways))

    def _score(self, move: Move) -> float:
        return float(scores(_shifted(self._rays, move), self._samples).mean())

    def _polished(self, move: Move) -> Move:
        def at(steps: Floats) -> Move:
            return move.further(complex(*steps[:2]), RADIANS_A_METRE * steps[2:].sum())

        simplex = 0.3 * np.eye(3 + self._sends, 2 + self._sends, -1)
        options = {"initial_simplex": simplex, "xatol": 0.01, "fatol": 0.01, "maxfev": 100}
        found = minimize(
            lambda steps: -self._score(at(steps)), simplex[0], method="Nelder-Mead", options=options
        )
        return at(found.x)


def survey_of(rays: Rays, samples: Samples) -> Survey:
    """From the end that shows the router's place best."""
    ends = ends_of(rays)
    parts = ends.split(samples)
    end = max(range(len(parts)), key=lambda end: len(parts[end]) / (1 + 3 * ends.router_sends[end]))
    return Survey.of(parts[end], router_sends=ends.router_sends[end])


def place_of(rays: Rays) -> complex:
    """Of the one router that it has."""
    return complex(*rays.tables.sources[0, 0, :2].tolist())


def moved(rays: Rays, move: Move, places: Singles) -> Rays:
    """With gain grids that cover (n, 2) `places`. A shadow stays where it lay, but is softer."""
    old, tables = rays.tables, _shifted(rays, move).tables
    windows, gains = windows_onto(places, tables.sources), np.empty_like(old.gains)
    across, along = (np.linspace(0, 1, cells) for cells in gains.shape[2:])
    for ray in np.ndindex(gains.shape[:2]):
        middle, half_width, nearest, depth = windows[ray]
        bearing = middle + half_width * (2 * across[:, None] - 1)
        cells = complex(*tables.sources[ray][:2]) - (nearest + depth * along) * np.exp(1j * bearing)
        middle, half_width, nearest, depth = old.windows[ray]
        towards = complex(*old.sources[ray][:2]) - cells
        rows = (1 + wrap_angle(np.angle(towards) - middle) / half_width) / 2 * (len(across) - 1)
        columns = (np.abs(towards) - nearest) / depth * (len(along) - 1)
        gains[ray] = map_coordinates(old.gains[ray], [rows, columns], order=1, mode="nearest")
    blur = SHADOW_BLUR * abs(move.shift)
    gains = gaussian_filter(gains, (0, 0, blur, blur / 4), mode="nearest")
    return replace(rays, tables=tables._replace(windows=windows, gains=gains))


def _shifted(rays: Rays, move: Move) -> Rays:
    tables, shift = rays.tables, move.shift
    normal = np.exp(1j * np.angle((tables.sources[0, 1:, :2] - tables.sources[0, 0, :2]) @ [1, 1j]))
    mirrored = -(normal**2) * shift.conjugate()
    shifts = np.append(shift, np.choose(np.array(move.ways, int), [mirrored, -shift, shift, 0]))
    sources, turns, diffuse = tables.sources.copy(), tables.turns.copy(), tables.diffuse.copy()
    sources[..., :2] += np.column_stack([shifts.real, shifts.imag])
    sends, steps = tables.router_sends, round(move.turn / tau * diffuse.shape[-1])
    turns[sends, :, 1] -= move.turn
    diffuse[sends] = np.roll(diffuse[sends], -steps, axis=-1)
    return replace(rays, tables=tables._replace(sources=sources, turns=turns, diffuse=diffuse))
