"""Changed copies of a recording."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import astuple, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamtrack_collector.recording import Recording, RecordingWriter

NOBODY = 65534


def rewritten(source, target, *, sweeps=lambda s: s, poses=lambda p: p, **metadata):
    """Copy a one-station recording, passing its sweeps and poses through the given functions."""
    with Recording(source) as old, RecordingWriter.building(target) as new:
        for key, value in (old.metadata | metadata).items():
            new.set_metadata(key, value)
        new.add_sweeps(sweeps(old.sweeps()))
        new.replace_poses(old.station(), poses(old.poses()))
        new.replace_poses(old.station(), old.odometry(), "odometry")
    return target


def scrambled(sweeps):
    """As if the router had other antennas."""
    order = np.random.default_rng(0).permutation(len(sweeps.sectors))
    return replace(sweeps, snr=sweeps.snr[:, order])


@contextmanager
def read_only(source):
    """A copy that this process can neither change nor put a file beside, even if it is root's."""
    with TemporaryDirectory() as folder:
        path, user = Path(shutil.copy(source, folder)), os.geteuid()
        path.chmod(0o444)
        path.parent.chmod(0o555)
        os.seteuid(user or NOBODY)
        try:
            yield path
        finally:
            os.seteuid(user)


def assert_same(found, expected):
    """Two open recordings have the same sweeps, poses, odometry and events."""
    assert (found.stations, found.events()) == (expected.stations, expected.events())
    for station in expected.stations:
        for part in ("sweeps", "poses", "odometry"):
            np.testing.assert_equal(
                *(astuple(getattr(r, part)(station)) for r in (found, expected))
            )
