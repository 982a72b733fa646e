"""Find the trajectory and the radio field together, from a trajectory that is roughly right."""

import numpy as np
from scipy import sparse

from beamtrack_collector.progress import Progress
from beamtrack_collector.records import Floats, Singles, wrap_angle
from beamtrack_inference.field.interface import YAW
from beamtrack_inference.field.ray_fitting import FINE_DIFFUSE, RayFit
from beamtrack_inference.field.rays import Rays
from beamtrack_inference.field.samples import Samples
from beamtrack_inference.field.tracing import Tables
from beamtrack_inference.models.label_free.keyframes import Keyframes
from beamtrack_inference.models.label_free.pose_graph import Evidence, Trajectory

ROUNDS, DIRECT_ROUNDS, POSE_STEPS, FIELD_STEPS = 10, 3, 2, 30
"""The first rounds have only direct rays. Each later one adds a mirror image."""
MAX_SWEEPS = 20_000
PROBES = np.array([0.1, 0.1, 0.02], dtype=np.float32)
"""Metres and radians over which a likelihood's curvature is taken."""
TEMPER, MOST_PULL = 0.2, 3.0
"""The power of a sweep's likelihood, and the standard deviations by which it may pull."""


def map_beams(
    trajectory: Trajectory,
    fit: RayFit,
    keyframes: Keyframes,
    origin: complex,
    effort: float,
    progress: Progress,
) -> Trajectory:
    """Improve the poses and the field in turn. The shape comes right; the frame may drift."""

    def relabel() -> None:
        fit.relabel(samples_along(trajectory, keyframes, origin).moving().thinned(MAX_SWEEPS))

    rounds = max(round(ROUNDS * effort**0.3), 1)
    relabel()
    for done in range(rounds):
        progress(done / rounds, "finding the trajectory and the field together")
        if DIRECT_ROUNDS <= done < ROUNDS:
            fit.add_images()
        if done:
            fit.descend(max(round(FIELD_STEPS * min(effort, 1) ** 0.3), 10), frozen=FINE_DIFFUSE)
        if done % 2:
            fit.fit_noise()
        for _ in range(POSE_STEPS):
            trajectory, step = trajectory.improved(heard(trajectory, fit))
            move_field(fit, step)
            relabel()
    return trajectory


def pulls(rays: Rays, end: int, part: Samples) -> tuple[Floats, Floats]:
    """(n, 3) and (n, 3, 3): the slope and the curvature of each sweep's likelihood by its pose."""
    unused = Tables._make(map(np.zeros_like, rays.tables))

    def slope(offset: Singles) -> Floats:
        found = rays.inspect(end, (part.pose + offset).T, part.snr, unused)
        return np.asarray(found.moves * PROBES, dtype=np.float64)

    ahead, behind = (
        np.stack([slope(side * step) for step in np.diag(PROBES)], 1) for side in (1, -1)
    )
    middle, bend = slope(0 * PROBES), (behind - ahead) / 2
    values, vectors = np.linalg.eigh((bend + bend.mT) / 2)
    curvature = vectors * np.abs(values)[:, None] @ vectors.mT
    curvature += middle[:, :, None] * middle[:, None] / MOST_PULL**2
    return TEMPER * middle / PROBES, TEMPER * curvature / np.outer(PROBES, PROBES)


def heard(trajectory: Trajectory, fit: RayFit) -> list[Evidence]:
    """What the sweeps say. Further unknowns: x and y of each router, and a turn of each pattern."""
    rays, found = fit.rays, []
    tables, moves = rays.tables, 2 * len(fit.ends.routers)
    for end, part in enumerate(fit.parts):
        if count := len(part):
            # Each of those unknowns acts on a sweep as some move of the robot would.
            like = np.zeros((count, 3, moves + len(tables.patterns)))
            like[:, [0, 1], 2 * fit.ends.router_of[end] + np.arange(2)] = -1
            turn = like[:, :, moves + tables.pattern_of[end]]
            if tables.router_sends[end]:
                turn[:, :YAW] = (part.pose[:, :YAW] - tables.sources[end, 0, :2]) @ [
                    [0, 1],
                    [-1, 0],
                ]
            else:
                turn[:, YAW] = -1
            further = sparse.csr_array(like.reshape(3 * count, -1))
            jacobian = sparse.hstack([trajectory.jacobian(part.time), further], format="csr")
            slope, curvature = pulls(rays, end, part)
            blocks = sparse.bsr_array((curvature, np.arange(count), np.arange(count + 1)))
            found.append(Evidence(jacobian, slope.ravel(), blocks.tocsr()))
    return found


def move_field(fit: RayFit, step: Floats) -> None:
    """By a step of the further unknowns."""
    base, (moves, turned) = fit.parameters.base, np.split(step, [2 * len(fit.ends.routers)])
    sources, turns = base.sources.copy(), base.turns.copy()
    sources[..., :2] += moves.reshape(-1, 2)[fit.ends.router_of, None]
    turns[..., 1] += turned[base.pattern_of, None]
    fit.parameters.base = base._replace(sources=sources, turns=turns)


def samples_along(trajectory: Trajectory, keyframes: Keyframes, origin: complex) -> Samples:
    """Their times are on the timeline."""
    sweeps = [segment.sweeps for segment in keyframes.segments]
    time = keyframes.on_timeline([each.time for each in sweeps])
    place, yaw = trajectory.at(time)
    place -= origin
    pose = np.column_stack([place.real, place.imag, wrap_angle(yaw)]).astype(np.float32)
    channel, snr = (
        np.concatenate([getattr(s, name) for s in sweeps]) for name in ("channel", "snr")
    )
    return Samples(time, pose, channel, snr)[np.isfinite(yaw)]
