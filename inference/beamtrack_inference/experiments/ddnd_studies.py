"""The studies of the DDND paper, and one of our own: which variants each compares, and on what."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from beamtrack_inference.core.kinds import Options, Part

QUICK_EFFORT = {"paper": 0.08, "ddnd": 0.08, "tracker": 0.25, "svr": 0.2, "fcnn": 0.3}
"""The share of its training that each kind of model gets under --quick."""
WINDOWS = (2, 5, 8)
Supervision = Literal["dense", "regular"]


@dataclass(frozen=True)
class Entry:
    """One row of a study's table."""

    name: str
    options: Options
    measure: Literal["test", "day", "ahead"] = "test"
    """Scored on the test data, on the other day's, or over the window after each window."""
    cropped: bool = False
    """Whether it is trained without each corner of the route in turn, and scored there."""

    def tuned(self, seed: int, effort: float, *, quick: bool) -> Options:
        published = self.options.recipe == "paper" or self.options.kind.startswith("rnn")
        budget = "paper" if published else self.options.kind
        effort *= QUICK_EFFORT.get(budget, 1.0) if quick else 1.0
        return replace(self.options, seed=seed, effort=effort)


def _paper(supervision: Supervision = "dense", window: float = 8, *, kl: bool = False) -> Options:
    return Options(recipe="paper", supervision=supervision, window=window, kl=kl)


_SUPERVISIONS: tuple[Supervision, ...] = ("regular", "dense")
_BASELINES = [
    Entry("SVR", Options("svr")),
    Entry("Fully connected", Options("fcnn")),
    Entry("5 nearest neighbours", Options("knn")),
    Entry("RNN-decay", Options("rnn-decay")),
    Entry("RNN-delta", Options("rnn-delta")),
]
_REGULAR = Entry("Paper DDND, regular", _paper("regular"))
_DENSE = Entry("Paper DDND, dense", _paper())
_OURS = [Entry("ddnd", Options("ddnd")), Entry("tracker", Options("tracker"))]

STUDIES: dict[str, list[Entry]] = {
    "baselines": [
        *_BASELINES,
        Entry("Paper DDND, regular + KL", _paper("regular", kl=True)),
        _REGULAR,
        Entry("Paper DDND, dense + KL", _paper(kl=True)),
        _DENSE,
        *_OURS,
    ],
    "window": [Entry(f"{length} s", _paper("regular", length)) for length in WINDOWS],
    "supervision": [
        Entry(f"{supervision}, {length} s", _paper(supervision, length))
        for supervision in _SUPERVISIONS
        for length in WINDOWS
    ],
    "day": [
        row
        for entry in (_DENSE, *_OURS)
        for row in (
            replace(entry, name=f"{entry.name}, same day"),
            replace(entry, name=f"{entry.name}, other day", measure="day"),
        )
    ],
    "extrapolation": [
        Entry(f"trained for {options.task or 'estimation'}, {length} s", options, "ahead")
        for length in WINDOWS
        for options in (_paper(window=length), replace(_paper(window=length), task="extrapolation"))
    ],
    "corners": [replace(entry, cropped=True) for entry in (*_BASELINES, _REGULAR, *_OURS)],
    "latent": [_DENSE],
    "ablation": [
        Entry("ddnd", Options("ddnd")),
        *(Entry(f"without the {part}", Options("ddnd", without=part)) for part in get_args(Part)),
    ],
}
