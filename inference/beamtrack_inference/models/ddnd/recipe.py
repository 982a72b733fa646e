"""What the training loop needs of a way to train."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from beamtrack_inference.core.estimator import Weights

Module = TypeVar("Module", bound=nn.Module)


class Recipe(Protocol[Module]):
    network: Module
    steps: int
    optimizer: torch.optim.Optimizer
    averaged_share: float
    """Weights are averaged over about this share of the steps so far."""

    def learning_rate(self, done: float) -> float:
        """At the given share of the steps."""

    def loss(self) -> Tensor:
        """On the next batch."""

    def validation_error(self, network: Module) -> float:
        """In metres; NaN where there is nothing to validate on."""

    def export(self) -> Weights:
        """The graphs and settings of the network, which is on the CPU and needs no gradients."""


def tensors(arrays: Mapping[str, NDArray[Any]], device: str = "cpu") -> dict[str, Tensor]:
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
