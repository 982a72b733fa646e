"""Learned vector fields, and the solvers that carry states along them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torchdiffeq import odeint
from torchdiffeq._impl.dopri5 import Dopri5Solver

Tableau = Sequence[Sequence[float]]
"""The rows of a Butcher tableau below its first; the last row holds the solution's weights."""
Flow = Callable[[Tensor, Tensor], Tensor]
"""Carries (batch, size) states over (batch, 1) durations, which may be zero or negative."""

HEUN_3: Tableau = ((1 / 3,), (0, 2 / 3), (1 / 4, 0, 3 / 4))
RUNGE_KUTTA_4: Tableau = ((1 / 2,), (0, 1 / 2), (0, 0, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6))
DORMAND_PRINCE_5: Tableau = [row.tolist() for row in Dopri5Solver.tableau.beta]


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


class ClockedDynamics(Dynamics):
    """A field that also depends on time (equations 9 and 15), the state's last column."""

    def __init__(self, size: int, hidden: int) -> None:
        super().__init__(size + 1, hidden, gain=1.0)
        self.drift = nn.Parameter(torch.zeros(size))

    def field(self) -> Field:
        # A saturated unit, whose tanh is 1, carries the output's bias and the clock's rate.
        outer = torch.cat([pad(self.outer[:, :-1], (0, 1)), pad(self.drift, (0, 1), value=1)[None]])
        return Field(pad(self.inner, (0, 1)), pad(self.bias, (0, 1), value=20), outer)


class Solver(Protocol):
    def flow(self, field: Field) -> Flow: ...

    def tick(self, field: Field, step: float) -> Callable[[Tensor], Tensor]:
        """A flow over one duration that all samples share."""

    def path(self, field: Field, start: Tensor, times: Tensor, step: float, steps: int) -> Tensor:
        """(batch, n, size) states at (batch or 1, n) times from 0 to `step * steps`."""


@dataclass(frozen=True)
class FixedSteps:
    """One Runge-Kutta step per interval, on each sample's own times.

    The stages run among the hidden units: a stage's input is the first stage's plus the earlier
    activations times `outer @ inner`. That takes a third of the operations of the usual form,
    and at these sizes the number of operations is the cost.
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
    """torchdiffeq's dopri5, against which the fixed steps are checked and timed."""

    rtol: float
    atol: float

    def flow(self, field: Field) -> Flow:
        def flow(state: Tensor, duration: Tensor) -> Tensor:
            # torchdiffeq has one clock for the batch, so it runs over the longest duration.
            longest = float(duration.abs().max())
            if not longest:
                return state
            rate = duration / longest
            return self._solve(lambda y: field(y) * rate, state, torch.tensor([0, longest]))[1]

        return flow

    def tick(self, field: Field, step: float) -> Callable[[Tensor], Tensor]:
        return lambda state: self._solve(field.__call__, state, torch.tensor([0.0, step]))[1]

    def path(self, field: Field, start: Tensor, times: Tensor, step: float, steps: int) -> Tensor:
        union, place = torch.unique(pad(times, (1, 0)), return_inverse=True)
        return self._solve(field.__call__, start, union)[
            place[:, 1:], torch.arange(len(start))[:, None]
        ]

    def _solve(self, slope: Callable[[Tensor], Tensor], start: Tensor, times: Tensor) -> Tensor:
        states: Tensor = odeint(
            lambda _, y: slope(y), start, times, rtol=self.rtol, atol=self.atol, method="dopri5"
        )
        return states
