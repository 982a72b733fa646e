"""ROS processes on loopback: the node, and a bridge through which a test plays the robots."""

import json
import os
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from beamtrack_inference.core.model import Model
from beamtrack_ros.geometry import Pose

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv" / "ros" / "bin" / "python"
PATIENCE = 60


def environment(home, package=ROOT / "ros" / "beamtrack_ros"):
    return {
        "PYTHONPATH": str(package),
        "ROS_HOME": str(home),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_DOMAIN_ID": str(1 + os.getpid() % 100),
        "OPENBLAS_NUM_THREADS": "1",
    }


def node_command(*arguments, **parameters):
    given = [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]
    return [PYTHON, "-m", "beamtrack_ros", "--ros-args", *arguments, *given]


@contextmanager
def node(env, namespace, *arguments, **parameters):
    """In a namespace with a TF tree of its own. It must end cleanly on SIGTERM."""
    remaps = ["-r", f"__ns:=/{namespace}", "-r", "/tf:=tf"]
    with subprocess.Popen(node_command(*remaps, *arguments, **parameters), env=env) as child:
        try:
            yield child
        finally:
            child.terminate()
            try:
                status = child.wait(PATIENCE)
            finally:
                child.kill()
    # libfaketime leaves these behind, and would refuse a later process with the same id.
    for name in ("faketime_shm", "sem.faketime_sem"):
        Path(f"/dev/shm/{name}_{child.pid}").unlink(missing_ok=True)
    assert status == 0


class Bridge:
    def __init__(self, child):
        self._child, self._lock = child, threading.Lock()
        self.heard = defaultdict(list)

    def read(self):
        for line in map(json.loads, self._child.stdout):
            self.heard[line["topic"]].append(line)

    def send(self, topic, **fields):
        with self._lock:
            print(json.dumps({"topic": topic, **fields}), file=self._child.stdin, flush=True)

    def since(self, topic, when):
        return [line for line in self.heard[topic] if line["heard"] > when]


@contextmanager
def bridge(env, *topics):
    command, pipe = [PYTHON, Path(__file__).with_name("bridge.py"), *topics], subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as child:
        assert child.stdout.readline(), "the bridge did not start"
        opened = Bridge(child)
        reading = threading.Thread(target=opened.read)
        reading.start()
        try:
            yield opened
        finally:
            child.stdin.close()
            reading.join(PATIENCE)
            child.kill()


@contextmanager
def ticking(tick, rate=20):
    """Call `tick` with the time, from a thread."""
    stop = threading.Event()

    def run():
        while not stop.wait(1 / rate - time.time() % (1 / rate)):
            tick(time.time())

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def as_pose(numbers):
    x, y, yaw = numbers
    return Pose(complex(x, y), yaw)


def wheels(lab, station, when):
    return as_pose(lab.drive.robots[station].odometry(np.array([when])).rows()[0, 1:].tolist())


def referee_as_tracker(model):
    """Every model holds a tracker, which saves training one."""
    card = model.card.model_copy(update={"kind": "tracker"})
    return Model.assemble(card, model.referee_weights, None)
