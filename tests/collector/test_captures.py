import gzip
import struct
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector import captures
from beamtrack_collector.captures import import_capture
from beamtrack_collector.recording import Recording
from tests.ssh_servers import require_program

AP, ROBOT = "02:00:00:00:00:aa", "02:00:00:00:00:01"
START = 1_700_000_000


def control(extension, receiver, sender, body, flags=0x10):
    """A frame behind a radiotap header with two presence words, a timer and flags."""
    radiotap = struct.pack("<BBHII4xQB", 0, 0, 25, 0x8000_0003, 0, 0x4040_4040, flags)
    addresses = bytes.fromhex((receiver + sender).replace(":", ""))
    return radiotap + bytes([0x64, extension, 0, 0]) + addresses + body + bytes(4)


def sweep_frame(receiver, sender, direction, countdown, sector, **options):
    field = direction | countdown << 1 | sector << 10
    return control(8, receiver, sender, field.to_bytes(3, "little") + bytes(3), **options)


def feedback_frame(extension, receiver, sender, sector, report):
    return control(extension, receiver, sender, bytes([sector, report]) + bytes(6))


def exchange(microseconds, sector=5, report=20):
    """The AP sweeps, the robot sweeps back, and each tells the other its best sector."""
    frames = [
        *(sweep_frame(ROBOT, AP, 0, 2 - n, number) for n, number in enumerate([0, 5, 63])),
        *(sweep_frame(AP, ROBOT, 1, 2 - n, number) for n, number in enumerate([0, 5, 63])),
        feedback_frame(9, ROBOT, AP, sector, report),
        feedback_frame(10, AP, ROBOT, 63, 0xF8),
    ]
    return [(microseconds + 16 * n, frame) for n, frame in enumerate(frames)]


def pcap(packets, link_type=127):
    return struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, link_type) + b"".join(
        struct.pack("<4I", START + time // 10**6, time % 10**6, len(data), len(data)) + data
        for time, data in packets
    )


def pcapng(packets):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(f"<II{len(body)}sI", kind, len(body) + 12, body, len(body) + 12)

    blocks = [
        block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)),
        block(1, struct.pack("<HHI", 127, 0, 0)),
    ]
    for time, data in packets:
        stamp = divmod(START * 10**6 + time, 2**32)
        blocks.append(block(6, struct.pack("<5I", 0, *stamp, len(data), len(data)) + data))
    return b"".join([*blocks, block(5, bytes(12))])


def imported(folder, content):
    (folder / "in.pcap").write_bytes(content)
    report = import_capture(folder / "in.pcap", folder / "run.beam", overwrite=True)
    with Recording(folder / "run.beam") as recording:
        return recording.sweeps(), recording.events(), report


@pytest.mark.parametrize(
    "save",
    [
        pcap,
        pcapng,
        lambda packets: gzip.compress(pcapng(packets)),
        lambda packets: pcap([(time, data[25:]) for time, data in packets], 105),
    ],
)
def test_each_sweep_gets_its_time_and_the_snr_of_its_chosen_sector(tmp_path, save):
    sweeps, events, _ = imported(tmp_path, save(exchange(100)))
    assert sweeps.time - START == pytest.approx([100e-6, 148e-6], abs=1e-6)
    assert (list(sweeps.station), list(sweeps.router)) == ([AP, ROBOT], [ROBOT, AP])
    assert (list(sweeps.direction), list(sweeps.sectors)) == ([0, 1], [0, 5, 63])
    np.testing.assert_array_equal(sweeps.snr, [[np.nan, np.nan, 17], [np.nan, 24, np.nan]])
    assert events[0].detail == {"station": AP, "sector": 63, "antenna": 0, "snr_report": 0xF8}


def test_agrees_with_tshark(tmp_path, monkeypatch):
    monkeypatch.setattr(captures, "BATCH", captures.CARRIED_OVER + 3)
    rng = np.random.default_rng(0)
    packets = [
        packet
        for n in range(200)
        for packet in exchange(n * 1000, int(rng.integers(64)), int(rng.integers(256)))
    ]
    sweeps, events, _ = imported(tmp_path, pcap(packets))

    def tshark(where, *fields):
        command = [require_program("tshark"), "-n", "-r", tmp_path / "in.pcap", "-Y", where]
        command += ["-T", "fields", *(f"-e{field}" for field in fields)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return list(zip(*(line.split("\t") for line in lines.splitlines()), strict=True))

    times, *link = tshark(
        "wlan.ssw.cdown == 2", "frame.time_epoch", "wlan.ra", "wlan.ta", "wlan.ssw.direction"
    )
    assert sweeps.time == pytest.approx(list(map(float, times)), abs=1e-6, rel=0)
    assert link == [tuple(sweeps.router), tuple(sweeps.station), tuple(map(str, sweeps.direction))]
    sectors, reports = tshark(
        "wlan.fc.extension == 9", "wlan.sswf.sector_select", "wlan.sswf.snr_report"
    )
    ours = [event.detail for event in events if event.detail["station"] == ROBOT]
    assert [detail["sector"] for detail in ours] == list(map(int, sectors))
    assert [detail["snr_report"] for detail in ours] == list(map(int, reports))


def test_missed_and_damaged_frames(tmp_path):
    packets = [
        (0, sweep_frame(AP, ROBOT, 1, 9, 1)),
        (16, sweep_frame(AP, "02:13:37:00:00:01", 1, 8, 2, flags=0x50)),
        (32, sweep_frame(AP, ROBOT, 1, 7, 3)[:40]),
        (500_000, feedback_frame(9, ROBOT, AP, 7, 4)),
        (500_100, feedback_frame(9, ROBOT, AP, 7, 4)),
    ]
    sweeps, _, report = imported(tmp_path, pcap(packets))
    np.testing.assert_array_equal(sweeps.snr, [[np.nan, np.nan], [np.nan, 20]])
    assert list(sweeps.time_error) == [0, captures.EXCHANGE_SECONDS]
    assert "sweeps: 2; with feedback: 1; damaged frames left out: 2" in report[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"time,s0\n1,2\n" * 9, "not a pcap"),
        (pcap([(0, bytes(60))], 1), "no 802.11 frame among its 1 packets"),
        (pcap([(0, bytes(60))], 105), "no sector sweep"),
        (pcap(exchange(0))[:-3], "cut off"),
        (pcap(exchange(0)) + bytes(5), "cut off"),
        (pcapng(exchange(0))[:-40], "cut off"),
        (gzip.compress(pcap(exchange(0)))[:-12], "cut off"),
        (pcap((n, sweep_frame(AP, f"{n:012x}", 0, 0, 0)) for n in range(1100)), "pairs"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named_and_leaves_no_output(tmp_path, content, cause):
    with pytest.raises(BeamtrackError, match=rf"in\.pcap: .*{cause}"):
        imported(tmp_path, content)
    assert [path.name for path in tmp_path.iterdir()] == ["in.pcap"]


@given(st.sampled_from([pcap, pcapng]), st.data())
def test_damage_gives_a_recording_or_a_message(tmp_path_factory, save, data):
    content = bytearray(save(exchange(0)))
    places = st.integers(0, len(content) - 1)
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=8)):
        content[place] = value
    with suppress(BeamtrackError):
        sweeps, _, _ = imported(tmp_path_factory.mktemp("fuzz"), bytes(content))
        assert len(sweeps)
        assert np.isfinite(sweeps.time).all()
