"""The last layer of the pose decoder: lay a window's path over all that its bins say.

The path is the odometry, or where there is none the motion that the network decoded. It is moved
and turned as a whole, by steps of Gauss and Newton's method, to agree with the pose that was
decoded in each bin and with the bearing of each router. The network says how much each of those
counts, and how soon the path is forgotten. A recurrent state is slow to learn this geometry.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import torch
from torch import Tensor

OUTLIER_RADIANS = (0.3, 0.15, 0.08)
"""For each step, the residual at which a bearing counts half."""


class Evidence(NamedTuple):
    """(bins, windows) each, and with a last axis of channels for the bearings."""

    x: Tensor
    y: Tensor
    yaw: Tensor
    """The decoded pose at the end of each bin."""
    place_variance: Tensor
    yaw_variance: Tensor
    forward: Tensor
    sideways: Tensor
    turn: Tensor
    """The move through the bin."""
    place_drift: Tensor
    yaw_drift: Tensor
    """The variances that it adds."""
    azimuth: Tensor
    age: Tensor
    precision: Tensor
    """Of a channel's mean bearing in the bin."""


class Routers(NamedTuple):
    x: Tensor
    y: Tensor
    spins: Tensor
    """(channels,) each. `spins` is 1 where the station sends, so that the azimuth turns with it."""
    antenna: tuple[float, float]


def fit_path(seen: Evidence, routers: Routers | None, at: Tensor, *, later: bool) -> Tensor:
    """(len(at), windows, 3) The poses after the bins `at`, from earlier bins and any `later`."""
    yaw = seen.turn.cumsum(0)
    east, north = _turned(seen.forward, seen.sideways, yaw - seen.turn)
    x, y = east.cumsum(0), north.cumsum(0)

    def since(values: Tensor) -> Tensor:
        """(at, bins, windows)"""
        return values - values[at][:, None]

    dx, dy = _turned(since(x), since(y), -yaw[at][:, None])
    dyaw, bins = since(yaw), torch.arange(x.shape[0], device=x.device)
    counts = (bins <= at[:, None] + (x.shape[0] if later else 0)).float()[..., None]
    yaw_drift = since(seen.yaw_drift.cumsum(0)).abs()
    place_drift = since(seen.place_drift.cumsum(0)).abs() + yaw_drift * (dx * dx + dy * dy) / 3
    place_weight = counts * _aged(1 / seen.place_variance, place_drift)
    yaw_weight = counts * _aged(1 / seen.yaw_variance, yaw_drift)
    if routers:
        back_x, back_y = _turned(east, north, -yaw[at][:, None])
        sweep_yaw = dyaw[..., None] - seen.age * seen.turn[..., None]
        arm_x, arm_y = _turned(*routers.antenna, sweep_yaw)
        sweep_x = dx[..., None] - seen.age * back_x[..., None] + arm_x
        sweep_y = dy[..., None] - seen.age * back_y[..., None] + arm_y

    here_x, here_y, here_yaw = (part[at][:, None] for part in (seen.x, seen.y, seen.yaw))
    for outlier in OUTLIER_RADIANS if routers else OUTLIER_RADIANS[:1]:
        off_x, off_y = _turned(dx, dy, here_yaw)
        miss_x, miss_y = seen.x - here_x - off_x, seen.y - here_y - off_y
        weight = place_weight / (1 + (miss_x * miss_x + miss_y * miss_y) * place_weight / 8)
        zero = torch.zeros_like(weight)
        # The upper triangle of the normal equations, and their right side.
        terms = [weight, zero, -weight * off_y, weight, weight * off_x]
        terms += [
            weight * (off_x * off_x + off_y * off_y) + yaw_weight,
            weight * miss_x,
            weight * miss_y,
        ]
        terms += [
            weight * (off_x * miss_y - off_y * miss_x)
            + yaw_weight * (seen.yaw - here_yaw - dyaw).sin()
        ]
        sums = torch.stack(terms).sum(2)
        if routers:
            off_x, off_y = _turned(sweep_x, sweep_y, here_yaw[..., None])
            to_x, to_y = (
                routers.x - here_x[..., None] - off_x,
                routers.y - here_y[..., None] - off_y,
            )
            square = to_x * to_x + to_y * to_y + 0.05
            heard = seen.azimuth + routers.spins * (here_yaw[..., None] + sweep_yaw)
            along, across = _turned(to_x, to_y, -heard)
            miss = -across * square.rsqrt()
            drift = place_drift[..., None] / square + routers.spins * yaw_drift[..., None]
            weight = counts[..., None] * _aged(seen.precision, drift)
            weight = weight * (along > 0) / (1 + (miss / outlier) ** 2)
            a, b = to_y / square, -to_x / square
            c = b * off_x - a * off_y - routers.spins
            pairs = [*combinations_with_replacement((a, b, c), 2), (a, miss), (b, miss), (c, miss)]
            sums = sums + (torch.stack([u * v for u, v in pairs]) * weight).sum((2, 4))
        step_x, step_y, step_yaw = _solve(*sums[:, :, None].unbind())
        here_x, here_y, here_yaw = here_x + step_x, here_y + step_y, here_yaw + step_yaw
    return torch.stack([here_x, here_y, here_yaw], -1)[:, 0]


def _aged(precision: Tensor, drift: Tensor) -> Tensor:
    """Old bins share their drift, so each must count less than its own variance alone says."""
    ratio = precision * drift
    return precision / (1 + ratio * (1 + ratio))


def _turned(x: Tensor | float, y: Tensor | float, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = angle.cos(), angle.sin()
    return cos * x - sin * y, sin * x + cos * y


def _solve(*sums: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """By elimination, since ONNX has no solver."""
    aa, ab, ac, bb, bc, cc, a, b, c = sums
    bb, bc, b = bb - ab * ab / aa, bc - ab * ac / aa, b - ab * a / aa
    bb = bb.clamp(min=1e-6)
    third = (c - ac * a / aa - bc * b / bb) / (cc - ac * ac / aa - bc * bc / bb).clamp(min=1e-3)
    second = (b - bc * third) / bb
    return (a - ab * second - ac * third) / aa, second, third
