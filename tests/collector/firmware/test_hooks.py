"""The patch's C on the host, and its ARC code in an interpreter."""

import ctypes
import random
import struct
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_collector import firmware
from beamtrack_collector.firmware.image import Image, read_image
from beamtrack_collector.firmware.patch import apply_patch
from beamtrack_collector.lab.ring import dump_text, entry_row
from beamtrack_collector.routers import ring
from beamtrack_collector.routers.dumps import split_dump
from tests.collector.firmware.arc import Processor, disassemble
from tests.collector.firmware.images import image_bytes, stock_path
from tests.ssh_servers import require_program

SOURCE = Path(__file__).parents[3] / "firmware_patches"
RING_BYTES = 12 + 256 * 16
CHIP_MEMORY = """
#include "sweep_log.h"
volatile struct ring ring;
volatile uint32_t noted_snr;
volatile uint16_t frame[10];
"""
ONE, TWO, THREE = "02:00:00:00:00:01", "02:00:00:00:00:02", "06:00:00:00:00:02"


def sweep_frame(sender, direction, countdown, sector, control=b"\x64\x08"):
    field = (direction | countdown << 1 | sector << 10).to_bytes(3, "little")
    return control + b"\xaa" * 8 + bytes.fromhex(sender.replace(":", "")) + field + b"\xee"


class Host:
    def __init__(self, path):
        self.code = ctypes.CDLL(path)
        self.ring = (ctypes.c_char * RING_BYTES).in_dll(self.code, "ring")

    def clear(self):
        self.receive(bytes(20), None)
        self.ring.raw = bytes(RING_BYTES)

    def receive(self, frame, snr):
        (ctypes.c_char * 20).in_dll(self.code, "frame").raw = frame
        if snr is not None:
            assert self.code.note_snr(snr) == snr
        self.code.log_frame()

    def counters(self):
        return struct.unpack_from("<3I", self.ring)

    def read(self):
        """The ring as the driver prints it and the collector receives it."""
        first, frames, sweeps = self.counters()
        places = [12 + (first + n) % 256 * 16 for n in range(256)]
        rows = b"".join(entry_row(self.ring[at : at + 16]) for at in places)
        return ring.Read(split_dump(0, dump_text(sweeps, frames, rows)), 0.0, 0.1)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    (folder / "chip.c").write_text(CHIP_MEMORY)
    command = [require_program("gcc"), "-shared", "-fPIC", "-O2", "-Wall", "-Werror", "-I", SOURCE]
    subprocess.run([*command, SOURCE / "sweep_log.c", "chip.c"], cwd=folder, check=True)
    return Host(folder / "a.out")


def test_the_shipped_patch_is_what_the_source_compiles_to(tmp_path):
    require_program("arc-linux-gnu-gcc")
    make = [require_program("make"), "-C", SOURCE, f"BUILD={tmp_path}", f"PATCH={tmp_path}/new.hex"]
    subprocess.run(make, check=True, capture_output=True)
    shipped = Path(firmware.__file__).with_name("patch.hex")
    assert (tmp_path / "new.hex").read_text() == shipped.read_text(), "make -C firmware_patches"


def test_the_collector_reads_back_every_frame(host):
    host.clear()
    rng = random.Random(0)
    cursor = ring.begin(host.read())
    for _ in range(20):
        link = rng.choice([ONE, TWO]), rng.randrange(2)
        snr = {sector: rng.randrange(-1024, 1024) for sector in [*range(31), 63, 127, 255]}
        for countdown, sector in zip(reversed(range(len(snr))), snr, strict=True):
            host.receive(sweep_frame(*link, countdown, sector), snr[sector])
        step = ring.advance(cursor, host.read())
        cursor, (sweep,) = step.cursor, step.sweeps
        assert (sweep.source, sweep.direction) == link
        assert sweep.snr == {sector: value / 16 for sector, value in snr.items()}
    assert host.counters() == (20 * 34 % 256, 20 * 34, 20)


@pytest.mark.parametrize(
    ("second", "sweeps"),
    [
        ((TWO, 0, 299), 1),
        ((TWO, 0, 300), 2),
        ((ONE, 0, 9), 2),
        ((THREE, 0, 9), 2),
        ((TWO, 1, 9), 2),
    ],
)
def test_a_sweep_ends_with_its_countdown_its_sender_or_its_direction(host, second, sweeps):
    host.clear()
    host.receive(sweep_frame(TWO, 0, 300, 1), 5)
    host.receive(sweep_frame(*second, 2), 5)
    assert host.counters() == (2, 2, sweeps)


def test_an_snr_serves_one_frame_of_any_kind(host):
    host.clear()
    host.receive(sweep_frame(ONE, 0, 5, 1, control=b"\x64\x09"), 7)
    host.receive(sweep_frame(ONE, 0, 4, 2), None)
    assert host.counters() == (0, 0, 0)
    host.receive(sweep_frame(ONE, 0, 3, 3), 0)
    host.receive(sweep_frame(ONE, 0, 2, 4), None)
    assert host.counters() == (1, 1, 1)


@pytest.fixture(scope="module", params=["small", "stock"])
def program(request, tmp_path_factory):
    stock = read_image(stock_path()) if request.param == "stock" else Image.parse(image_bytes())
    program = disassemble(apply_patch(stock).ucode, tmp_path_factory.mktemp("arc"))
    if request.param == "small":
        program[0x7E60] = ("ld", ["r0", "0x883bec"], 0, 0x7E62)
        program[0x7E62] = ("lsr", ["r0", "r0", "10"], 0, 0x7E64)
        program[0x7E64] = ("j.d", ["blink"], 0, 0x7E66)
        program[0x7E66] = ("sexw", ["r0", "r0"], 0, 0x7E68)
    return program


frames = st.one_of(
    st.builds(
        sweep_frame,
        st.sampled_from([ONE, TWO, THREE]),
        st.integers(0, 1),
        st.integers(0, 511),
        st.integers(0, 255),
    ),
    st.binary(min_size=20, max_size=20),
)


@given(
    st.lists(st.tuples(frames, st.none() | st.integers(-1024, 1023)), max_size=12), st.integers()
)
def test_the_arc_code_logs_as_the_host_does_and_disturbs_nothing(program, host, passes, seed):
    rng = random.Random(seed)
    chip = Processor(program)
    host.clear()
    host.ring.raw = rng.randbytes(RING_BYTES)
    chip.write(0x93D018, host.ring.raw)
    stack, gp = 0x803400, 0x800100

    def changed_by(site, end):
        before = {name: rng.getrandbits(32) for name in ["fp", *(f"r{n}" for n in range(26))]}
        before |= {"sp": stack, "gp": gp, "blink": 0, "status32": rng.getrandbits(4) << 8 | 6}
        chip.registers = dict(before)
        assert chip.run(site, end) < 100
        return {name for name in before if chip.registers[name] != before[name]}

    for frame, snr in passes:
        chip.write(0x804010, frame)
        if snr is not None:
            chip.write(0x883BEC, struct.pack("<i", snr << 10))
            assert changed_by(0xF4D4, 0xF4DC) <= {"r0", "r1", "r2", "status32", "blink"}
            assert chip.registers["r0"] == snr % 2**32
        assert changed_by(0xF486, 0xF48A) == {"blink"}
        host.receive(frame, snr)
    assert chip.read(0x93D018, RING_BYTES) == host.ring.raw
    delay_slot = {gp + 102, gp + 103}
    ours = {*range(0x93D000, 0x93D018 + RING_BYTES), *range(stack - 44, stack)}
    assert chip.written <= ours | delay_slot
