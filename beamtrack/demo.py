"""The whole path on one machine, with simulated routers, through the commands that a lab runs."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import dist
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np

from beamtrack.client import Client, UnknownStationError, UnreachableError
from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.stream.publisher import Publisher

STATION = "robot1"
ROUTERS = 2
RECORDED_SECONDS = 1200
START_SECONDS = 60
REPORT_SECONDS = 2.0
POLL_SECONDS = 0.1
BEAMTRACK = [sys.executable, "-m", "beamtrack"]
Processes = dict[str, "subprocess.Popen[bytes]"]


def run_demo(seconds: float, port: int, effort: float) -> None:
    port = _require_free_port(port)
    with TemporaryDirectory(prefix="beamtrack-demo-") as scratch:
        folder = Path(scratch)
        print("Everything below is simulated: a room, two routers and a TurtleBot.", flush=True)
        drive = f"--routers {ROUTERS} --seconds {RECORDED_SECONDS} --seed 1"
        _run_command(folder, f"lab -o run.beam --bag robot.mcap {drive}")
        _run_command(folder, "align run.beam robot.mcap")
        _run_command(folder, f"train run.beam -o room.model --effort {effort:g}")
        _serve(folder, seconds, port)


def _require_free_port(port: int) -> int:
    """Refuse a taken port before the training, not after it."""
    try:
        with socket.create_server(("127.0.0.1", port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        raise BeamtrackError(f"port {port} is not free; choose another with --port") from error


@contextmanager
def _started(
    folder: Path, line: str, log: Path | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    print(f"\n$ beamtrack {line}", flush=True)
    with ExitStack() as stack:
        output = stack.enter_context(log.open("wb")) if log else None
        process = subprocess.Popen(
            [*BEAMTRACK, *line.split()], cwd=folder, stdout=output, stderr=output
        )
        stack.enter_context(process)
        stack.callback(process.kill)  # its files go with the folder, so nothing needs saving
        yield process


def _run_command(folder: Path, line: str) -> None:
    with _started(folder, line) as process:
        if process.wait():
            raise BeamtrackError(f"the demo stopped, since `beamtrack {line}` failed")


def _serve(folder: Path, seconds: float, port: int) -> None:
    stream, url = "ipc://stream", f"http://127.0.0.1:{port}"
    with ExitStack() as stack:
        lab = stack.enter_context(VirtualLab(seed=2, routers=ROUTERS))
        lab.write_site(folder / "lab.toml")
        truth = stack.enter_context(Publisher(f"ipc://{folder}/truth", "simulated"))
        lines = {
            "collect": f"lab.toml -o live.beam --stream {stream}",
            "serve": f"room.model --port {port} --stream {stream} --stream ipc://truth",
        }
        processes = {
            name: stack.enter_context(_started(folder, f"{name} {line}", folder / f"{name}.log"))
            for name, line in lines.items()
        }
        client = stack.enter_context(Client(url, origin="simulated"))
        _wait_for_position(client, processes, folder)
        print(f"\nDashboard: {url}/\ncurl {url}/v1/stations/{STATION}/position")
        print("Ctrl-C ends the demo.\n", flush=True)
        errors: list[float] = []
        began = reported = time.monotonic()
        with suppress(KeyboardInterrupt):
            while (now := time.monotonic()) - began < seconds:
                time.sleep(POLL_SECONDS)
                _require_running(processes, folder)
                pose = lab.drive.robots[STATION].poses(np.array([lab.now()]))
                truth.publish_poses(STATION, "poses", pose)
                position = client.position(STATION)
                true_x, true_y, _ = lab.truth(STATION, position.time)
                errors.append(dist((position.x, position.y), (true_x, true_y)))
                if now - reported >= REPORT_SECONDS:
                    reported = now
                    print(
                        f"x {position.x:5.2f} m  y {position.y:5.2f} m  {position.status:10}  "
                        f"error {errors[-1]:.2f} m  mean so far {fmean(errors):.2f} m",
                        flush=True,
                    )
        if errors:
            print(
                f"Mean live error: {fmean(errors):.2f} m over {len(errors)} positions (simulated)"
            )


def _wait_for_position(client: Client, processes: Processes, folder: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        _require_running(processes, folder)
        with suppress(UnreachableError, UnknownStationError):
            if client.position(STATION).status == "tracking":
                return
        time.sleep(POLL_SECONDS)
    raise BeamtrackError(f"the service was not tracking after {START_SECONDS} s")


def _require_running(processes: Processes, folder: Path) -> None:
    for name, process in processes.items():
        if process.poll() is not None:
            said = (folder / f"{name}.log").read_text().strip().rpartition("\n")[2]
            raise BeamtrackError(f"the demo stopped, since `beamtrack {name}` ended: {said}")
