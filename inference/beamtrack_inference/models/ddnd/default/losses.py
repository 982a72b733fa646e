"""The terms of the default model's loss. A label of NaN counts for nothing."""

import numpy as np
import torch
from torch import Tensor, nn

from beamtrack_collector.records import Floats
from beamtrack_inference.models.ddnd.default.network import EMBEDDING, Decoded
from beamtrack_inference.models.ddnd.default.path_fit import Routers

PLACES = 96
POSE_WEIGHTS = (1.0, 1.0, 0.2)
"""Of position, velocity and heading. Lengths count in spreads of the training poses."""


class Places(nn.Module):
    """A side task for training only: to tell near which of some places a sweep was taken.

    Unlike a regression, it rewards an embedding for keeping every place that fits a sweep.
    """

    centres: Tensor

    def __init__(self, xy: Floats, rng: np.random.Generator) -> None:
        super().__init__()
        candidates = rng.choice(xy, 4000)
        centres, distance = [], np.full(len(candidates), np.inf)
        for _ in range(PLACES):  # each as far as can be from those before
            centres.append(candidates[distance.argmax()])
            distance = np.minimum(distance, np.linalg.norm(candidates - centres[-1], axis=1))
        self.width = max(float(distance.max()), 0.01)
        self.register_buffer("centres", torch.tensor(np.array(centres), dtype=torch.float32))
        self.of_sweep = nn.Linear(EMBEDDING, PLACES)

    def loss(self, logits: Tensor, truth: Tensor) -> Tensor:
        xy = truth[..., :2]
        closeness = xy.nan_to_num() @ self.centres.T - self.centres.square().sum(1) / 2
        # The floor keeps the softmax clear of denormal numbers, which are slow.
        closeness = ((closeness - closeness.amax(-1, keepdim=True)) / self.width**2).clamp(min=-20)
        entropy = -(closeness.softmax(-1) * logits.log_softmax(-1)).sum(-1)
        return weighted_mean(entropy, ~xy[..., 0].isnan())


def pose_loss(pose: Decoded, truth: Tensor, weight: Tensor, spread: float) -> Tensor:
    known = ~truth[..., ::2].isnan() * weight[..., None]
    error = torch.cat([pose.xy, pose.velocity, pose.heading], -1) - truth.nan_to_num()
    squares = error.square()
    distances = (squares[..., ::2] + squares[..., 1::2] + 1e-5).sqrt()
    weights = distances.new_tensor(POSE_WEIGHTS) / distances.new_tensor([spread, spread, 1])
    return (distances * weights * known).sum() / known[..., 0].sum().clamp(min=1)


def fitted_loss(pose: Tensor, truth: Tensor, weight: Tensor, spread: float) -> Tensor:
    """Of (..., 3) poses after the path fit."""
    heading = torch.stack([pose[..., 2].cos(), pose[..., 2].sin()], -1)
    return pose_loss(
        Decoded(pose[..., :2], truth[..., 2:4].nan_to_num(), heading, pose, pose),
        truth,
        weight,
        spread,
    )


def bearing_loss(
    azimuth: Tensor, log_precision: Tensor, truth: Tensor, channel: Tensor, routers: Routers
) -> Tensor:
    """Under Cauchy's distribution, since a reflection may point anywhere."""
    x, y, _, _, cos, sin = truth.nan_to_num().unbind(1)
    ahead, left = routers.antenna
    east = routers.x[channel] - x - (cos * ahead - sin * left)
    north = routers.y[channel] - y - (sin * ahead + cos * left)
    miss = azimuth[:, 0] - north.atan2(east) + routers.spins[channel] * sin.atan2(cos)
    log_precision, square = log_precision[:, 0].clamp(min=0), 2 - 2 * miss.cos()
    cost = (log_precision.exp() * square).log1p() - log_precision / 2
    return weighted_mean(cost, ~truth[:, 0].isnan())


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
