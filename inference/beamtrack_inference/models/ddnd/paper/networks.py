"""The networks of the paper: Vaca-Rubio et al.'s DDND, and its two RNN baselines."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from beamtrack_inference.models.ddnd.ode import (
    DORMAND_PRINCE_5,
    ClockedDynamics,
    FixedSteps,
    Solver,
)
from beamtrack_inference.models.ddnd.onnx_export import scan
from beamtrack_inference.models.ddnd.paper.sequences import MAX_STEP, PATH_TIMES, Layout

HIDDEN = 20
LATENT = 20
FIELD_WIDTH = 32
DECODER_WIDTH = 64


def decoder(inputs: int, outputs: int) -> nn.Sequential:
    """Equations 18 and 19."""
    return nn.Sequential(
        nn.Linear(inputs, DECODER_WIDTH), nn.ReLU(), nn.Linear(DECODER_WIDTH, outputs)
    )


class PeepholeLSTM(nn.Module):
    """Equations 33 to 38."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, 4 * HIDDEN)
        self.from_hidden = nn.Parameter(torch.randn(HIDDEN, 4 * HIDDEN) * 0.5 / HIDDEN**0.5)
        self.peephole = nn.Parameter(torch.zeros(HIDDEN))

    def update(self, projected: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The new hidden state and memory, given `from_input` of the input."""
        gates = torch.addmm(projected, hidden, self.from_hidden)
        candidate, forget_gate, input_gate, output_gate = torch.split(gates, HIDDEN, 1)
        kept = forget_gate.sigmoid() * memory
        memory = torch.addcmul(kept, input_gate.sigmoid(), candidate.tanh())
        output = torch.addcmul(output_gate, self.peephole, memory).sigmoid()
        return memory.tanh() * output, memory


class PublishedDDND(nn.Module):
    """Section III. Positions are in metres from the layout's origin."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.solver: Solver = FixedSteps(DORMAND_PRINCE_5)
        self.lstm = PeepholeLSTM(layout.width)
        self.encoder_dynamics = ClockedDynamics(HIDDEN, FIELD_WIDTH)
        self.posterior = decoder(HIDDEN, 2 * LATENT)
        self.latent_dynamics = ClockedDynamics(LATENT, FIELD_WIDTH)
        self.snr_decoder = decoder(LATENT, layout.sectors)
        self.xy_decoder = decoder(LATENT, 2)

    @contextmanager
    def solved_by(self, solver: Solver) -> Iterator[None]:
        """Use another solver for a while."""
        own, self.solver = self.solver, solver
        try:
            yield
        finally:
            self.solver = own

    def encode(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log variance of the first latent state (equations 8 to 13)."""
        features, seen, duration = torch.split(steps.transpose(0, 1), [self.layout.width, 1, 1], 2)
        flow = self.solver.flow(self.encoder_dynamics.field())

        def cell(
            state: Tensor, memory: Tensor, projected: Tensor, seen: Tensor, duration: Tensor
        ) -> tuple[Tensor, Tensor]:
            carried, clock = torch.split(flow(state, duration), [HIDDEN, 1], 1)
            hidden, updated = self.lstm.update(projected, carried, memory)
            state = torch.cat([torch.where(seen, hidden, carried), clock], 1)
            return state, torch.where(seen, updated, memory)

        projected = self.lstm.from_input(features)
        zeros = torch.zeros_like(projected[0, :, :HIDDEN])
        start = torch.cat([zeros, -duration.sum(0)], 1)  # time starts at the last sweep
        last = scan(cell, [start, zeros], [projected, seen > 0, duration])[-1]
        mean, log_variance = self.posterior(last[:, :HIDDEN]).split(LATENT, 1)
        return mean, log_variance

    def path(self, first: Tensor, times: Tensor, windows: int) -> Tensor:
        """Latent states at `times`, which count windows, up to `windows` (equations 15 to 17)."""
        start = nn.functional.pad(first, (0, 1))
        field, steps = self.latent_dynamics.field(), round(windows / MAX_STEP)
        return self.solver.path(field, start, times, MAX_STEP, steps)[..., :LATENT]

    def positions(self, latent: Tensor) -> Tensor:
        xy: Tensor = self.xy_decoder(latent)
        return xy * self.layout.spread

    def forward(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Positions and latent states at PATH_TIMES."""
        times = torch.tensor(PATH_TIMES[None], dtype=steps.dtype, device=steps.device)
        latent = self.path(self.encode(steps)[0], times, windows=2)
        return self.positions(latent), latent


class RNN(nn.Module):
    """RNN-delta (equation 6) or RNN-decay (equation 7)."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.decays = layout.kind == "rnn-decay"
        self.lstm = PeepholeLSTM(layout.width + (not self.decays))
        self.xy_decoder = decoder(HIDDEN, 2)

    def forward(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Positions and hidden states at the sweeps."""
        features, _, gap = torch.split(steps.transpose(0, 1), [self.layout.width, 1, 1], 2)

        def cell(
            hidden: Tensor, memory: Tensor, projected: Tensor, decay: Tensor
        ) -> tuple[Tensor, Tensor]:
            return self.lstm.update(projected, hidden * decay, memory)

        projected = self.lstm.from_input(features if self.decays else torch.cat([features, gap], 2))
        decay = (-gap).exp() if self.decays else torch.ones_like(gap)
        zeros = torch.zeros_like(projected[0, :, :HIDDEN])
        hidden = scan(cell, [zeros, zeros], [projected, decay]).transpose(0, 1)
        return self.xy_decoder(hidden) * self.layout.spread, hidden


def published_network(layout: Layout) -> PublishedDDND | RNN:
    return PublishedDDND(layout) if layout.kind == "ddnd" else RNN(layout)
