"""Locate a station without a service: feed sweeps in, a second at a time, and ask.

python examples/in_process.py MODEL RUN.beam
"""

import sys

import numpy as np

from beamtrack import Locator, load_model, open_recording

model_path, recording_path = sys.argv[1:]
with open_recording(recording_path) as recording:
    station = recording.station()
    sweeps = recording.sweeps(station)

now = sweeps.arrival.min()
# On a robot, leave out `origin` and `now`: the defaults are "live" and the wall clock.
locator = Locator(load_model(model_path), origin="replay", now=lambda: now)
for now in np.arange(sweeps.arrival.min(), sweeps.arrival.max()).tolist():
    locator.add_sweeps(sweeps[(sweeps.arrival > now - 1) & (sweeps.arrival <= now)])
    position = locator.position(station)
    print(f"{position.time:.3f} {position.x:.3f} {position.y:.3f} {position.status}")
