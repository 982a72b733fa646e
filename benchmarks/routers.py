"""The peer runs seven precompiled regular expressions on each of a dump's 256 rows, which is how
tpy parses one. It is a rewrite of that method, not tpy itself. The second table is the collector's
own load, with the routers served by another process.
"""

import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil

from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.lab.ring import Dialect, Frame, Ring
from beamtrack_collector.recording import Recording
from beamtrack_collector.routers import ring
from beamtrack_collector.routers.dumps import split_dump

POLLS, ROUNDS = 100, 9
ROUTERS, STATIONS, SWEEP_RATE = 16, 8, 10
WARM_UP_SECONDS, PERIOD_SECONDS, PERIODS = 8, 10, 4
SECTORS = [*range(31), *range(59, 64)]
FIELDS = [
    re.compile(pattern)
    for pattern in (
        r"\[\s*(?:ctr:\s*)?(\d+)",
        r"src: (\S+)",
        r"sec:\s*(\d+)",
        r"cdown:\s*(\d+)",
        r"dir: (\d)",
        r"snr:\s*(\S+)",
        r"\(0x(\w+)\)",
    )
]


def every_row(dumps: list[bytes]) -> int:
    """tpy's method, written anew and precompiled: seven expressions on each of 256 rows."""
    for dump in dumps:
        frames = []
        for row in dump.decode().splitlines()[2:-1]:
            counter, source, sector, left, direction, snr, raw = [f.findall(row)[0] for f in FIELDS]
            numbers = (int(counter), int(sector), int(left), int(direction), int(raw, 16))
            frames.append((source, float(snr), numbers))
    return len(frames)


def only_new_rows(dumps: list[bytes]) -> int:
    """From the bytes of each read to its dated sweeps. The first read only sets the cursor."""
    first = split_dump(0, dumps[0])
    cursor, sweeps = ring.Cursor("", first.frames, first.rows[-ring.TAIL_ROWS :], 0.0), 0
    for number, dump in enumerate(dumps[1:], 1):
        step = ring.advance(cursor, ring.Read(split_dump(0, dump), number / 20, number / 20))
        cursor, sweeps = step.cursor, sweeps + len(step.sweeps)
    return sweeps


def reads(dialect: Dialect) -> list[bytes]:
    """Full rings, each with one new sweep."""
    log, dumps = Ring(dialect), []
    for number in range(POLLS + 8):
        for place, sector in enumerate(SECTORS):
            snr = (number * 37 + place * 101) % 600 / 16 - 8
            log.append(Frame(number, "02:00:00:00:00:01", sector, 35 - place, 1, snr))
        dumps.append(log.dump())
    return dumps[7:]


def one_poll() -> None:
    print("| One poll with one new sweep | Every row | beamtrack | Ratio |\n|---|---|---|---|")
    dialects: list[Dialect] = ["v5", "v5-beacon"]
    for dialect in dialects:
        dumps, rounds = reads(dialect), []
        for _ in range(ROUNDS):
            start = time.process_time()
            rows = every_row(dumps[1:])
            middle = time.process_time()
            sweeps = only_new_rows(dumps)
            rounds.append((middle - start, time.process_time() - middle))
            assert (rows, sweeps) == (256, POLLS)
        peer, ours = (1e3 * median(times) / POLLS for times in zip(*rounds, strict=True))
        print(f"| {dialect} | {peer:.2f} ms | {ours:.3f} ms | {peer / ours:.1f}x |")


def load(folder: Path, periods: int) -> None:
    """The routers are served from this process, so the figures are the collector's alone."""
    print(f"\n| {ROUTERS} simulated routers | Reads/s each | Sweeps/s | Share of a core | Memory |")
    print("|---|---|---|---|---|")
    served, dump = 0, Ring.dump

    def counted(log: Ring) -> bytes:
        nonlocal served
        served += 1
        return dump(log)

    command = [sys.executable, "-m", "beamtrack", "collect", "site.toml", "-o", "run.beam"]
    command += ["--stream", "tcp://127.0.0.1:*"]
    rate = SWEEP_RATE / STATIONS
    with (
        patch.object(Ring, "dump", counted),
        VirtualLab(routers=ROUTERS, stations=STATIONS, rate=rate, always_busy=True) as lab,
    ):
        lab.write_site(folder / "site.toml", traffic=False)
        quiet = subprocess.DEVNULL
        with psutil.Popen(command, cwd=folder, stdout=quiet, stderr=quiet) as collector:
            try:
                time.sleep(WARM_UP_SECONDS)
                for period in range(periods):
                    start, before, cpu = time.time(), served, sum(collector.cpu_times()[:2])
                    time.sleep(PERIOD_SECONDS)
                    seconds = time.time() - start
                    share = (sum(collector.cpu_times()[:2]) - cpu) / seconds
                    polls = (served - before) / ROUTERS / seconds
                    with Recording(folder / "run.beam") as recording:
                        sweeps = len(recording.sweeps(start=start - 1, end=start + seconds - 1))
                    print(
                        f"| to {WARM_UP_SECONDS + (period + 1) * PERIOD_SECONDS} s | {polls:.1f} "
                        f"| {sweeps / seconds:.0f} | {share:.0%} "
                        f"| {collector.memory_info().rss / 1e6:.1f} MB |",
                        flush=True,
                    )
            finally:
                collector.terminate()


def main() -> None:
    one_poll()
    with TemporaryDirectory() as scratch:
        load(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else PERIODS)


if __name__ == "__main__":
    main()
