"""The node runs on rclpy with Fast DDS, and the service a `tracker` on the virtual lab's sweeps.
All are on one machine, so a network's round trip comes on top. A delay runs from the stamp of an
odometry message until another ROS process has heard the `map>odom` that answers it. "ROS alone" is
the same for a message that this process publishes to itself. CPU is the node's share of one core.
"""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.routers.site import load_site
from benchmarks.pages import table
from tests.collector.routers.rings import collecting
from tests.ros import robots
from tests.services import process, wait_for

RATES = (20, 50)
SECONDS = 15
TF, ECHO = "/robot1/tf", "/echo/pose"


def spread(lines: list[dict], ahead: float = 0.0) -> str:
    delays = [line["heard"] - line["stamp"] / 1e9 + ahead for line in lines]
    median, high = 1000 * np.percentile(delays, [50, 99])
    return f"{median:.1f}, {high:.1f}"


def delays(lab: VirtualLab, url: str, home: Path) -> Iterator[list[str]]:
    env = robots.environment(home)
    with (
        robots.node(env, "robot1", station="robot1", url=url, origin="simulated") as node,
        robots.bridge(env, TF, ECHO) as bridge,
    ):

        def sender(topic: str, **fields: str):
            def send(now: float) -> None:
                pose = robots.wheels(lab, "robot1", now).numbers()
                bridge.send(topic, stamp=time.time_ns(), pose=pose, frame="odom", **fields)

            return send

        for rate in RATES:
            with robots.ticking(sender(ECHO), rate):
                began = time.time()
                time.sleep(SECONDS / 3)
            alone = spread(bridge.since(ECHO, began + 1))
            with robots.ticking(sender("/robot1/odom", child="base_link"), rate):
                wait_for(lambda: bridge.since(TF, time.time() - 0.1))
                began, usage = time.time(), psutil.Process(node.pid)
                usage.cpu_percent()
                time.sleep(SECONDS)
                edges, cpu = bridge.since(TF, began), usage.cpu_percent()
            answers = f"{len(edges) / SECONDS:.0f}"
            yield [f"{rate} Hz", answers, spread(edges, ahead=1.0), alone, f"{cpu:.0f}%"]


def main() -> None:
    from beamtrack_inference.core.kinds import Options
    from beamtrack_inference.training.fitting import train

    with TemporaryDirectory() as scratch:
        drive, model, site, run = (
            Path(scratch, name) for name in ("drive", "model", "site", "run")
        )
        write_recording(drive, 600, seed=1)
        train([drive], Options("tracker", effort=0.1))[0].save(model)
        with VirtualLab(seed=2, always_busy=True) as lab:
            lab.write_site(site, traffic=False)
            with collecting(load_site(site), run) as watcher:
                options = ("--port", 0, "--stream", watcher.event("start").detail["stream"])
                with process("serve", model, *options, stderr=subprocess.PIPE) as service:
                    url = next(line for line in service.stderr if " at http" in line).split()[-1]
                    header = ["Odometry", "Answers a second", "Delay in ms: median, 99%"]
                    print(table([*header, "ROS alone", "CPU"], delays(lab, url, Path(scratch))))


if __name__ == "__main__":
    main()
