"""The power that each ray brings to each sector at a pose, and the gradient of that.

A ray runs between the station's antenna and a source: the router, or a mirror image of it. Its
power in a sector is the product of the sender's pattern, the inverse square of the distance, and a
gain that is learnt over the floor. That gain lies on a polar grid about the source, since shadows
and the edges of reflectors are wedges. What no ray explains is diffuse power, learnt by place and
direction.

Poses are taken in blocks of LANES, along the last axis, which the processor works on side by side.
"""

from typing import Any, NamedTuple

import numpy as np

from beamtrack_collector.records import Flags, Integers, Singles
from beamtrack_inference.core.compiled import (
    HALF,
    ONE,
    TURN,
    TWO,
    ZERO,
    Single,
    atan2,
    cos_sin,
    exp,
    inlined,
    single,
    wrapped,
)

LANES = 128
NEAR_FIELD = single(0.05)
"""m2 added to squared distances, so that power stays finite."""
FAINTEST = single(1e-25)
BEARING, DISTANCE, ELEVATION, AZIMUTH, ACROSS, ALONG, STRENGTH = range(7)
"""The geometry of a ray: its source's bearing in the map and distance over the floor; the sine of
its elevation and its azimuth in the sender's pattern; its place on the gain grid, in cells; and its
power before the pattern."""
ANTENNA_X, ANTENNA_Y, HEADING, EAST, NORTH, SPIN, COLUMN, ROW = range(8)
"""The geometry of a pose. EAST and NORTH are the router's move since training. SPIN is how far the
sender's pattern is turned: by the station's heading, or by the router's turn since training. COLUMN
and ROW are the place on the diffuse grid."""


class Tables(NamedTuple):
    """A field of rays. An end is a router and a sender; gains and powers are natural logarithms
    and linear ratios of the SNR."""

    antenna: Singles
    """(2,) Its place on the robot, forwards and to the left."""
    router_sends: Flags
    """(ends,)"""
    pattern_of: Integers
    """(ends,) All ends at which the station sends share one."""
    patterns: Singles
    """(patterns, elevations, azimuths, sectors) Power. The elevation's sine runs from 0 to 1."""
    listening: Singles
    """(azimuths,) The station's gain for a router's sweeps."""
    sources: Singles
    """(ends, rays, 3) x, y and the height above the station's antenna. The router comes first."""
    turns: Singles
    """(ends, rays, 2) A factor of 1 or -1, and an angle, that make a bearing an azimuth."""
    windows: Singles
    """(ends, rays, 4) The gain grid's middle bearing, half-width, least distance and depth."""
    gains: Singles
    """(ends, rays, bearings, distances)"""
    bounds: Singles
    """(2, 2) The lowest and the highest corner of the diffuse grid."""
    diffuse: Singles
    """(ends, columns, rows, directions) Power."""
    diffuse_patterns: Singles
    """(patterns, directions, sectors)"""
    novelty: Singles
    """(ends, columns, rows) 1 where training had no sweep, and towards 0 where it had many."""
    unseen: Singles
    """(patterns, elevations, azimuths) The same for the directions in which a direct ray left."""


class Traced(NamedTuple):
    """Room for the results of one block."""

    power: Singles
    """(rays + 1, sectors, LANES) The diffuse power comes last."""
    novelty: Singles
    unseen: Singles
    """(LANES,) Each."""
    rays: Singles
    """(rays, 7, LANES)"""
    poses: Singles
    """(8, LANES)"""
    arriving: Singles
    """(directions, LANES) The diffuse power, by direction in the sender's frame."""


@inlined
def room_for(tables: Tables) -> Traced:
    rays, (_, directions, sectors) = tables.gains.shape[1], tables.diffuse_patterns.shape
    return Traced(
        np.empty((rays + 1, sectors, LANES), np.float32),
        np.empty(LANES, np.float32),
        np.empty(LANES, np.float32),
        np.empty((rays, STRENGTH + 1, LANES), np.float32),
        np.empty((ROW + 1, LANES), np.float32),
        np.empty((directions, LANES), np.float32),
    )


@inlined
def _clamped(share: Single, cells: int) -> Single:
    """The place on a grid whose first and last cell lie at the shares 0 and 1. NaN gives 0."""
    return min(share if share > 0 else ZERO, single(0.9999)) * single(cells - 1)


@inlined
def _between(place: Single) -> tuple[Any, Any, Single]:
    """The cells on both sides of a place, and the second one's weight."""
    cell = np.uint64(np.int32(place))
    return cell, cell + np.uint64(1), place - single(np.int32(place))


@inlined
def _around(angle: Single, cells: int) -> tuple[Any, Any, Single]:
    """The same on a circle."""
    turns = angle / TURN
    first, second, weight = _between(_clamped(turns - np.floor(turns), cells + 1))
    return first, second if second < np.uint64(cells) else np.uint64(0), weight


@inlined
def _corners(first: Single, second: Single, scale: Single) -> tuple[Single, ...]:
    """Bilinear weights for low-low, low-high, high-low and high-high."""
    low, high = scale * (ONE - first), scale * first
    return low * (ONE - second), low * second, high * (ONE - second), high * second


@inlined
def trace(tables: Tables, end: int, poses: Singles, first: int, sectors: int, out: Traced) -> None:
    """Fill `out` for the block of poses from `first` on, and for the first `sectors`."""
    here, bounds = out.poses, tables.bounds
    here[EAST:COLUMN] = 0
    for lane in range(LANES):
        pose = min(first + lane, poses.shape[1] - 1)
        for axis in range(len(poses)):
            here[axis, lane] = poses[axis, pose]
    forwards, left = tables.antenna
    spin = SPIN if tables.router_sends[end] else HEADING
    _, columns, rows = tables.novelty.shape
    (west, south), (east, north) = bounds
    for lane in range(LANES):
        cos, sin = cos_sin(here[HEADING, lane])
        here[ANTENNA_X, lane] += cos * forwards - sin * left
        here[ANTENNA_Y, lane] += sin * forwards + cos * left
        here[SPIN, lane] = here[spin, lane]
        here[COLUMN, lane] = _clamped((here[ANTENNA_X, lane] - west) / (east - west), columns)
        here[ROW, lane] = _clamped((here[ANTENNA_Y, lane] - south) / (north - south), rows)
    for ray in range(len(out.rays)):
        _aim(tables, end, ray, here, out.rays[ray], moved=len(poses) > EAST)
        _radiate(tables.patterns[tables.pattern_of[end]], out.rays[ray], sectors, out.power[ray])
    _scatter(tables, end, sectors, out)
    unseen, direct = tables.unseen[tables.pattern_of[end]], out.rays[0]
    for lane in range(LANES):
        i, k, up = _between(_clamped(direct[ELEVATION, lane], unseen.shape[0]))
        j, m, side = _around(direct[AZIMUTH, lane], unseen.shape[1])
        a, b, c, d = _corners(up, side, ONE)
        out.unseen[lane] = a * unseen[i, j] + b * unseen[i, m] + c * unseen[k, j] + d * unseen[k, m]


@inlined
def _point(tables: Tables, end: int, ray: int, here: Singles, out: Singles, moved: bool) -> None:
    """A ray's direction and length, from where its source was in training or from where it is."""
    (x, y, height), (sense, turn) = tables.sources[end, ray], tables.turns[end, ray]
    # An image moves as its router does, but mirrored in the wall halfway between them.
    out_x, out_y = x - tables.sources[end, 0, 0], y - tables.sources[end, 0, 1]
    mirroring, follows = TWO / (out_x * out_x + out_y * out_y + NEAR_FIELD), single(moved)
    for lane in range(LANES):
        east, north = follows * here[EAST, lane], follows * here[NORTH, lane]
        back = mirroring * (east * out_x + north * out_y)
        dx = x + east - back * out_x - here[ANTENNA_X, lane]
        dy = y + north - back * out_y - here[ANTENNA_Y, lane]
        level, bearing = dx * dx + dy * dy, atan2(dy, dx)
        out[BEARING, lane], out[DISTANCE, lane] = bearing, np.sqrt(level)
        out[STRENGTH, lane] = ONE / (level + height * height + NEAR_FIELD)
        out[ELEVATION, lane] = height * np.sqrt(out[STRENGTH, lane])
        out[AZIMUTH, lane] = sense * bearing + turn - here[SPIN, lane]


@inlined
def _aim(tables: Tables, end: int, ray: int, here: Singles, out: Singles, moved: bool) -> None:
    """One ray's geometry. Its shadows stay where they lay, even if the router was `moved`."""
    middle, half_width, nearest, depth = tables.windows[end, ray]
    gains, listening = tables.gains[end, ray], tables.listening
    _point(tables, end, ray, here, out, moved=False)
    for lane in range(LANES):
        across = HALF + HALF * wrapped(out[BEARING, lane] - middle) / half_width
        out[ACROSS, lane] = _clamped(across, gains.shape[0])
        out[ALONG, lane] = _clamped((out[DISTANCE, lane] - nearest) / depth, gains.shape[1])
    if moved:
        _point(tables, end, ray, here, out, moved=True)
    for lane in range(LANES):
        (i, k, across), (j, m, along) = _between(out[ACROSS, lane]), _between(out[ALONG, lane])
        a, b, c, d = _corners(across, along, ONE)
        gain = a * gains[i, j] + b * gains[i, m] + c * gains[k, j] + d * gains[k, m]
        if tables.router_sends[end]:
            i, k, share = _around(out[BEARING, lane] - here[HEADING, lane], len(listening))
            gain += listening[i] + share * (listening[k] - listening[i])
        out[STRENGTH, lane] *= exp(gain)


@inlined
def _radiate(pattern: Singles, ray: Singles, sectors: int, power: Singles) -> None:
    for lane in range(LANES):
        i, k, up = _between(_clamped(ray[ELEVATION, lane], pattern.shape[0]))
        j, m, side = _around(ray[AZIMUTH, lane], pattern.shape[1])
        a, b, c, d = _corners(up, side, ray[STRENGTH, lane])
        for s in range(sectors):
            power[s, lane] = (
                a * pattern[i, j, s] + b * pattern[i, m, s] + c * pattern[k, j, s]
            ) + d * pattern[k, m, s]


@inlined
def _scatter(tables: Tables, end: int, sectors: int, out: Traced) -> None:
    """The diffuse power, and the novelty, which shares its grid."""
    diffuse, novelty, arriving = tables.diffuse[end], tables.novelty[end], out.arriving
    directions, power = len(arriving), out.power[-1]
    mapped = np.empty(2 * directions, np.float32)
    for lane in range(LANES):
        i, k, across = _between(out.poses[COLUMN, lane])
        j, m, along = _between(out.poses[ROW, lane])
        a, b, c, d = _corners(across, along, ONE)
        out.novelty[lane] = (
            a * novelty[i, j] + b * novelty[i, m] + c * novelty[k, j] + d * novelty[k, m]
        )
        for w in range(directions):
            mapped[w] = mapped[w + directions] = (
                a * diffuse[i, j, w] + b * diffuse[i, m, w] + c * diffuse[k, j, w]
            ) + d * diffuse[k, m, w]
        shift, _, share = _around(out.poses[SPIN, lane], directions)
        low, high = mapped[shift:], mapped[shift + np.uint64(1) :]
        for w in range(directions):
            arriving[w, lane] = low[w] + share * (high[w] - low[w])
    np.dot(tables.diffuse_patterns[tables.pattern_of[end]].T, arriving, power)
    for s in range(sectors):
        for lane in range(LANES):
            power[s, lane] += FAINTEST


@inlined
def trace_back(
    tables: Tables, end: int, traced: Traced, pull: Singles, gradient: Tables, moves: Singles
) -> None:
    """Add to `gradient` what follows from `pull`, the gradient by `traced.power`.

    `moves` (3, LANES) gets the gradient by the poses. That by a source or a pose leaves out the
    slopes of the grids, whose edges are too sharp to follow.
    """
    moves[:] = 0
    for ray in range(len(traced.rays)):
        for lane in range(LANES):
            _ray_back(tables, end, ray, lane, traced, pull[ray], gradient, moves)
    pattern, diffuse = tables.pattern_of[end], gradient.diffuse[end]
    gradient.diffuse_patterns[pattern] += np.dot(traced.arriving, pull[-1].T)
    by_direction = np.dot(pull[-1].T, tables.diffuse_patterns[pattern].T)
    directions = len(traced.arriving)
    for lane in range(LANES):
        i, k, across = _between(traced.poses[COLUMN, lane])
        j, m, along = _between(traced.poses[ROW, lane])
        a, b, c, d = _corners(across, along, ONE)
        shift, _, share = _around(traced.poses[SPIN, lane], directions)
        for w in range(directions):
            turned = w - np.int64(shift)  # a negative index counts from the end
            own = (
                by_direction[lane, turned] * (ONE - share) + by_direction[lane, turned - 1] * share
            )
            diffuse[i, j, w] += a * own
            diffuse[i, m, w] += b * own
            diffuse[k, j, w] += c * own
            diffuse[k, m, w] += d * own
        cos, sin = cos_sin(traced.poses[HEADING, lane])
        forwards = cos * moves[0, lane] + sin * moves[1, lane]
        left = cos * moves[1, lane] - sin * moves[0, lane]
        gradient.antenna[0] += forwards
        gradient.antenna[1] += left
        moves[2, lane] += left * tables.antenna[0] - forwards * tables.antenna[1]


@inlined
def _ray_back(
    tables: Tables,
    end: int,
    ray: int,
    lane: int,
    traced: Traced,
    pull: Singles,
    gradient: Tables,
    moves: Singles,
) -> None:
    bearing, distance, elevation, azimuth, across, along, strength = traced.rays[ray, :, lane]
    pattern = tables.patterns[tables.pattern_of[end]]
    into = gradient.patterns[tables.pattern_of[end]]
    i, k, up = _between(_clamped(elevation, pattern.shape[0]))
    j, m, side = _around(azimuth, pattern.shape[1])
    a, b, c, d = _corners(up, side, strength)
    ij = im = kj = km = ZERO
    for s in range(len(pull)):
        own = pull[s, lane]
        ij, im = ij + own * pattern[i, j, s], im + own * pattern[i, m, s]
        kj, km = kj + own * pattern[k, j, s], km + own * pattern[k, m, s]
        into[i, j, s] += a * own
        into[i, m, s] += b * own
        into[k, j, s] += c * own
        into[k, m, s] += d * own
    by_gain = a * ij + b * im + c * kj + d * km
    by_azimuth = strength * ((1 - up) * (im - ij) + up * (km - kj)) * pattern.shape[1] / TURN
    by_elevation = strength * ((1 - side) * (kj - ij) + side * (km - im)) * (pattern.shape[0] - 1)

    (i, k, across), (j, m, along) = _between(across), _between(along)
    a, b, c, d = _corners(across, along, by_gain)
    gains = gradient.gains[end, ray]
    gains[i, j], gains[i, m] = gains[i, j] + a, gains[i, m] + b
    gains[k, j], gains[k, m] = gains[k, j] + c, gains[k, m] + d
    if tables.router_sends[end]:
        i, k, share = _around(bearing - traced.poses[HEADING, lane], len(tables.listening))
        gradient.listening[i] += by_gain * (ONE - share)
        gradient.listening[k] += by_gain * share
    else:
        moves[2, lane] -= by_azimuth

    height = tables.sources[end, ray, 2]
    square = distance * distance + height * height + NEAR_FIELD
    cube = square**1.5
    outwards = -by_elevation * height * distance / cube - 2 * by_gain * distance / square
    sideways = by_azimuth * tables.turns[end, ray, 0] / (distance + NEAR_FIELD)
    cos, sin = cos_sin(bearing)
    for axis, slope in enumerate(
        (outwards * cos - sideways * sin, outwards * sin + sideways * cos)
    ):
        gradient.sources[end, ray, axis] += slope
        moves[axis, lane] -= slope
    gradient.sources[end, ray, 2] += by_elevation * (square - height * height) / cube
    gradient.sources[end, ray, 2] -= 2 * by_gain * height / square
    gradient.turns[end, ray, 1] += by_azimuth
