"""The terms of the default model's loss. A label of NaN counts for nothing."""

import numpy as np
import torch
from torch import Tensor, nn

from beamtrack_collector.records import Floats
from beamtrack_inference.models.ddnd.default.network import EMBEDDING, Decoded

PLACES = 96
POSE_WEIGHTS = (1.0, 1.0, 0.2)
"""Of position, velocity and heading."""
LIKELIHOOD_WEIGHT = 0.005
FREEDOM = 6
"""Degrees of freedom of the Student-t errors."""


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


def pose_loss(pose: Decoded, truth: Tensor, weight: Tensor) -> Tensor:
    """Distances for the estimates, and Student-t likelihoods for the stated uncertainties."""
    known = ~truth[..., ::2].isnan() * weight[..., None]
    error = torch.cat([pose.xy, pose.velocity, pose.heading], -1) - truth.nan_to_num()
    squares = error.square()
    distances = (squares[..., ::2] + squares[..., 1::2] + 1e-5).sqrt()

    dx, dy = error.detach()[..., 0], error.detach()[..., 1]
    turn = distances.detach()[..., 2]
    scaled = torch.stack([dx, dy - pose.shear[..., 0] * dx, turn], -1) * (-pose.log_sigma).exp()
    x, y, yaw = scaled.square().unbind(-1)
    log_x, log_y, log_yaw = pose.log_sigma.unbind(-1)
    position = log_x + log_y + (FREEDOM + 2) / 2 * ((x + y) / FREEDOM).log1p()
    heading = log_yaw + (FREEDOM + 1) / 2 * (yaw / FREEDOM).log1p()
    surprise = torch.stack([position, torch.zeros_like(position), heading], -1)
    terms = distances * distances.new_tensor(POSE_WEIGHTS) + LIKELIHOOD_WEIGHT * surprise
    return (terms * known).sum() / known[..., 0].sum().clamp(min=1)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
