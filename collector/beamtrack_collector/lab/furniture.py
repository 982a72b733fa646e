"""Furnishes a room at random, and shifts the light pieces from one day to another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from beamtrack_collector.lab.boxes import Box, Boxes, Material
from beamtrack_collector.lab.floor import Floor, at_height
from beamtrack_collector.records import Floats

Range = tuple[float, float]

# Round figures of the right order for 60 GHz, not measurements.
CONCRETE = Material(permittivity=5.2, roughness=2e-4, loss_db_per_metre=900, max_loss_db=40)
PLASTER = Material(permittivity=2.7, roughness=1e-4, loss_db_per_metre=150, max_loss_db=30)
GLASS = Material(permittivity=6.3, roughness=0, loss_db_per_metre=80, max_loss_db=20)
WOOD = Material(permittivity=2.0, roughness=1e-4, loss_db_per_metre=300, max_loss_db=30)
METAL = Material(permittivity=1e6, roughness=1e-4, loss_db_per_metre=2000, max_loss_db=40)
FABRIC = Material(permittivity=1.5, roughness=6e-4, loss_db_per_metre=40, max_loss_db=12)

CEILING = 2.8
LOOP_CLEARANCE = 0.6
"""Metres between the furniture and the line of the laps."""
GAP = 0.15
"""The least distance between two pieces."""
WALL_GAP = 0.6
"""Between a free-standing piece and a wall. It leaves room for a router."""
TRIES = 40
SHIFT_SIGMA, TURN_SIGMA = 0.4, 0.5
"""Metres and radians by which a light piece is out of place on another day."""
GRID = 15
"""A footprint is tested for room at this many points along each side."""
LOOP_POINTS = 100


@dataclass(frozen=True, slots=True)
class Kind:
    count: tuple[int, int]
    """How many a room gets at least and at most, if they fit."""
    length: Range
    depth: Range
    top: Range
    materials: tuple[Material, ...]
    stands: Literal["along a wall", "out from a wall", "square", "anyhow"]
    """A piece that stands anyhow is light, and is moved from day to day."""
    thickness: float | None = None
    """How far it reaches down from its top, if not to the floor."""


KINDS = {
    "screen": Kind((1, 2), (1.5, 3), (0.06, 0.1), (1.6, 2.2), (PLASTER, METAL), "square"),
    "table": Kind((2, 3), (1.2, 2.2), (0.7, 1), (0.72, 0.76), (WOOD,), "square", 0.04),
    "partition": Kind(
        (2, 3), (1, 2.2), (0.06, 0.1), (1.8, CEILING), (PLASTER, GLASS), "out from a wall"
    ),
    "pillar": Kind((1, 2), (0.3, 0.5), (0.3, 0.5), (CEILING, CEILING), (CONCRETE,), "square"),
    "cabinet": Kind((3, 5), (0.8, 1.8), (0.4, 0.6), (0.9, 2), (METAL, WOOD), "along a wall"),
    "board": Kind(
        (1, 3), (1.2, 2.4), (0.03, 0.05), (1.9, 2.1), (METAL, GLASS), "along a wall", 1.2
    ),
    "trolley": Kind((1, 2), (0.6, 1.2), (0.4, 0.5), (0.8, 1.5), (METAL,), "anyhow"),
    "chair": Kind((3, 5), (0.45, 0.5), (0.45, 0.5), (0.8, 1), (FABRIC,), "anyhow", 0.55),
}


def furnish(size: Floats, rng: np.random.Generator) -> tuple[list[Box], list[Box]]:
    """The heavy pieces and the light ones."""
    heavy: list[Box] = []
    light: list[Box] = []
    for kind in KINDS.values():
        for _ in range(rng.integers(*kind.count, endpoint=True)):
            tries = (_draw(kind, size, rng) for _ in range(TRIES))
            wall_gap = 0 if "wall" in kind.stands else WALL_GAP
            if piece := _first_that_fits(tries, Floor(size, heavy + light), wall_gap):
                (light if kind.stands == "anyhow" else heavy).append(piece)
    return heavy, light


def shifted(
    size: Floats, heavy: Sequence[Box], light: Sequence[Box], rng: np.random.Generator
) -> list[Box]:
    """The light pieces on another day. One that finds no room stays where it was."""
    pieces = list(light)
    for number, piece in enumerate(light):
        (x, y, z), moves = piece.centre, rng.normal(0, 1, (TRIES, 3))
        tries = (
            replace(piece, centre=(x + dx, y + dy, z), yaw=piece.yaw + turn)
            for dx, dy, turn in moves * [SHIFT_SIGMA, SHIFT_SIGMA, TURN_SIGMA]
        )
        others = Floor(size, [*heavy, *pieces[:number], *pieces[number + 1 :]])
        pieces[number] = _first_that_fits(tries, others, WALL_GAP) or piece
    return pieces


def _draw(kind: Kind, size: Floats, rng: np.random.Generator) -> Box:
    length, depth, top = (rng.uniform(*span) for span in (kind.length, kind.depth, kind.top))
    xy, axis = rng.uniform(0, size), int(rng.integers(2))
    yaw = rng.uniform(0, np.pi) if kind.stands == "anyhow" else axis * np.pi / 2
    if "wall" in kind.stands:
        across, extent = (1 - axis, depth) if kind.stands == "along a wall" else (axis, length)
        xy[across] = rng.choice([extent / 2, size[across] - extent / 2])
    height = kind.thickness or top
    material = kind.materials[rng.integers(len(kind.materials))]
    return Box((xy[0], xy[1], top - height / 2), (length, depth, height), yaw, material)


def _first_that_fits(pieces: Iterable[Box], floor: Floor, wall_gap: float) -> Box | None:
    laps = np.linspace(floor.loop, np.roll(floor.loop, 1, axis=0), LOOP_POINTS).reshape(-1, 2)
    taken = floor.boxes.columns()
    for piece in pieces:
        points = piece.footprint(GRID)
        if (
            floor.wall_distance(points[:2].T).min() > wall_gap - 1e-9
            and Boxes.of([piece]).columns().distance(at_height(laps, 0)).min() > LOOP_CLEARANCE
            and taken.distance(points).min() > GAP
        ):
            return piece
    return None
