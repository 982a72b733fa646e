"""A simulated drive written straight to a recording, without routers or waiting."""

from pathlib import Path
from typing import Unpack

from beamtrack_collector.lab.simulation import Drive, DriveOptions
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import RecordingWriter
from beamtrack_collector.records import pose_times

POSE_SECONDS_AT_ONCE = 3600


def write_recording(
    path: Path,
    seconds: float,
    *,
    poses: bool = True,
    overwrite: bool = False,
    report: Progress = lambda *_: None,
    **options: Unpack[DriveOptions],
) -> None:
    """Write what `simulate` gives for the same options; without `poses`, the sweeps alone."""
    drive = Drive(**options)
    with RecordingWriter.building(path, overwrite=overwrite) as recording:
        recording.set_metadata("origin", "simulated")
        recording.set_metadata("map", drive.room.name)
        for sweeps in drive.chunks(seconds):
            recording.add_sweeps(sweeps)
            report((sweeps.time.max(initial=drive.start) - drive.start) / seconds, "")
        if not poses:
            return
        for first in range(0, int(seconds) + 1, POSE_SECONDS_AT_ONCE):
            times = pose_times(
                drive.start + first, drive.start + min(first + POSE_SECONDS_AT_ONCE, seconds)
            )
            for name, robot in drive.robots.items():
                recording.replace_poses(name, robot.poses(times))
                recording.replace_poses(name, robot.odometry(times), "odometry")
