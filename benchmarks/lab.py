"""How fast the virtual lab simulates and serves, and how fast a capture is imported."""

import resource
import shutil
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from scapy.layers.dot11 import RadioTap
from scapy.utils import PcapReader

from beamtrack_collector.captures import import_capture
from beamtrack_collector.lab.bag import write_bag
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.lab.simulation import Drive, simulate

BEAMTRACK = [sys.executable, "-m", "beamtrack"]
EXCHANGES = 5_000
SERVING_SECONDS = 8


def cpu_seconds(work: Callable[[], object]) -> float:
    """Those of child processes included."""

    def used() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    before = used()
    work()
    return used() - before


def serving_share(folder: Path) -> float:
    """The share of a core that 16 routers take while they are polled at 20 Hz."""
    lab = [*BEAMTRACK, "lab", "--routers", "16", "--rate", "10"]
    collect = [*BEAMTRACK, "collect", "lab.toml", "-o", "live.beam"]
    with subprocess.Popen(lab, cwd=folder, stdout=subprocess.PIPE) as server:
        assert server.stdout
        server.stdout.readline()
        with subprocess.Popen(
            [*collect, "--stream", f"ipc://{folder}/stream"],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as collector:
            time.sleep(4)
            share = psutil.Process(server.pid).cpu_percent(SERVING_SECONDS) / 100
            assert collector.poll() is None, "the collector has stopped"
            collector.terminate()
        server.terminate()
        server.communicate()
    return share


def write_capture(path: Path, exchanges: int) -> None:
    """Ten times a second, a sweep of 36 frames and its feedback."""
    radiotap, ap, robot = bytes.fromhex("0000080000000000"), b"\x02" * 6, b"\x04" * 6
    fields = [1 | (35 - sector) << 1 | sector << 10 for sector in range(36)]
    frames = [b"\x64\x08\0\0" + ap + robot + field.to_bytes(6, "little") for field in fields]
    frames.append(b"\x64\x09\0\0" + robot + ap + bytes([5, 20, 0, 0, 0, 0, 0, 0]))
    with path.open("wb") as file:
        file.write(struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 127))
        for number in range(exchanges):
            for place, frame in enumerate(frames):
                stamp = divmod(1_700_000_000 * 10**6 + number * 100_000 + place * 16, 10**6)
                size = len(radiotap + frame)
                file.write(struct.pack("<4I", *stamp, size, size) + radiotap + frame)


def read_with_scapy(path: Path) -> None:
    with PcapReader(str(path)) as packets:
        assert all(isinstance(packet, RadioTap) for packet in packets)


def capture_rows(folder: Path) -> list[tuple[str, str]]:
    whole, part = folder / "whole.pcap", folder / "part.pcap"
    write_capture(whole, EXCHANGES)
    write_capture(part, EXCHANGES // 20)
    ours = cpu_seconds(lambda: import_capture(whole, folder / "capture.beam"))
    scapy = 20 * cpu_seconds(lambda: read_with_scapy(part))
    rows = [
        (f"`import pcap`, {37 * EXCHANGES:,} frames", f"{ours:.2f} s"),
        ("Dissecting them with scapy (a twentieth, scaled)", f"{scapy / ours:.0f} times as long"),
    ]
    if shutil.which("tshark"):
        command = ["tshark", "-n", "-r", str(whole), "-T", "fields", "-e", "wlan.ssw.sector_id"]
        tshark = cpu_seconds(lambda: subprocess.run(command, capture_output=True, check=True))
        rows.append(("Listing their sectors with tshark", f"{tshark / ours:.1f} times as long"))
    return rows


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        drives: dict[str, Callable[[], object]] = {
            "Simulate an hour, 1 station": lambda: simulate(3600),
            "The same in the furnished room": lambda: simulate(3600, furnished=True),
            "Write a recording of an hour, 8 stations": lambda: write_recording(
                folder / "run.beam", 3600, stations=8
            ),
            "Write a bag of an hour": lambda: write_bag(folder / "robot.mcap", Drive(), 3600),
        }
        rows = [(title, f"{cpu_seconds(work):.2f} s") for title, work in drives.items()]
        share = serving_share(folder)
        rows.append(("Serve 16 routers, 10 sweeps/s each, at 20 Hz", f"{share:.0%} of a core"))
        rows += capture_rows(folder)
    print("| Work | CPU time |\n|---|---|")
    for title, figure in rows:
        print(f"| {title} | {figure} |")


if __name__ == "__main__":
    main()
