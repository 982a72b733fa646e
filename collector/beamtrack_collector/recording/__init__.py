"""The `.beam` file: one SQLite database of sweeps, poses, odometry, events and metadata."""

from beamtrack_collector.recording.reading import Recording
from beamtrack_collector.recording.writing import RecordingWriter

__all__ = ["Recording", "RecordingWriter"]
