"""The peers' ODE solvers, in each set-up that might be their quickest."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torchode
from torch import Tensor, nn
from torch.nn.functional import pad
from torchdiffeq import odeint

from beamtrack_inference.models.ddnd.ode import Adaptive, Field, Flow, Solver

TOLERANCES = {"rtol": Adaptive.rtol, "atol": Adaptive.atol}


class DenseOutput(Adaptive):
    """torchdiffeq with one solve for a path, read at every time that any sample asks for."""

    def path(self, field: Field, start: Tensor, times: Tensor, step: float, steps: int) -> Tensor:
        union, place = torch.unique(pad(times, (1, 0)), return_inverse=True)
        options = {"first_step": float(union[-1])}
        states = odeint(lambda _, y: field(y), start, union, **TOLERANCES, options=options)
        return states[place[:, 1:], torch.arange(len(start))[:, None]]


class ScaledField(nn.Module):
    """A field times each sample's rate. One module serves all solves, so it is compiled once."""

    def __init__(self) -> None:
        super().__init__()
        self.inner = self.bias = self.outer = self.rate = torch.zeros(())

    def forward(self, t: Tensor, y: Tensor) -> Tensor:
        return torch.addmm(self.bias, y, self.inner).tanh() @ self.outer * self.rate


class Torchode:
    """dopri5 with a step size for each sample, and no gradient through the choice of steps."""

    def __init__(self, *, compiled: bool) -> None:
        self._field = ScaledField()
        term = torchode.ODETerm(self._field, with_stats=False)
        control = torchode.IntegralController(**TOLERANCES, term=term)
        solver = torchode.AutoDiffAdjoint(
            torchode.Dopri5(term=term), control, backprop_through_step_size_control=False
        )
        self._run = torch.compile(solver.solve) if compiled else solver.solve

    def flow(self, field: Field) -> Flow:
        def flow(state: Tensor, duration: Tensor) -> Tensor:
            if not duration.any():
                return state
            return self._solve(field, duration, state, torch.ones(len(state)), None)[:, -1]

        return flow

    def tick(self, field: Field, step: float) -> Callable[[Tensor], Tensor]:
        return lambda state: self.flow(field)(state, torch.tensor([[step]]))

    def path(self, field: Field, start: Tensor, times: Tensor, step: float, steps: int) -> Tensor:
        ordered, order = times.expand(len(start), -1).sort()
        states = self._solve(field, torch.ones(()), start, ordered[:, -1], ordered)
        return states[torch.arange(len(start))[:, None], order.argsort()]

    def _solve(
        self, field: Field, rate: Tensor, start: Tensor, end: Tensor, times: Tensor | None
    ) -> Tensor:
        scaled = self._field
        # Copies, because a module would take a Parameter for one of its own.
        scaled.inner, scaled.bias, scaled.outer = (weights.clone() for weights in field)
        scaled.rate = rate
        problem = torchode.InitialValueProblem(start, torch.zeros_like(end), end, times)
        return self._run(problem, dt0=end).ys


@dataclass(frozen=True)
class EulerEncoder:
    """One Euler step between sweeps or bins, and the peer's solver for the latent path alone."""

    latent: Solver

    def flow(self, field: Field) -> Flow:
        return lambda state, duration: torch.addcmul(state, field(state), duration)

    def tick(self, field: Field, step: float) -> Callable[[Tensor], Tensor]:
        return lambda state: torch.add(state, field(state), alpha=step)

    def path(self, field: Field, start: Tensor, times: Tensor, step: float, steps: int) -> Tensor:
        return self.latent.path(field, start, times, step, steps)


def peers() -> dict[str, list[Solver]]:
    """Each peer's set-ups, for one piece of work."""
    torch.compiler.reset()  # torch gives up compiling after a few shapes of input
    libraries: dict[str, list[Solver]] = {
        "torchdiffeq": [Adaptive(), DenseOutput()],
        "torchode": [Torchode(compiled=False), Torchode(compiled=True)],
    }
    return libraries | {
        f"{name}, Euler encoder": [EulerEncoder(solver) for solver in solvers]
        for name, solvers in libraries.items()
    }
