"""A model's run over a recording, held against the recording's reference poses."""

from dataclasses import dataclass

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Poses
from beamtrack_inference.core.model import mode
from beamtrack_inference.running.prediction import Run
from beamtrack_inference.scoring.faults import Finding, Tally, unknown_routers
from beamtrack_inference.scoring.marks import marked_times
from beamtrack_inference.scoring.scores import Errors


@dataclass(frozen=True)
class Scored:
    errors: dict[str, Errors]
    """Live and smooth, by name."""
    live: dict[str, Errors]
    """By station."""
    faults: list[Finding]
    """On the live tracks."""
    trained_on: tuple[float, float] | None
    """About the first and the last time of the recording that the model learnt from."""


def score(run: Run) -> Scored:
    references, inputs = _references(run), run.model.inputs
    live, smooth, faults, marked = {}, [], [], []
    for station, poses in references.items():
        tally, sweeps = Tally(station), run.recording.sweeps(station)
        live[station] = Errors.of(tally.counting(run.track(station)), poses)
        smooth.append(Errors.of(run.track(station, smooth=True), poses))
        faults += tally.findings() + unknown_routers(inputs, station, sweeps)
        marked += marked_times(run.model.card, inputs.observe(sweeps))
    driven = run.driven and any(len(run.recording.odometry(name)) for name in references)
    errors = {
        mode(smooth=False, odometry=driven): Errors.concatenate(list(live.values())),
        mode(smooth=True, odometry=driven): Errors.concatenate(smooth),
    }
    if not all(map(len, errors.values())):
        raise BeamtrackError(f"{run.recording.path}: no pose lies between its first and last sweep")
    live = {station: found for station, found in live.items() if len(found)}
    return Scored(errors, live, faults, (min(marked), max(marked)) if marked else None)


def _references(run: Run) -> dict[str, Poses]:
    """Of the stations that have any."""
    path, frame = run.recording.path, run.model.card.frame
    references = {name: run.recording.poses(name) for name in run.stations}
    references = {name: poses for name, poses in references.items() if len(poses)}
    if not references:
        raise BeamtrackError(f"{path}: has no poses; add them with `beamtrack align`")
    for poses in references.values():
        if poses.frame != frame:
            raise BeamtrackError(
                f"{path}: its poses are in the frame {poses.frame!r}, the model's in {frame!r}"
            )
    return references
