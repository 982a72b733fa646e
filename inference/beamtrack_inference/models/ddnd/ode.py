"""Learned vector fields, and the solvers that carry states along them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torchdiffeq import odeint

Tableau = Sequence[Sequence[float]]
"""The rows of a Butcher tableau below its first; the last row holds the solution's weights."""
Flow = Callable[[Tensor, Tensor], Tensor]
"""Carries (batch, size) states over (batch, 1) durations, which may be zero or negative."""

HEUN_3: Tableau = ((1 / 3,), (0, 2 / 3), (1 / 4, 0, 3 / 4))
RUNGE_KUTTA_4: Tableau = ((1 / 2,), (0, 1 / 2), (0, 0, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6))
DORMAND_PRINCE_5: Tableau = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
SATURATED = 20.0
"""A bias at which tanh is 1 to the last digit."""


class Field(NamedTuple):
    """dy/dt = tanh(y @ inner + bias) @ outer."""

    inner: Tensor
    bias: Tensor
    outer: Tensor

    def __call__(self, state: Tensor) -> Tensor:
        return torch.tanh(state @ self.inner + self.bias) @ self.outer


class Dynamics(nn.Module):
    """The parameters of a field with one hidden layer."""

    def __init__(self, size: int, hidden: int, gain: float) -> None:
        super().__init__()
        self.inner = nn.Parameter(torch.randn(size, hidden) / size**0.5)
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.outer = nn.Parameter(torch.randn(hidden, size) / hidden**0.5)
        self.gain = gain

    def field(self) -> Field:
        return Field(self.inner, self.bias, self.outer * self.gain)


class ControlledDynamics(Dynamics):
    """A field with a control input: the state's last columns, which stay as they are."""

    def __init__(self, size: int, controls: int, hidden: int, gain: float) -> None:
        super().__init__(size + controls, hidden, gain)
        self.size, self.controls = size, controls

    def field(self) -> Field:
        outer = pad(self.outer[:, : self.size], (0, self.controls))
        return Field(self.inner, self.bias, outer * self.gain)


class ClockedDynamics(Dynamics):
    """A field that also depends on time (equations 9 and 15). Time is the state's last column."""

    def __init__(self, size: int, hidden: int) -> None:
        super().__init__(size + 1, hidden, gain=1.0)
        self.drift = nn.Parameter(torch.zeros(size))

    def field(self) -> Field:
        # One more hidden unit is always 1. Its weights are the output's bias and, in the last
        # column, dt/dt = 1. So the solvers need to know only one form of field.
        outer = torch.cat([pad(self.outer[:, :-1], (0, 1)), pad(self.drift, (0, 1), value=1)[None]])
        return Field(pad(self.inner, (0, 1)), pad(self.bias, (0, 1), value=SATURATED), outer)


class Solver(Protocol):
    def flow(self, field: Field) -> Flow: ...

    def tick(self, field: Field, step: float) -> Callable[[Tensor], Tensor]:
        """A flow over one duration that all samples share."""

    def path(self, field: Field, start: Tensor, times: Tensor, step: float, steps: int) -> Tensor:
        """(batch, n, size) states at (batch or 1, n) times from 0 to `step * steps`."""


@dataclass(frozen=True)
class FixedSteps:
    """One Runge-Kutta step per interval, on each sample's own times.

    The stages never form the intermediate states. What a stage feeds to tanh is what the first
    stage fed to it, plus the earlier stages' activations times `outer @ inner`. That takes a third
    as many torch calls as the usual form, and with tensors this small the calls take the time.
    """

    tableau: Tableau

    def flow(self, field: Field) -> Flow:
        stages = self._stages(field, 1.0)
        return lambda state, duration: _step(field, stages, state, duration)

    def tick(self, field: Field, step: float) -> Callable[[Tensor], Tensor]:
        stages = self._stages(field, step)
        return lambda state: _step(field, stages, state, None)

    def path(self, field: Field, start: Tensor, times: Tensor, step: float, steps: int) -> Tensor:
        tick = self.tick(field, step)
        states = [start]
        for _ in range(steps):
            states.append(tick(states[-1]))
        nodes = torch.stack(states, 1)
        # Cubic Hermite interpolation, as weights on the nodes' values and slopes.
        offset = times[..., None] / step - torch.arange(steps + 1, device=times.device)
        near = (1 - offset.abs()).clamp(min=0) ** 2
        weights = torch.cat([near * (1 + 2 * offset.abs()), near * offset * step], 2)
        return weights @ torch.cat([nodes, field(nodes)], 1)

    def _stages(self, field: Field, step: float) -> list[tuple[list[int], Tensor]]:
        """For each row, the stages that it reads and the matrix that mixes them."""
        through = field.outer @ field.inner
        stages = []
        for number, row in enumerate(self.tableau, 1):
            matrix = field.outer if number == len(self.tableau) else through
            used = [stage for stage, weight in enumerate(row) if weight]
            stages.append((used, torch.cat([matrix * (row[stage] * step) for stage in used])))
        return stages


def _step(
    field: Field, stages: list[tuple[list[int], Tensor]], state: Tensor, duration: Tensor | None
) -> Tensor:
    first = value = torch.addmm(field.bias, state, field.inner)
    slopes: list[Tensor] = []
    for number, (used, matrix) in enumerate(stages, 1):
        slopes.append(value.tanh() if duration is None else value.tanh() * duration)
        mixed = torch.cat([slopes[stage] for stage in used], 1) if used[1:] else slopes[used[0]]
        value = torch.addmm(state if number == len(stages) else first, mixed, matrix)
    return value


@dataclass(frozen=True)
class Adaptive:
    """torchdiffeq's dopri5, by default with the tolerances of latent_ode, DDND's ancestor.

    torchdiffeq takes one vector of times for a whole batch. To give each sample its own, the
    solver's time runs from 0 to 1, and each sample's field is scaled by its duration.
    """

    rtol: float = 1e-3
    atol: float = 1e-4

    def flow(self, field: Field) -> Flow:
        def flow(state: Tensor, duration: Tensor) -> Tensor:
            if not duration.any():
                return state
            states: Tensor = odeint(
                lambda _, y: field(y) * duration,
                state,
                state.new_tensor([0, 1]),
                rtol=self.rtol,
                atol=self.atol,
                method="dopri5",
                options={"first_step": 1.0},  # most intervals are short enough for one step
            )
            return states[1]

        return flow

    def tick(self, field: Field, step: float) -> Callable[[Tensor], Tensor]:
        return lambda state: self.flow(field)(state, state.new_tensor([[step]]))

    def path(self, field: Field, start: Tensor, times: Tensor, step: float, steps: int) -> Tensor:
        # Each time of each sample is a row of one solve. Solving for the union of the batch's
        # times would cost a step of Python for each of them.
        times = times.expand(len(start), -1)
        starts = start.repeat_interleave(times.shape[1], 0)
        return self.flow(field)(starts, times.reshape(-1, 1)).reshape(*times.shape, -1)
