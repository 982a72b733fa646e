"""From recordings to a scored and calibrated model, for every kind."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress, stage
from beamtrack_collector.records import Poses, pose_times
from beamtrack_inference.core.dataset import Dataset, Segment, split
from beamtrack_inference.core.estimator import Estimator
from beamtrack_inference.core.kinds import Options, kind_named
from beamtrack_inference.core.model import Card, Model, mode
from beamtrack_inference.models.label_free.surveying import survey
from beamtrack_inference.models.label_free.training import chart, read_out
from beamtrack_inference.models.tracker.training import fit_both
from beamtrack_inference.scoring.marks import MARKS, marks_of
from beamtrack_inference.training.gathering import Material, gather
from beamtrack_inference.training.validation import USUAL_FACTORS, validate

REFEREE_SHARE = 0.2
"""Of the progress bar."""
UNLABELLED_SPEED = 0.5
"""In m/s, for a model that saw no poses: about the top speed of a TurtleBot."""


def train(
    paths: Sequence[Path],
    options: Options,
    progress: Progress = lambda *_: None,
    *,
    start_from: Model | None = None,
    station: str | None = None,
    without_routers: Sequence[str] = (),
) -> tuple[Model, list[str]]:
    """Train on every station that has poses. Also gives notes on what was left out."""
    options = replace(options, start_from=start_from.weights if start_from else None)
    options.check()
    if start_from and start_from.card.kind != "ddnd":
        raise BeamtrackError(f"--start-from needs a ddnd model, and got {start_from.card.kind}")
    if start_from and (known := set(without_routers) & set(start_from.inputs.routers)):
        raise BeamtrackError(f"the model to continue from needs {min(known)}; train a new one")
    card = start_from.card if start_from else None
    material = gather(
        paths,
        labelled=options.kind != "label-free",
        like=card,
        station=station,
        without_routers=without_routers,
    )
    if options.kind == "label-free":
        frame = "map" if options.router_at else "arbitrary"
        material = replace(material, frame=options.anchors.frame if options.anchors else frame)
    model = fit(material, options, progress)
    if card and MARKS in card.training:
        model.card.training[MARKS] += f" {card.training[MARKS]}"
    return model, material.notes


def fit(material: Material, options: Options, progress: Progress = lambda *_: None) -> Model:
    """Every kind of model gets a tracker as its referee, but for the tracker itself."""
    dataset = split(material.inputs, material.segments)
    if options.kind == "label-free":
        return _label_free(material, dataset, options, progress)
    card = _card(material, options, dataset)
    if options.kind == "tracker":
        held_out, whole = fit_both(dataset, options, progress)
        unseen, final = Model.assemble(card, held_out, None), Model.assemble(card, whole, None)
    else:
        unseen, final = _with_referee(card, dataset, options, progress)
    progress(1.0, "scoring on validation data")
    validated = validate(unseen, dataset.validation, options.effort)
    return replace(final, card=final.card.model_copy(update=validated))


def fit_unchecked(material: Material, options: Options) -> Model:
    """For a study of accuracy alone: without scores, and without a referee where none is needed."""
    if options.kind in ("tracker", "label-free") or (options.kind, options.recipe) == (
        "ddnd",
        "default",
    ):
        return fit(material, options)
    kind, dataset = kind_named(options.kind), split(material.inputs, material.segments)
    weights = kind.fit(dataset, options, lambda *_: None)
    weights = kind.refit(weights, dataset, options, lambda *_: None)
    return Model.assemble(_card(material, options, dataset), weights, None)


def _with_referee(
    card: Card, dataset: Dataset, options: Options, progress: Progress
) -> tuple[Model, Model]:
    """The model that has not seen the validation part, and the one to keep."""
    kind = kind_named(options.kind)
    held_out, whole = fit_both(dataset, options, stage(progress, 0, REFEREE_SHARE))
    weights = kind.fit(
        replace(dataset, referee=held_out), options, stage(progress, REFEREE_SHARE, 1)
    )
    refitted = kind.refit(weights, replace(dataset, referee=whole), options, stage(progress, 1, 1))
    return Model.assemble(card, weights, held_out), Model.assemble(card, refitted, whole)


def _label_free(
    material: Material, dataset: Dataset, options: Options, progress: Progress
) -> Model:
    """With odometry it is a tracker, on poses that it found itself. No poses can score it."""
    charted = chart(dataset, options, stage(progress, 0, 0.1))
    finding, tracking = stage(progress, 0.1, 0.5), stage(progress, 0.5, 1)
    if charted.follows_odometry:
        labelled, variance, findings = survey(charted, dataset.inputs, options, finding)
        tracker = fit_both(labelled, options, tracking, variance)[1]
        weights = replace(tracker, findings=tracker.findings | findings)
        usual = {mode(smooth=each, odometry=False): f for each, f in USUAL_FACTORS.items()}
        card = _card(material, options, labelled).model_copy(update={"calibration": usual})
        return Model.assemble(card, weights, None)
    weights = read_out(charted, finding)
    labelled, variance = _labelled_by(kind_named(options.kind).load(weights), dataset)
    referee = fit_both(labelled, options, tracking, variance)[1]
    return Model.assemble(_card(material, options, dataset), weights, referee)


def _labelled_by(estimator: Estimator, dataset: Dataset) -> tuple[Dataset, float]:
    """With the model's own smooth track for poses; and the typical variance of those."""
    labelled, variances = [], []
    for segment in dataset.whole:
        times = pose_times(segment.start - 0.1, segment.end + 0.1)
        track = estimator.smooth(segment.sweeps, segment.odometry, times)
        labelled.append(replace(segment, poses=Poses(times, track.xy, track.yaw)))
        variances.append(track.covariance[:, 0, 0])
    return split(dataset.inputs, labelled), float(np.median(np.concatenate(variances)))


def _card(material: Material, options: Options, dataset: Dataset) -> Card:
    return Card(
        kind=options.kind,
        inputs=material.inputs,
        frame=material.frame,
        map=material.map,
        simulated=material.simulated,
        training=_describe(options, dataset),
        **_motion(dataset.whole),
    )


def _motion(parts: list[Segment]) -> dict[str, Any]:
    xy = np.concatenate([part.poses.xy for part in parts])
    if not len(xy):
        return {"bounds": None, "speed": UNLABELLED_SPEED}
    # Over half a second, so that the jitter of the reference does not count as motion.
    moved = np.concatenate([p.poses.at(p.poses.time + 0.5).xy - p.poses.xy for p in parts])
    speed = np.sqrt(np.nanmean(np.sum(moved**2, axis=1))) / 0.5
    bounds = (*xy.min(axis=0).tolist(), *xy.max(axis=0).tolist())
    return {"bounds": bounds, "speed": max(float(speed), 0.05)}


def _describe(options: Options, dataset: Dataset) -> dict[str, object]:
    plain = [f.name for f in fields(options) if f.name not in ("kind", "anchors", "start_from")]
    return {name: getattr(options, name) for name in plain} | {
        "continued": options.start_from is not None,
        "sweeps": sum(len(segment.sweeps) for segment in dataset.whole),
        "seconds": round(sum(segment.end - segment.start for segment in dataset.whole), 1),
        MARKS: marks_of(dataset.whole),
    }
