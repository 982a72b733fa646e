"""Wall time and peak memory, start-up included. The day has about a million sweeps, and 6.9 million
poses and as many of odometry. Import, export, align and replay hold at most one station's poses.
`train` reads a bounded part; its small `--effort` here shows what the size of the input adds.
`predict` takes time in proportion to the sweeps, and is given at most an hour of them.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

BEAMTRACK = [sys.executable, "-m", "beamtrack"]
ROOM = "--room-seed 7 --route roam --rate 1.5"
SIZES = {"10 min, 1 station": (600, 1), "24 h, 8 stations": (86_400, 8)}
ONE = "--station robot1"
# Training has a set number of steps, so a small effort shows what the size of the input adds.
COMMANDS = {
    "`--help`": "--help",
    "`lab -o`": "lab -o run.beam --seconds {seconds} --stations {stations} --seed 3 " + ROOM,
    "`info`": "info run.beam",
    "`info --plot`": "info run.beam --plot run.png",
    "`export`, Parquet": "export run.beam -o parquet",
    "`export`, CSV": "export run.beam -o csv --format csv",
    "`export`, TUM": "export run.beam -o tum --format tum",
    "`export`, MCAP, one station": f"export run.beam -o mcap --format mcap {ONE}",
    "`import table`": "import table csv/sweeps.csv --poses csv/poses.csv -o again.beam",
    "`poses`, one station": "poses mcap --source /robot1/pose -o poses.csv",
    "`align`, one station": f"align again.beam poses.csv {ONE}",
    "`train --effort 0.02`": "train run.beam -o ddnd.model --effort 0.02",
    "`train --model tracker --effort 0.1`": "train run.beam -o m --model tracker --effort 0.1",
    "`cut`, the first hour": "cut run.beam -o hour.beam --end 3600",
    "`predict` of that, one station": f"predict ddnd.model hour.beam -o track.csv {ONE}",
    "The same with `--smooth`": f"predict ddnd.model hour.beam -o track.csv --smooth {ONE}",
    "The same with the tracker, live": f"predict m hour.beam -o track.csv {ONE}",
    "`replay --speed inf`, one station": f"replay run.beam --speed inf --stream ipc://s {ONE}",
}
DRAIN = """
import zmq
socket = zmq.Context().socket(zmq.SUB)
socket.connect("ipc://s")
socket.subscribe("")
while True:
    socket.recv()
"""
OPEN = "import beamtrack; r = beamtrack.open_recording('run.beam'); r.sweeps(); r.poses('robot1')"


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s, {self.megabytes:.0f} MB"


def measure(command: list[str], folder: Path, env: dict[str, str] | None = None) -> Cost:
    began = time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=env)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        sys.exit(f"{' '.join(command)} failed: {(folder / 'log').read_text()}")
    return Cost(
        time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    )


def main() -> None:
    with ExitStack() as stack:
        folders = {size: Path(stack.enter_context(TemporaryDirectory())) for size in SIZES.values()}
        for folder in folders.values():
            drain = stack.enter_context(subprocess.Popen([sys.executable, "-c", DRAIN], cwd=folder))
            stack.callback(drain.kill)
        commands = {title: [*BEAMTRACK, *line.split()] for title, line in COMMANDS.items()}
        commands["`open_recording`, all sweeps"] = [sys.executable, "-c", OPEN]
        print(f"| Command | {' | '.join(SIZES)} |\n|---|---|---|")
        for title, words in commands.items():
            cells = [
                measure([w.format(seconds=seconds, stations=stations) for w in words], folder)
                for (seconds, stations), folder in folders.items()
            ]
            print(f"| {title} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
