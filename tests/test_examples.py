import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from beamtrack_collector.recording import Recording
from tests.services import serving, sweeps_until

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_a_following_robot_drives_and_stops_when_the_service_is_gone(knn_file):
    with serving(knn_file, "simulated") as served:
        command = [
            sys.executable,
            EXAMPLES / "follow.py",
            served.url,
            "robot1",
            "--origin",
            "simulated",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as robot:
            try:
                served.feed(sweeps_until(time.time()))
                while not robot.stdout.readline().startswith("drive: at "):
                    assert robot.poll() is None
                    served.publisher.publish(sweeps_until(time.time())[-1:])
                served.service.server.should_exit = True
                assert any(line.startswith(f"stop: {served.url}") for line in robot.stdout)
            finally:
                robot.kill()


def test_a_model_in_process_follows_the_robot(knn_file, later_drive):
    command = [sys.executable, EXAMPLES / "in_process.py", knn_file, later_drive]
    rows = np.loadtxt(subprocess.check_output(command, text=True).splitlines(), usecols=(0, 1, 2))
    with Recording(later_drive) as recording:
        errors = np.linalg.norm(recording.poses().at(rows[:, 0]).xy - rows[:, 1:], axis=1)
    assert len(rows) > 100
    assert np.nanmedian(errors) < 1
