"""The default DDND. Time is counted in bins, and lengths in the spread of the training poses."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, silu

from beamtrack_inference.models.ddnd.default.bins import FORECAST_TIMES, HORIZON
from beamtrack_inference.models.ddnd.ode import HEUN_3, RUNGE_KUTTA_4, Dynamics, FixedSteps, Solver
from beamtrack_inference.models.ddnd.onnx_export import scan

WIDTH = 160
EMBEDDING = 96
STATE = 128
BACKWARD_STATE = 64
LATENT = 32


@dataclass(frozen=True)
class Scales:
    """What the training data fixes before any learning."""

    sectors: int
    channels: int
    snr_mean: float
    snr_spread: float
    origin: tuple[float, float]
    spread: float
    """Metres per unit of length."""
    step: float
    """Seconds per bin."""
    heading: bool


class Decoded(NamedTuple):
    xy: Tensor
    velocity: Tensor
    heading: Tensor
    """Cosine and sine, not normalised."""
    log_sigma: Tensor
    """Of x, of y given x, and of the heading."""
    shear: Tensor
    """The slope of the error in y on the error in x."""


def perceptron(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.SiLU()]
    return nn.Sequential(*layers[:-1])


class Encoder(nn.Module):
    """A state that flows along an ODE, and jumps by a gated update after each bin with sweeps."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.dynamics = Dynamics(size, 32, gain=0.2)
        self.gates_in, self.target_in = nn.Linear(inputs, 2 * size), nn.Linear(inputs, size)
        self.gates = nn.Parameter(torch.randn(size, 2 * size) * 0.5 / size**0.5)
        self.target = nn.Parameter(torch.randn(size, size) * 0.5 / size**0.5)
        with torch.no_grad():
            self.gates_in.bias[:size] = torch.linspace(-3, 1, size)  # memories of 1 to 20 bins

    def forward(self, bins: Tensor, filled: Tensor, solver: Solver) -> Tensor:
        """(bins, windows, size) states at the end of each bin."""
        tick = solver.tick(self.dynamics.field(), 1.0)

        def cell(state: Tensor, gates: Tensor, target: Tensor, filled: Tensor) -> tuple[Tensor]:
            state = tick(state)
            update, read = torch.split(torch.addmm(gates, state, self.gates).sigmoid(), size, 1)
            target = torch.addmm(target, read * state, self.target).tanh()
            return (torch.addcmul(state, update * filled, target - state),)

        size = self.target_in.out_features
        targets = self.target_in(bins)
        return scan(cell, [torch.zeros_like(targets[0])], [self.gates_in(bins), targets, filled])


class Network(nn.Module):
    def __init__(self, scales: Scales) -> None:
        super().__init__()
        self.scales = scales
        self.encoder_solver: Solver = FixedSteps(HEUN_3)
        self.latent_solver: Solver = FixedSteps(RUNGE_KUTTA_4)
        self.embedding = perceptron(
            2 * scales.sectors + 1 + scales.channels, WIDTH, WIDTH, EMBEDDING
        )
        self.ageing = nn.Parameter(torch.randn(EMBEDDING) * 0.1)
        self.forwards = Encoder(EMBEDDING, STATE)
        self.backwards = Encoder(EMBEDDING + LATENT, BACKWARD_STATE)
        self.to_live = nn.Linear(STATE, LATENT)
        self.to_smooth = perceptron(STATE + BACKWARD_STATE, 96, LATENT)
        self.dynamics = Dynamics(LATENT, 64, gain=0.2)
        self.pose_decoder = perceptron(LATENT, 96, 10)
        self.snr_decoder = perceptron(LATENT + scales.channels, 64, scales.sectors)

    def embed(self, snr: Tensor, channel: Tensor) -> Tensor:
        """Each sweep's shape is taken apart from its level, which drifts from day to day."""
        missed = snr.isnan()
        heard = 1 - missed.float()
        values = ((snr - self.scales.snr_mean) / self.scales.snr_spread).masked_fill(missed, 0)
        level = values.sum(1, keepdim=True) / heard.sum(1, keepdim=True).clamp(min=1)
        features = [(values - level) * heard, heard - 0.5, level, self._flags(channel)]
        embedded: Tensor = self.embedding(torch.cat(features, 1))
        return embedded

    def pool(
        self, embedded: Tensor, age: Tensor, slot: Tensor, count: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(bins, windows, EMBEDDING) summaries of the bins, and which of them have sweeps."""
        aged = silu(torch.addcmul(embedded, age[:, None] - 0.5, self.ageing))
        sums = aged.new_zeros(count.shape[0] * count.shape[1], EMBEDDING)
        sums = sums.scatter_add(0, slot[:, None].expand(-1, EMBEDDING), aged)
        count = count[..., None]
        return sums.view(count.shape[0], -1, EMBEDDING) * (2 / (count + 1)), count.clamp(max=1)

    def filter(self, bins: Tensor, filled: Tensor) -> Tensor:
        """The encoder's state at the end of each bin, from the sweeps up to then."""
        states: Tensor = self.forwards(bins, filled, self.encoder_solver)
        return states

    def smoothed(self, bins: Tensor, filled: Tensor, states: Tensor, live: Tensor) -> Tensor:
        """The latent state at the end of each bin, from all of the window's sweeps."""
        inputs = torch.cat([bins, live], 2).flip(0)
        later = self.backwards(inputs, filled.flip(0), self.encoder_solver).flip(0)
        later = torch.cat([later[1:], torch.zeros_like(later[:1])])
        latent: Tensor = live + self.to_smooth(torch.cat([states, later], 2))
        return latent

    def roll(self, latent: Tensor, times: Tensor) -> Tensor:
        return self.latent_solver.path(self.dynamics.field(), latent, times, 1.0, HORIZON)

    def decode(self, latent: Tensor) -> Decoded:
        xy, velocity, heading, log_sigma, shear = self.pose_decoder(latent).split(
            [2, 2, 2, 3, 1], -1
        )
        return Decoded(xy, velocity * 0.1, heading, (log_sigma - 2).clamp(-7, 2), shear)

    def decode_snr(self, latent: Tensor, channel: Tensor) -> Tensor:
        values: Tensor = self.snr_decoder(torch.cat([latent, self._flags(channel)], -1))
        return values * self.scales.snr_spread + self.scales.snr_mean

    def live(
        self, snr: Tensor, channel: Tensor, age: Tensor, slot: Tensor, count: Tensor
    ) -> Tensor:
        """(windows, FORECAST_TIMES, columns) rows from the end of each window on."""
        states = self.filter(*self.pool(self.embed(snr, channel), age, slot, count))
        times = torch.tensor(FORECAST_TIMES[None], dtype=snr.dtype, device=snr.device)
        return self._rows(self.roll(self.to_live(states[-1]), times))

    def smooth(
        self, snr: Tensor, channel: Tensor, age: Tensor, slot: Tensor, count: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(bins, windows, columns) rows at the end of each bin, and their latent states."""
        bins, filled = self.pool(self.embed(snr, channel), age, slot, count)
        states = self.filter(bins, filled)
        latent = self.smoothed(bins, filled, states, self.to_live(states))
        return self._rows(latent), latent

    def _flags(self, channel: Tensor) -> Tensor:
        return one_hot(channel, self.scales.channels).float()

    def _rows(self, latent: Tensor) -> Tensor:
        """Position from the origin, velocity, covariance, cosine, sine and heading variance."""
        pose, spread = self.decode(latent), self.scales.spread
        xx, rest, yaw_variance = torch.split((2 * pose.log_sigma).exp(), 1, -1)
        shear = pose.shear
        # The thousandth keeps a very flat ellipse positive definite in single precision.
        covariance = torch.cat([xx, shear * xx, shear * xx, shear * shear * xx * 1.001 + rest], -1)
        metric = [
            pose.xy * spread,
            pose.velocity * (spread / self.scales.step),
            covariance * spread**2,
        ]
        return torch.cat([*metric, pose.heading, yaw_variance], -1)
