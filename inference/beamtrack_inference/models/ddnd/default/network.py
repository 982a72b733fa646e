"""The default DDND. Time is counted in bins, and positions in metres from the origin."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, silu

from beamtrack_inference.models.ddnd.default import bearings
from beamtrack_inference.models.ddnd.default.bins import FORECAST_TIMES, HORIZON, KNOWN, TURN
from beamtrack_inference.models.ddnd.default.path_fit import Evidence, Routers, fit_path
from beamtrack_inference.models.ddnd.default.scales import Scales
from beamtrack_inference.models.ddnd.ode import (
    HEUN_3,
    RUNGE_KUTTA_4,
    ControlledDynamics,
    FixedSteps,
    Solver,
)
from beamtrack_inference.models.ddnd.onnx_export import scan

WIDTH, EMBEDDING, BIN = 96, 64, 128
STATE, BACKWARD_STATE, LATENT = 128, 48, 32
CONTROLS = KNOWN + 1
SWEEP_INPUTS = ("snr", "channel", "age", "lead", "readings")
INPUTS = (*SWEEP_INPUTS, "slot", "count", "control")


class Decoded(NamedTuple):
    xy: Tensor
    velocity: Tensor
    heading: Tensor
    """Cosine and sine, not normalised."""
    log_variances: Tensor
    """Of position and heading, and what the bin's move adds to each."""
    move: Tensor
    """Forward, sideways and turning, through the bin that ends here."""


class Binned(NamedTuple):
    """(bins, windows, ...) What the sweeps and the odometry of each bin say."""

    summary: Tensor
    filled: Tensor
    control: Tensor
    """In metres and radians."""
    azimuth: Tensor
    age: Tensor
    precision: Tensor
    """Of each channel's mean bearing."""


def perceptron(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.SiLU()]
    return nn.Sequential(*layers[:-1])


class Encoder(nn.Module):
    """A state that flows along an ODE under the odometry, and jumps after each bin of sweeps."""

    def __init__(self, inputs: int, size: int, *, flows: bool) -> None:
        super().__init__()
        self.flows = flows
        self.dynamics = ControlledDynamics(size, CONTROLS, 48, gain=0.2)
        self.gates_in, self.target_in = nn.Linear(inputs, 2 * size), nn.Linear(inputs, size)
        self.gates = nn.Parameter(torch.randn(size, 2 * size) * 0.5 / size**0.5)
        self.target = nn.Parameter(torch.randn(size, size) * 0.5 / size**0.5)
        with torch.no_grad():
            self.gates_in.bias[:size] = torch.linspace(-3, 1, size)  # memories of 1 to 20 bins

    def forward(self, bins: Tensor, filled: Tensor, control: Tensor, solver: Solver) -> Tensor:
        """(bins, windows, size) states at the end of each bin."""
        tick, size = solver.tick(self.dynamics.field(), 1.0), self.target_in.out_features

        def cell(
            state: Tensor, gates: Tensor, target: Tensor, filled: Tensor, *control: Tensor
        ) -> tuple[Tensor]:
            if control:
                state = torch.split(tick(torch.cat([state, *control], 1)), [size, CONTROLS], 1)[0]
            update, read = torch.split(torch.addmm(gates, state, self.gates).sigmoid(), size, 1)
            target = torch.addmm(target, read * state, self.target).tanh()
            return (torch.addcmul(state, update * filled, target - state),)

        targets = self.target_in(bins)
        sequences = [self.gates_in(bins), targets, filled] + [control] * self.flows
        return scan(cell, [torch.zeros_like(targets[0])], sequences)


class Network(nn.Module):
    def __init__(self, scales: Scales) -> None:
        super().__init__()
        self.scales, channels, flows = scales, scales.channels, scales.without != "encoder ODE"
        self.encoder_solver: Solver = FixedSteps(HEUN_3)
        self.latent_solver: Solver = FixedSteps(RUNGE_KUTTA_4)
        self.embedding = perceptron(2 * scales.sectors + 12 + channels, WIDTH, WIDTH, EMBEDDING)
        self.to_bearing = nn.Linear(EMBEDDING, 2)
        self.to_summary = nn.Linear(EMBEDDING + 3 * channels + CONTROLS, BIN)
        self.forwards = Encoder(BIN, STATE, flows=flows)
        self.backwards = Encoder(BIN + LATENT, BACKWARD_STATE, flows=flows)
        self.posterior = perceptron(STATE + BIN, 128, 2 * LATENT)
        self.to_smooth = perceptron(STATE + BACKWARD_STATE, 64, LATENT)
        self.dynamics = ControlledDynamics(LATENT, CONTROLS, 64, gain=0.2)
        self.pose_decoder = perceptron(LATENT, 96, 13)
        self.snr_decoder = perceptron(LATENT + channels, 64, scales.sectors)

    def embed(
        self, snr: Tensor, channel: Tensor, age: Tensor, lead: Tensor, readings: Tensor
    ) -> Tensor:
        """Each sweep's shape is taken apart from its level, which drifts from day to day."""
        scales, missed = self.scales, snr.isnan()
        heard = 1 - missed.float()
        values = ((snr - scales.snr_mean) / scales.snr_spread).masked_fill(missed, 0)
        count = heard.sum(1, keepdim=True).clamp(min=1)
        level = values.sum(1, keepdim=True) / count
        azimuth, strength, fit = torch.split(readings, [1, 1, bearings.READINGS - 2], 1)
        read = [azimuth.cos(), azimuth.sin(), (2 * azimuth).cos(), (2 * azimuth).sin(), fit]
        read += [
            (strength - scales.snr_mean) / scales.snr_spread,
            count.log() - 2,
            age[:, None] - 0.5,
            3 * lead[:, None],
        ]
        features = [
            2 * (values - level) * heard,
            (heard - 0.5) / 2,
            level,
            *read,
            self._flags(channel) * 2,
        ]
        return silu(self.embedding(torch.cat(features, 1)))

    def bearing(self, embedded: Tensor, readings: Tensor) -> tuple[Tensor, Tensor]:
        """(sweeps, 1) each: the azimuth of the router, and the logarithm of its precision."""
        correction, sureness = torch.split(self.to_bearing(embedded), 1, 1)
        return readings[:, :1] + 0.05 * correction, (2 * sureness + 4).clamp(max=9)

    def pool(self, active: Tensor, feed: Mapping[str, Tensor]) -> Binned:
        count, control, channels = feed["count"][..., None], feed["control"], self.scales.channels
        slots = count.shape[0] * count.shape[1]
        sums = active.new_zeros(slots, EMBEDDING).scatter_add(
            0, feed["slot"][:, None].expand(-1, EMBEDDING), active
        )
        sums = sums.view(count.shape[0], -1, EMBEDDING) * (2 / (count + 1))

        azimuth, log_precision = self.bearing(active, feed["readings"])
        spins = self.routers(active).spins if self.scales.routers else active.new_zeros(channels)
        azimuth = azimuth + (spins[feed["channel"]] * feed["lead"])[:, None]
        weight = (log_precision - 1).exp()
        votes = weight * torch.cat(
            [azimuth.cos(), azimuth.sin(), feed["age"][:, None], torch.ones_like(weight)], 1
        )
        place = (feed["slot"] * channels + feed["channel"])[:, None].expand(-1, 4)
        votes = active.new_zeros(slots * channels, 4).scatter_add(0, place, votes)
        cos, sin, age, weight = votes.view(count.shape[0], -1, channels, 4).unbind(-1)
        length = (cos * cos + sin * sin + 1e-6).sqrt()
        azimuth, age = _angle(sin, cos + 1e-6), age / (weight + 1e-3)
        # The bearing at the end of the bin, fading with its precision.
        ended = azimuth - age * control[..., TURN:KNOWN] * spins
        sure = length / (length + 30)
        inputs = [sums, sure * ended.cos(), sure * ended.sin(), sure, self._scaled(control)]
        summary = silu(self.to_summary(torch.cat(inputs, 2)))
        return Binned(summary, count.clamp(max=1), control, azimuth, age, length)

    def filter(self, bins: Binned) -> Tensor:
        """The encoder's state at the end of each bin, from the sweeps up to then."""
        states: Tensor = self.forwards(
            bins.summary, bins.filled, self._scaled(bins.control), self.encoder_solver
        )
        return states

    def believe(self, bins: Binned, states: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log deviation of the latent state (equations 12 and 13)."""
        mean, log_deviation = torch.split(
            self.posterior(torch.cat([states, bins.summary], 2)), LATENT, 2
        )
        return mean, log_deviation - 4

    def smoothed(self, bins: Binned, states: Tensor, live: Tensor) -> Tensor:
        """The latent state at the end of each bin, from all of the window's sweeps."""
        inputs = torch.cat([bins.summary, live], 2).flip(0)
        later = self.backwards(
            inputs, bins.filled.flip(0), self._scaled(bins.control).flip(0), self.encoder_solver
        ).flip(0)
        later = torch.cat([later[1:], torch.zeros_like(later[:1])])
        latent: Tensor = live + self.to_smooth(torch.cat([states, later], 2))
        return latent

    def roll(self, latent: Tensor, control: Tensor, times: Tensor, bins: int = HORIZON) -> Tensor:
        """(batch, times, LATENT) Along the latent ODE, with the control held."""
        if self.scales.without == "latent ODE":
            return latent[:, None] + 0 * times[..., None]
        start = torch.cat([latent, self._scaled(control)], 1)
        return self.latent_solver.path(self.dynamics.field(), start, times, 1.0, bins)[..., :LATENT]

    def decode(self, latent: Tensor) -> Decoded:
        xy, velocity, heading, log_variances, move = self.pose_decoder(latent).split(
            [2, 2, 2, 4, 3], -1
        )
        stride = self.scales.stride
        move = move * move.new_tensor([stride, 0.2 * stride, 0.4])
        return Decoded(
            xy * self.scales.spread,
            velocity * stride,
            heading,
            5 * (log_variances / 4).tanh() - 1,
            move,
        )

    def decode_snr(self, latent: Tensor, channel: Tensor) -> Tensor:
        values: Tensor = self.snr_decoder(torch.cat([latent, self._flags(channel)], -1))
        return values * self.scales.snr_spread + self.scales.snr_mean

    def fitted(self, bins: Binned, decoded: Decoded, at: Tensor, *, later: bool) -> Tensor:
        """(len(at), windows, 3) The poses at the ends of some bins, after the path fit."""
        scales, known = self.scales, bins.control[..., KNOWN:]
        move = known * bins.control[..., :KNOWN] + (1 - known) * decoded.move
        sizes = decoded.move.new_tensor([scales.spread**2 / 10, 0.1, scales.stride**2 / 4, 0.02])
        place, yaw, place_drift, yaw_drift = (decoded.log_variances.exp() * sizes).unbind(-1)
        sureness = 1 - 0.997 * known[..., 0]
        cos, sin = decoded.heading.unbind(-1)
        (x, y), (forward, sideways, turn) = decoded.xy.unbind(-1), move.unbind(-1)
        evidence = Evidence(
            x,
            y,
            _angle(sin, cos),
            place,
            yaw,
            forward,
            sideways,
            turn,
            place_drift * sureness,
            yaw_drift * sureness,
            bins.azimuth,
            bins.age,
            bins.precision,
        )
        return fit_path(evidence, self.routers(cos) if scales.routers else None, at, later=later)

    def live(self, *inputs: Tensor) -> Tensor:
        """(windows, FORECAST_TIMES, columns) rows from the end of each window on."""
        bins = self._binned(inputs)
        latent, _ = self.believe(bins, self.filter(bins))
        last = torch.arange(latent.shape[0], device=latent.device)[-1:]
        pose = self.fitted(bins, self.decode(latent), last, later=False)[0]
        times = latent.new_tensor(FORECAST_TIMES[None])
        return self._rows(pose, self.roll(latent[-1], bins.control[-1], times), times)

    def smooth(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """(bins * 2, windows, columns) rows at the end of each bin and halfway to the next, and
        their latent states."""
        bins = self._binned(inputs)
        states = self.filter(bins)
        latent = self.smoothed(bins, states, self.believe(bins, states)[0])
        every = torch.arange(latent.shape[0], device=latent.device)
        poses, times = (
            self.fitted(bins, self.decode(latent), every, later=True),
            latent.new_tensor([[0, 0.5]]),
        )
        control = torch.cat([bins.control[1:], bins.control[-1:]])
        path = self.roll(latent.flatten(0, 1), control.flatten(0, 1), times, bins=1)

        def by_time(values: Tensor) -> Tensor:
            return (
                values.view(latent.shape[0], -1, 2, values.shape[-1]).transpose(1, 2).flatten(0, 1)
            )

        return by_time(self._rows(poses.flatten(0, 1), path, times)), by_time(path)

    def _binned(self, inputs: Sequence[Tensor]) -> Binned:
        feed = dict(zip(INPUTS, inputs, strict=True))
        control, (distance, turning, bias) = feed["control"], self.scales.wheels
        veer = control[..., KNOWN:] * control.new_tensor([0, 0, bias * self.scales.step, 0])
        feed["control"] = control * control.new_tensor([distance, distance, turning, 1]) + veer
        return self.pool(self.embed(*(feed[name] for name in SWEEP_INPUTS)), feed)

    def _rows(self, pose: Tensor, path: Tensor, times: Tensor) -> Tensor:
        """Position, velocity, covariance, cosine, sine and heading variance along latent paths,
        which are moved so as to start at the fitted (batch, 3) poses."""
        decoded, scales = self.decode(path), self.scales
        moved = decoded.xy - decoded.xy[:, :1]
        if scales.without == "latent ODE":
            moved = decoded.velocity * times[..., None]
        cos, sin = decoded.heading.unbind(-1)
        yaw = _angle(sin, cos)
        yaw = (yaw - yaw[:, :1] + pose[:, 2:])[..., None]
        place, yaw_variance, _ = torch.split(decoded.log_variances.exp(), [1, 1, 2], -1)
        covariance = place * place.new_tensor([1, 0, 0, 1]) * (scales.spread**2 / 10)
        columns = [pose[:, None, :2] + moved, decoded.velocity / scales.step, covariance]
        return torch.cat([*columns, yaw.cos(), yaw.sin(), 0.01 * yaw_variance], -1)

    def _flags(self, channel: Tensor) -> Tensor:
        return one_hot(channel, self.scales.channels).float()

    def _scaled(self, control: Tensor) -> Tensor:
        return control * control.new_tensor([1 / self.scales.stride, 1 / self.scales.stride, 2, 1])

    def routers(self, like: Tensor) -> Routers:
        x, y, spins = like.new_tensor(self.scales.routers).unbind(1)
        return Routers(x, y, spins, self.scales.antenna)


def _angle(sin: Tensor, cos: Tensor) -> Tensor:
    """atan2, by the half angle, which needs no case for each quadrant."""
    return 2 * (sin / ((sin * sin + cos * cos + 1e-12).sqrt() + cos + 1e-7)).atan()
