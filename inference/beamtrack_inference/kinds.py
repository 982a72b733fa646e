"""The kinds of model, the options of their training, and where the code of each lives."""

from dataclasses import dataclass
from importlib import import_module
from typing import Literal

from beamtrack_collector.errors import BeamtrackError
from beamtrack_collector.progress import Progress
from beamtrack_collector.records import Poses
from beamtrack_inference.dataset import Dataset
from beamtrack_inference.estimator import Estimator, Weights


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
    supervision: Literal["dense", "regular"] = "dense"
    kl: bool = False
    task: Literal["estimation", "extrapolation"] = "estimation"
    anchors: Poses | None = None
    start_from: Weights | None = None

    def check(self) -> None:
        """Refuse an option that would have no effect."""
        recurrent = self.kind in ("ddnd", "rnn-delta", "rnn-decay")
        paper = recurrent and (self.recipe == "paper" or self.kind != "ddnd")
        studied = (self.window, self.supervision, self.kl, self.task)
        if self.recipe == "paper" and not recurrent:
            raise BeamtrackError(f"--recipe paper does not apply to --model {self.kind}")
        if studied != (None, "dense", False, "estimation") and not paper:
            raise BeamtrackError("--window, --supervision, --kl and --task need --recipe paper")
        if self.anchors is not None and self.kind != "label-free":
            raise BeamtrackError("--anchors needs --model label-free")
        if not 0 < self.effort <= 100:
            raise BeamtrackError(f"--effort is {self.effort}; it must be above 0 and at most 100")


@dataclass(frozen=True)
class Kind:
    """Modules of this package, imported on demand so that serving never loads torch.

    `trainer` has `fit(dataset, options, progress) -> Weights`. It may also have
    `refit(weights, dataset, options, progress) -> Weights`, which runs after scoring and
    calibration and may learn from `dataset.whole`. `runtime` has `load(weights) -> Estimator`.
    """

    trainer: str
    runtime: str

    def fit(self, dataset: Dataset, options: Options, progress: Progress) -> Weights:
        weights: Weights = import_module(self.trainer, __package__).fit(dataset, options, progress)
        return weights

    def refit(
        self, weights: Weights, dataset: Dataset, options: Options, progress: Progress
    ) -> Weights:
        refit = getattr(import_module(self.trainer, __package__), "refit", None)
        return refit(weights, dataset, options, progress) if refit else weights

    def load(self, weights: Weights) -> Estimator:
        estimator: Estimator = import_module(self.runtime, __package__).load(weights)
        return estimator


KINDS = {
    "ddnd": Kind(".ddnd.training", ".ddnd.runtime"),
    "tracker": Kind(".tracker.training", ".tracker.runtime"),
    "label-free": Kind(".label_free.training", ".label_free.runtime"),
    "rnn-delta": Kind(".ddnd.training", ".ddnd.runtime"),
    "rnn-decay": Kind(".ddnd.training", ".ddnd.runtime"),
    "knn": Kind(".baselines.training", ".baselines.runtime"),
    "svr": Kind(".baselines.training", ".baselines.runtime"),
    "fcnn": Kind(".baselines.training", ".baselines.runtime"),
}


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise BeamtrackError(f"unknown kind of model {name!r}; choose from {', '.join(KINDS)}")
    return KINDS[name]
