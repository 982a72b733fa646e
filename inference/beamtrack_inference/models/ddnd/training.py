"""The training loop of every DDND and RNN: seeded, and safe to interrupt."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import replace
from math import inf, isfinite
from typing import Any

import torch

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress
from beamtrack_inference.core.dataset import Dataset
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.threads import one_thread
from beamtrack_inference.models.ddnd.default.network import Network
from beamtrack_inference.models.ddnd.default.recipe import DefaultRecipe
from beamtrack_inference.models.ddnd.default.scales import Scales
from beamtrack_inference.models.ddnd.paper.networks import RNN, PublishedDDND, published_network
from beamtrack_inference.models.ddnd.paper.recipe import PaperRecipe
from beamtrack_inference.models.ddnd.paper.sequences import Layout
from beamtrack_inference.models.ddnd.recipe import Recipe
from beamtrack_inference.models.ddnd.runtime import load

PARAMETER = "parameter."
"""Begins the name of each array that holds a torch parameter, from which training can go on."""
VALIDATIONS = 40
REFIT_EFFORT = 0.1
BRIEF_STEPS = 300
"""A training of no more steps is not worth an export in advance."""


def fit(dataset: Dataset, options: Options, progress: Progress) -> Weights:
    """Train, and give the weights that did best on validation, also after a Ctrl-C."""
    _check_device(options.device)
    default = (options.kind, options.recipe) == ("ddnd", "default")
    if options.start_from and not (default and options.start_from.settings["design"] == "default"):
        raise BeamtrackError(
            "only the default recipe continues from a model, and from one of its own"
        )
    with _repeatable(options.seed):
        recipe: Recipe[Any] = (DefaultRecipe if default else PaperRecipe)(dataset, options)
        if options.start_from:
            _restore(recipe.network, options.start_from)
        if recipe.steps > BRIEF_STEPS:
            _check_export(recipe)
        findings = _optimise(recipe, progress)
        network = recipe.network.cpu().requires_grad_(False)
        exported = recipe.export()
    parameters = {PARAMETER + name: value.numpy() for name, value in network.state_dict().items()}
    return Weights(exported.arrays | parameters, exported.settings, findings)


def refit(weights: Weights, dataset: Dataset, options: Options, progress: Progress) -> Weights:
    """Some places may lie only in the validation part: learn those too, from the whole field."""
    if (
        weights.settings["design"] != "default"
        or weights.findings["interrupted"]
        or options.effort < 1
        or not dataset.validation
    ):
        return weights
    everything = replace(dataset, train=dataset.whole, validation=[])
    refitted = fit(everything, replace(options, start_from=weights, effort=REFIT_EFFORT), progress)
    if refitted.findings["interrupted"]:
        return weights
    return replace(
        refitted, findings=weights.findings | {"refit_steps": refitted.findings["steps"]}
    )


def network_of(weights: Weights) -> Network | PublishedDDND | RNN:
    """The torch module from which a model's graphs were exported."""
    network: Network | PublishedDDND | RNN
    if weights.settings["design"] == "default":
        network = Network(Scales(**weights.settings["scales"]))
    else:
        network = published_network(Layout(**weights.settings["layout"]))
    _restore(network, weights)
    return network


def _check_device(name: str) -> None:
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise BeamtrackError(
            f"cannot train on the device {name!r}: this torch has no such device; use --device cpu"
        ) from error


def _check_export(recipe: Recipe[Any]) -> None:
    """Export and load the untrained network, so that a failure to do so costs no training."""
    untrained = copy(recipe)
    untrained.network = deepcopy(recipe.network).cpu().requires_grad_(False)
    try:
        load(untrained.export())
    except Exception as error:  # torch, onnx and ONNX Runtime each fail in their own way
        cause = str(error).partition("\n")[0]
        raise BeamtrackError(
            f"torch {torch.__version__} cannot export this model to ONNX ({cause}), so nothing "
            "was trained; install the versions in requirements.lock"
        ) from error


def _restore(network: torch.nn.Module, earlier: Weights) -> None:
    state = {
        name.removeprefix(PARAMETER): torch.tensor(array)
        for name, array in earlier.arrays.items()
        if name.startswith(PARAMETER)
    }
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise BeamtrackError(
            "the model to continue from has other layers than this beamtrack; train a new one"
        ) from error


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    with one_thread(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def descend(recipe: Recipe[Any], loss: torch.Tensor, rate: float) -> None:
    """One step of the optimiser, unless the gradient is not finite."""
    recipe.optimizer.param_groups[0]["lr"] = rate
    recipe.optimizer.zero_grad()
    torch.autograd.backward(loss)
    if torch.nn.utils.clip_grad_norm_(recipe.network.parameters(), 1.0, foreach=True).isfinite():
        recipe.optimizer.step()


def _optimise(recipe: Recipe[Any], progress: Progress) -> dict[str, object]:
    """Leave the best weights in the recipe's network."""
    network = recipe.network
    average = deepcopy(network).requires_grad_(False)
    best, best_error, done = deepcopy(network.state_dict()), inf, 0

    def validate() -> None:
        nonlocal best, best_error
        error = recipe.validation_error(average)
        if error <= best_error or not isfinite(best_error):
            best, best_error = deepcopy(average.state_dict()), error

    try:
        validate()
        while done < recipe.steps:
            descend(recipe, recipe.loss(), recipe.learning_rate(done / recipe.steps))
            for mean, latest in zip(average.parameters(), network.parameters(), strict=True):
                mean.lerp_(latest.detach(), 1 / (1 + recipe.averaged_share * done))
            done += 1
            if (recipe.steps - done) % max(10, recipe.steps // VALIDATIONS) == 0:
                validate()
            note = f"validation error {best_error:.2f} m" if isfinite(best_error) else "training"
            progress(done / recipe.steps, note)
    except KeyboardInterrupt:
        validate()
    network.load_state_dict(best)
    return {"steps": done, "interrupted": done < recipe.steps}
