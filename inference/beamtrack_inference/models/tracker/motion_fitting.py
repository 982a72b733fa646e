"""Turn the training runs into a library of motion."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.spatial import KDTree

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import POSE_RATE, Floats, Integers, Poses, Singles, runs
from beamtrack_inference.core.dataset import Dataset, Segment
from beamtrack_inference.core.manoeuvres import manoeuvres
from beamtrack_inference.field.grid import centres
from beamtrack_inference.models.tracker.motion import REACH, STEP, STRIDE, Library, place_features

ROUTE_ROWS, FREE_ROWS = 40_000, 10_000
MADE_UP_SHARE, MIN_MADE_UP_ROWS = 0.25, 2_000
"""Free rows of manoeuvres, against those from training."""
SAME_METRES, SAME_RADIANS, ROUTE_SHARE = 0.12, 0.15, 0.9
PIECE_SECONDS = 300
NEIGHBOURS = 24
LANE_CELLS = 400
RUN_OUT = round(STRIDE / STEP) + 2
"""Rows at the end of a piece, which carry on its last motion and which no particle changes to."""
MIN_SPEED, MIN_SPIN = 0.05, 0.3


def fit_library(segments: Sequence[Segment], origin: Floats, *, heading: bool) -> Library:
    pieces = [piece for s in segments for piece in _pieces(s.poses, origin, heading=heading)]
    if not pieces:
        raise BeamtrackError("the poses hold no whole second of motion; align a longer recording")
    route, free = _spread(pieces, ROUTE_ROWS), _spread(pieces, FREE_ROWS)
    if heading:
        free += [piece * [1, -1, -1] for piece in free]
        free += _made_up(route, round(MADE_UP_SHARE * sum(map(len, free))))
    path = np.vstack([np.hstack([piece, _change(piece)]) for piece in route + free])
    gait = np.vstack([_gait(piece) for piece in route + free])
    left = np.concatenate([np.arange(len(piece))[::-1] for piece in route + free])
    count = sum(map(len, route))

    speed = max(float(np.sqrt(np.mean(gait[:, 0] ** 2 + gait[:, 1] ** 2))), MIN_SPEED)
    spin = max(float(np.sqrt(np.mean(gait[:, 2] ** 2))), MIN_SPIN)
    velocity_scales = np.array([speed, speed, spin]) * [0.1, 0.2, 0.2]
    gait /= np.concatenate([velocity_scales, velocity_scales[[0, 2]] * [0.7, 2]])
    place_scales = np.array([0.3 * speed, 0.3 * speed, 0.1, 0.1], dtype=np.float32)
    features = np.hstack([place_features(path[:count, :3].T, place_scales), gait[:count]])

    usable = left >= RUN_OUT
    _, like_free = _nearest(gait, np.flatnonzero(usable[count:]) + count, gait[count:], NEIGHBOURS)
    freed = _nearest(gait, np.flatnonzero(usable[count:]) + count, gait[:count], 1)[1][:, 0]
    distance, like = _nearest(features, np.flatnonzero(usable[:count]), features, NEIGHBOURS)
    alone = np.where(usable[:count], np.arange(count), freed)
    neighbours = np.vstack([np.where(distance < REACH, like, alone[:, None]), like_free])
    xy = path[:count, :2]
    margin = 0.1 * np.ptp(xy, axis=0).max() + speed
    bounds = np.array([xy.min(axis=0) - margin, xy.max(axis=0) + margin], dtype=np.float32)
    sideways = min(3 * gait[:, 1].std() * velocity_scales[1], speed) if heading else speed
    return Library(
        path=path.astype(np.float32),
        gait=gait.astype(np.float32),
        left=left.astype(np.int32),
        neighbours=neighbours.astype(np.min_scalar_type(len(path))),
        freed=freed.astype(np.int32),
        place_scales=place_scales,
        velocity_scales=velocity_scales.astype(np.float32),
        typical=np.array([speed, sideways, 1.5 * spin * heading], dtype=np.float32),
        bounds=bounds,
        lanes=_lanes(xy, bounds),
    )


def repeats_route(dataset: Dataset) -> bool:
    """Whether nearly all of the validation part was driven in training too, pose for pose."""
    if not any(len(segment.poses) for segment in dataset.validation):
        return False
    scales = np.array([SAME_METRES, SAME_METRES, SAME_RADIANS, SAME_RADIANS], dtype=np.float32)
    known, held_out = (
        place_features(np.concatenate([s.poses.rows()[::2, 1:] for s in part]).T, scales)
        for part in (dataset.train, dataset.validation)
    )
    known, held_out = (rows[np.isfinite(rows).all(axis=1)] for rows in (known, held_out))
    distance = KDTree(known[:ROUTE_ROWS]).query(held_out[:ROUTE_ROWS], distance_upper_bound=1)[0]
    return bool(len(distance) and np.mean(distance < 1) > ROUTE_SHARE)


def _made_up(route: list[Floats], rows: int) -> list[Floats]:
    """Pieces of every manoeuvre, at velocities about those of the route."""
    gait = np.vstack([_gait(piece) for piece in route])
    speed, spin = np.maximum(
        np.quantile(np.abs(gait[:, [0, 2]]), [0.8, 0.95], axis=0).diagonal(), (MIN_SPEED, MIN_SPIN)
    )
    rows = max(rows, MIN_MADE_UP_ROWS)
    forward, turning = manoeuvres(rows, STEP, speed, spin, np.random.default_rng(0)).T
    pieces = []
    for part in np.array_split(np.arange(rows), int(rows * STEP // PIECE_SECONDS) + 1):
        yaw = np.cumsum(turning[part]) * STEP
        place = np.cumsum(forward[part] * np.exp(1j * (yaw - turning[part] * STEP / 2))) * STEP
        pieces.append(np.column_stack([place.real, place.imag, yaw]))
    return pieces


def _lanes(xy: Floats, bounds: Singles) -> Singles:
    """The log of how often each cell was driven through, from the usual count down to a floor."""
    size = float(np.ptp(bounds, axis=0).max()) / LANE_CELLS
    counts = np.histogram2d(xy[:, 0], xy[:, 1], centres(bounds, size).shape[:2], bounds.T)[0]
    density = gaussian_filter(counts, 1.0)
    usual = np.median(density[counts > 0])
    return np.asarray(np.log((density / usual).clip(0.05, 1)), dtype=np.float32)


def _pieces(poses: Poses, origin: Floats, *, heading: bool) -> Iterator[Floats]:
    """(rows, 3) smoothed poses, STEP apart, without a hole."""
    poses = poses[~np.isnan(poses.yaw)] if heading else poses
    for run in runs(poses.time, 1.5 / POSE_RATE):
        part = poses[run]
        if len(part) <= POSE_RATE:
            continue
        yaw = np.unwrap(part.yaw) if heading else np.zeros(len(part))
        pose = np.column_stack([part.xy - origin, yaw])
        # Odd reflection keeps the speed at the ends.
        padded = np.pad(pose, ((8, 8), (0, 0)), "reflect", reflect_type="odd")
        pose = gaussian_filter1d(padded, 2.0, axis=0)[8 : -8 : round(STEP * POSE_RATE)]
        for piece in np.array_split(pose, int(len(pose) * STEP // PIECE_SECONDS) + 1):
            yield np.vstack(
                [piece, piece[-1] + np.arange(1, RUN_OUT + 1)[:, None] * (piece[-1] - piece[-2])]
            )


def _spread(pieces: list[Floats], rows: int) -> list[Floats]:
    """Pieces from all over the recording, of about so many rows together."""
    count = max(len(pieces) * rows // sum(map(len, pieces)), 1)
    return [
        pieces[i] for i in np.unique(np.linspace(0, len(pieces) - 1, count).round().astype(int))
    ]


def _change(piece: Floats) -> Floats:
    return np.diff(piece, axis=0, append=2 * piece[-1:] - piece[-2:-1])


def _gait(piece: Floats) -> Floats:
    """(rows, 5) The velocity in the station's own frame, and speed and turning of the last 2 s."""
    velocity: Floats = np.asarray(np.gradient(piece, STEP, axis=0))
    dx, dy, spin = velocity[:, 0], velocity[:, 1], velocity[:, 2]
    own = (dx + 1j * dy) * np.exp(-1j * piece[:, 2])
    span = round(2 / STEP)

    def recent(values: Floats) -> Floats:
        return np.convolve(np.pad(values, (span - 1, 0), "edge"), np.ones(span) / span, "valid")

    return np.column_stack([own.real, own.imag, spin, recent(np.hypot(dx, dy)), recent(spin)])


def _nearest(features: Floats, rows: Integers, to: Floats, count: int) -> tuple[Floats, Integers]:
    """(len(to), count) distances and rows; some come twice if there are too few."""
    ranks = np.arange(count) % len(rows) + 1
    distance, found = KDTree(features[rows]).query(to, ranks, eps=0.3)
    return distance, rows[found]
