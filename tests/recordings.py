"""Changed copies of a recording."""

from beamtrack_collector.recording import Recording, RecordingWriter


def rewritten(source, target, *, sweeps=lambda s: s, poses=lambda p: p, **metadata):
    """Copy a one-station recording, passing its sweeps and poses through the given functions."""
    with Recording(source) as old, RecordingWriter.building(target) as new:
        for key, value in (old.metadata | metadata).items():
            new.set_metadata(key, value)
        new.add_sweeps(sweeps(old.sweeps()))
        new.replace_poses(old.station(), poses(old.poses()))
        new.replace_poses(old.station(), old.odometry(), "odometry")
    return target
