"""From a model and recordings of its room as it is now, to a new model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress, stage
from beamtrack_inference.adapting.changes import Mending
from beamtrack_inference.adapting.drive import Drive
from beamtrack_inference.adapting.links import Link, links_of, with_links
from beamtrack_inference.adapting.mending import Mender
from beamtrack_inference.adapting.rehearsal import rehearsed
from beamtrack_inference.core.dataset import Segment, split
from beamtrack_inference.core.kinds import Options, kind_named
from beamtrack_inference.core.model import Card, Model
from beamtrack_inference.core.threads import one_thread
from beamtrack_inference.field.moves import place_of, survey_of
from beamtrack_inference.models.tracker.runtime import Tracker
from beamtrack_inference.models.tracker.storage import save
from beamtrack_inference.scoring.marks import MARKS, marks_of

NETWORK_EFFORT = 0.3
"""Of a whole training."""
FIELD_SHARE = 0.3
"""Of the progress bar, where a network follows."""
KEPT_MARKS = 1000
"""Of the newest, and as many of the oldest, so that a card does not grow without end."""


class Adapted(NamedTuple):
    model: Model
    changes: list[str]
    """In plain words. With none, the model is the old one."""
    notes: list[str]


def adapt(
    model: Model,
    paths: Sequence[Path],
    progress: Progress = lambda *_: None,
    *,
    poses: bool = True,
    effort: float = 1.0,
    seed: int = 0,
) -> Adapted:
    Options(effort=effort).check()
    drive = Drive.read(paths, model.card, _tracker_of(model), poses=poses)
    return adapt_to(model, drive, progress, effort, seed)


def adapt_to(model: Model, drive: Drive, progress: Progress, effort: float, seed: int) -> Adapted:
    network = model.referee_weights is not model.weights
    share = FIELD_SHARE if network else 1.0
    mending = Mending(drive, Mender(drive.places, effort, seed), stage(progress, 0, share))
    with one_thread():
        links = mending.run(links_of(drive.tracker))
    if not mending.changes:
        return Adapted(model, [], mending.notes)
    tracker, findings = with_links(drive.tracker, links), dict(model.card.findings)
    if "routers" in findings:
        findings["routers"] = _survey(findings["routers"], links, mending)
    weights = save(tracker, findings | {"changes": mending.changes})
    driven = list(mending.drive.segments(tracker.setup.inputs.channels))
    card = _card(model.card, tracker, driven, simulated=drive.simulated)
    if not network:
        return Adapted(Model.assemble(card, weights, None), mending.changes, mending.notes)
    options = Options(seed=seed, effort=effort)
    if len(card.inputs.channels) == len(model.inputs.channels):  # or the layers differ in size
        options = Options(seed=seed, effort=NETWORK_EFFORT * effort, start_from=model.weights)
    rate = sum(len(part.sweeps) for part in driven) / sum(part.end - part.start for part in driven)
    dataset = split(card.inputs, [*driven, *rehearsed(tracker, rate, seed)])
    refitted = kind_named("ddnd").fit(
        replace(dataset, referee=weights), options, stage(progress, share, 1)
    )
    if refitted.findings["interrupted"]:
        raise KeyboardInterrupt  # the old model is better than half a new one
    return Adapted(Model.assemble(card, refitted, weights), mending.changes, mending.notes)


def _tracker_of(model: Model) -> Tracker:
    weights, kind = model.referee_weights, model.card.kind
    if weights is None or weights.settings["likelihood"] == "rays":
        raise BeamtrackError("the model is of format 1, which cannot be adapted; train it again")
    if weights is not model.weights and model.weights.settings.get("design") != "default":
        raise BeamtrackError(
            f"this {kind} model cannot be adapted; only a tracker, a default ddnd and a "
            "label-free model that learnt from odometry can"
        )
    assert isinstance(model.referee, Tracker)
    return model.referee


def _card(old: Card, tracker: Tracker, driven: Sequence[Segment], *, simulated: bool) -> Card:
    marks = f"{marks_of(driven)} {old.training.get(MARKS, '')}".split()
    training = old.training | {
        "adapted": old.training.get("adapted", 0) + 1,
        MARKS: " ".join(marks[:KEPT_MARKS] + marks[KEPT_MARKS:][-KEPT_MARKS:]),
    }
    update = {"inputs": tracker.setup.inputs, "simulated": old.simulated or simulated}
    return old.model_copy(update=update | {"training": training})


def _survey(old: dict[str, Any], links: Sequence[Link], mending: Mending) -> dict[str, Any]:
    """The routers' places, as `info` lists them."""
    routers = {now: old[was] for now, was in mending.names.items() if was in old}
    for link in links:
        if link.name in mending.placed_anew:
            place, samples = place_of(link.rays), mending.drive.samples(link.channels)
            xy = np.array([place.real, place.imag])
            error = survey_of(link.rays, samples).uncertainty(xy)
            x, y = (xy + mending.drive.tracker.origin).round(3).tolist()
            routers[link.name] = {"x": x, "y": y, "uncertainty": round(error, 3)}
    return dict(sorted(routers.items()))
