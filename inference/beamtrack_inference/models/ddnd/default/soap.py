"""Adam in the eigenvectors of each matrix's gradients (SOAP; Vyas et al., arXiv 2409.11321).

It learns more from a step than Adam does, and torch has no such optimiser.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY, WEIGHT_DECAY = 0.9, 0.98, 0.02
STEPS_PER_BASIS = 20
TINY = 1e-8


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is not None:
                direction = _direction(parameter.grad, self.state[parameter])
                parameter.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(direction, alpha=group["lr"])


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    if not state:
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
        state["moments"] = [gradient.new_zeros(size, size) for size in gradient.shape]
    steps = state["steps"] = state.get("steps", 0) + 1
    unbiased = (1 - MEMORY**steps) ** 0.5 / (1 - MOMENTUM**steps)
    mean: Tensor = state["mean"].lerp_(gradient, 1 - MOMENTUM) * unbiased

    def scaled(mean: Tensor, gradient: Tensor) -> Tensor:
        square: Tensor = state["square"].lerp_(gradient.square(), 1 - MEMORY)
        return mean / (square.sqrt() + TINY)

    if gradient.ndim == 1:
        return scaled(mean, gradient)
    rows, columns = state["moments"]
    rows.addmm_(gradient, gradient.T, beta=MEMORY)
    columns.addmm_(gradient.T, gradient, beta=MEMORY)
    if steps % STEPS_PER_BASIS == 1:
        state["bases"] = [torch.linalg.eigh(each.double())[1].float() for each in (rows, columns)]
    left, right = state["bases"]
    direction: Tensor = left @ scaled(left.T @ mean @ right, left.T @ gradient @ right) @ right.T
    return direction
