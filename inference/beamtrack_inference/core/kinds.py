"""The kinds of model, the options of their training, and where the code of each lives."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Literal

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress
from beamtrack_collector.records import Poses
from beamtrack_inference.core.dataset import Dataset
from beamtrack_inference.core.estimator import Estimator, Weights

Part = Literal["encoder ODE", "latent ODE", "waveform decoder"]
_PAPER, _RNNS = "ddnd --recipe paper", ("rnn-delta", "rnn-decay")
TAKEN_ONLY_BY = {
    "recipe": (_PAPER,),
    "device": ("ddnd", _PAPER, *_RNNS),
    "window": (_PAPER, *_RNNS),
    "supervision": (_PAPER,),
    "kl": (_PAPER,),
    "task": (_PAPER,),
    "solver": (_PAPER,),
    "anchors": ("label-free",),
    "router_at": ("label-free",),
    "start_from": ("ddnd",),
    "without": ("ddnd",),
}
"""The options that only some models take, and those models."""


@dataclass(frozen=True)
class Options:
    """How to train. None leaves the choice to the kind and its recipe."""

    kind: str = "ddnd"
    recipe: Literal["default", "paper"] = "default"
    seed: int = 0
    effort: float = 1.0
    """Scales the number of training steps, so that a run is repeatable on any machine."""
    device: str = "cpu"
    window: float | None = None
    supervision: Literal["dense", "regular"] | None = None
    kl: bool = False
    task: Literal["estimation", "extrapolation"] | None = None
    anchors: Poses | None = None
    start_from: Weights | None = None
    solver: Literal["fixed", "dopri5"] = "fixed"
    router_at: dict[str, tuple[float, float]] | None = None
    """Known places of routers, which stand in for anchors."""
    without: Part | None = None
    """A part of the default DDND that a study leaves out."""

    def check(self) -> None:
        """Refuse an unknown kind, and an option that would have no effect."""
        kind_named(self.kind)
        model = self.kind + (" --recipe paper" if self.recipe == "paper" else "")
        for option, takers in TAKEN_ONLY_BY.items():
            given = getattr(self, option) != getattr(Options, option)
            if given and model not in takers:
                raise BeamtrackError(
                    f"--{option.replace('_', '-')} does nothing for --model {self.kind}; "
                    f"it is for --model {' or '.join(takers)}"
                )
        if not 0 < self.effort <= 100:
            raise BeamtrackError(f"--effort is {self.effort}; it must be above 0 and at most 100")


@dataclass(frozen=True)
class Kind:
    """Modules under `models`, imported on demand so that serving never loads torch.

    `trainer` has `fit(dataset, options, progress) -> Weights`. It may also have
    `refit(weights, dataset, options, progress) -> Weights`, which runs after scoring and
    calibration and may learn from `dataset.whole`. `runtime` has `load(weights) -> Estimator`.
    """

    trainer: str
    runtime: str

    def fit(self, dataset: Dataset, options: Options, progress: Progress) -> Weights:
        weights: Weights = _module(self.trainer).fit(dataset, options, progress)
        return weights

    def refit(
        self, weights: Weights, dataset: Dataset, options: Options, progress: Progress
    ) -> Weights:
        refit = getattr(_module(self.trainer), "refit", None)
        return refit(weights, dataset, options, progress) if refit else weights

    def load(self, weights: Weights) -> Estimator:
        estimator: Estimator = _module(self.runtime).load(weights)
        return estimator


def _module(name: str) -> ModuleType:
    return import_module(f"beamtrack_inference.models.{name}")


KINDS = {
    "ddnd": Kind("ddnd.training", "ddnd.runtime"),
    "tracker": Kind("tracker.training", "tracker.storage"),
    "label-free": Kind("label_free.training", "label_free.runtime"),
    "rnn-delta": Kind("ddnd.training", "ddnd.runtime"),
    "rnn-decay": Kind("ddnd.training", "ddnd.runtime"),
    "knn": Kind("baselines.training", "baselines.runtime"),
    "svr": Kind("baselines.training", "baselines.runtime"),
    "fcnn": Kind("baselines.training", "baselines.runtime"),
}


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise BeamtrackError(f"unknown kind of model {name!r}; choose from {', '.join(KINDS)}")
    return KINDS[name]
