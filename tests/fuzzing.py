"""Feeds a reader damaged copies of a good input: `python -m tests.fuzzing NAME FOLDER [ROUNDS]`.

It runs alone, so that it can cap its own memory and time. Only a one-line refusal may come out.
"""

import random
import resource
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgpack

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.captures import import_capture
from beamtrack_collector.export.exporting import export
from beamtrack_collector.firmware.image import read_image
from beamtrack_collector.firmware.patch import describe
from beamtrack_collector.overview.summary import summarise
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import Event
from beamtrack_collector.resampling import Motion
from beamtrack_collector.routers.saved_dumps import import_dumps
from beamtrack_collector.routers.site import load_site
from beamtrack_collector.stream.messages import decode
from beamtrack_collector.tables.importing import import_table
from beamtrack_collector.tables.poses import Layout, read_poses
from beamtrack_collector.tables.sidecar import sidecar_path
from beamtrack_inference.core.model import load_model
from tests.collector.firmware.images import image_bytes
from tests.collector.test_captures import exchange, pcap, pcapng
from tests.services import linked, receive, sweeps_until

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored" / "0.1.0"
MEMORY_BYTES = 1 << 30
CPU_SECONDS = 120
EXTREMES = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"9" * 12, b"[" * 900, b"\n"]


def dump():
    row = " [%4d src: 02:00:00:00:00:01 sec: %3d cdown: %3d dir: 1 snr: 1.00 dB (0x0010)]\n"
    rows = "".join(row % (n // 32, n % 32, 31 - n % 32) for n in range(256))
    return f"1700000000.5\nCounter: 8 swps, 256 pkts\nSector Sweep Dump: {{\n{rows}}}\n".encode()


def window():
    with linked() as (publisher, subscriber):
        publisher.publish(sweeps_until(1.8e9, seconds=1))
        return msgpack.packb(receive(subscriber, 1)[0].model_dump())


def read_recording(path, _):
    with Recording(path) as recording:
        summarise(recording)


def read_message(path, _):
    message = decode(path.read_bytes())
    if message.kind == "window":
        message.sweeps()


@cache
def exported():
    with TemporaryDirectory() as folder:
        with RecordingWriter.building(path := Path(folder, "run.beam")) as recording:
            recording.add_sweeps(sweeps_until(1.8e9, seconds=1))
            recording.add_event(Event(1.8e9, "loss", "ap1", {"frames": 3}))
            recording.set_metadata("map", "hall")
        return {file.name: file.read_bytes() for file in export(path, Path(folder))}


def read_sidecar(path, output):
    (table := path.with_name("sweeps.parquet")).write_bytes(exported()[table.name])
    sidecar_path(table).write_bytes(path.read_bytes())
    import_table(table, output, overwrite=True)
    read_recording(output, None)


def motive():
    header = (
        ",,Rotation,Rotation,Rotation,Rotation,Position,Position,Position\nFrame,Time,X,Y,Z,W,X,Y,Z"
    )
    rows = "".join(f"{n},{n / 4},0,0.6,0,0.8,{n / 9:.2f},0.1,{n % 7 / 9:.2f}\n" for n in range(25))
    return f"Length Units,Meters\n{header}\n{rows}".encode()


def read_motion(path, _):
    for _, poses in read_poses(path, layout=Layout(up="y")):
        Motion.from_samples(poses, "").resampled()


READERS = {
    "parquet": (
        lambda: exported()["sweeps.parquet"],
        lambda path, out: import_table(path, out, overwrite=True),
    ),
    "sidecar": (lambda: exported()["sweeps.parquet.json"], read_sidecar),
    "poses": (motive, read_motion),
    "dump": (dump, lambda path, out: import_dumps([path], out, overwrite=True)),
    "pcap": (lambda: pcap(exchange(0)), lambda p, out: import_capture(p, out, overwrite=True)),
    "pcapng": (lambda: pcapng(exchange(0)), lambda p, out: import_capture(p, out, overwrite=True)),
    "firmware": (image_bytes, lambda path, _: describe(read_image(path))),
    "message": (window, read_message),
    "model": ((STORED / "knn.model").read_bytes, lambda path, _: load_model(path)),
    "recording": ((STORED / "run.beam").read_bytes, read_recording),
    "site": ((ROOT / "deploy" / "site.toml").read_bytes, lambda path, _: load_site(path)),
    "table": (
        lambda: b"time,router,s1,s2\n1700000000.5,ap,1.5,\n1700000001.5,ap,-2,3\n",
        lambda path, out: import_table(path, out, overwrite=True),
    ),
}


def damaged(good, rng):
    content = bytearray(good)
    for _ in range(rng.choice([1, 1, 2, 8])):
        place = rng.randrange(1 + min(len(content), rng.choice([200, len(content)])))
        new = rng.choice([rng.randbytes(1), rng.randbytes(1), rng.choice(EXTREMES), b""])
        content[place : place + rng.choice([len(new)] * 5 + [0, 7, len(content)])] = new
    return content


def main(name, folder, rounds=400):
    make, read = READERS[name]
    good, path, output = make(), Path(folder, "input"), Path(folder, "output.beam")
    path.write_bytes(good)
    read(path, output)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    refusals = []
    for seed in range(int(rounds)):
        path.write_bytes(damaged(good, random.Random(seed)))
        try:
            read(path, output)
        except BeamtrackError as error:
            refusals.append(str(error))
    assert refusals
    assert all(text and "\n" not in text for text in refusals), refusals


if __name__ == "__main__":
    main(*sys.argv[1:])
