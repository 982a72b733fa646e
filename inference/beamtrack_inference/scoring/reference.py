"""A model's run over a recording, held against the recording's reference poses."""

from beamtrack_api.errors import BeamtrackError
from beamtrack_inference.core.model import mode
from beamtrack_inference.running.prediction import Run
from beamtrack_inference.scoring.scores import Errors


def errors_of(run: Run) -> dict[str, Errors]:
    """Live and smooth, by name."""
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
    driven = run.driven and any(len(run.recording.odometry(name)) for name in references)
    found = {}
    for smooth in (False, True):
        errors = Errors.concatenate(
            [Errors.of(run.track(name, smooth=smooth), p) for name, p in references.items()]
        )
        if not len(errors):
            raise BeamtrackError(f"{path}: no pose lies between its first and last sweep")
        found[mode(smooth=smooth, odometry=driven)] = errors
    return found
