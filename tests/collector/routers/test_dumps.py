from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_collector.lab.ring import Ring
from beamtrack_collector.routers.dumps import (
    FirmwareError,
    GarbledError,
    check_firmware,
    parse_frames,
    split_dump,
)
from tests.collector.routers.rings import A, B, fill, sweep

FIELDS = f"1010 src: {A} sec:  65 cdown:  34 dir: 1 snr:"


@pytest.mark.parametrize(
    ("row", "snr"),
    [
        (f" [{FIELDS}  29.63 dB (0x01da)]", 29.625),
        (f" [ctr: {FIELDS}  29.63 dB (0x01da) tmstmp: 2406195860]", 29.625),
        (f" [{FIELDS}  -1.75 dB (0xfffffffc)]", -0.25),
        (f" [{FIELDS}   0.00 dB (0x0000)]", 0.0),
        (f" [{FIELDS} 113.25 dB (0x0714)]", None),
        (f" [{FIELDS} -65.00 dB (0xfffffbf0)]", None),
    ],
)
def test_v5_takes_the_hex_value_and_keeps_the_antenna_in_the_sector(row, snr):
    assert parse_frames([row]) == [(1010, A, 1, 65, 34, snr)]


def test_v4_sweeps_end_when_the_sector_stops_rising_or_the_source_changes():
    rows = [
        f"  [sec:{sector:3} rssi: {rssi:7} snr: {quarters:3} qdB ( 5 dB) src: {source}]"
        for sector, rssi, quarters, source in [
            (4, 41681, 21, A),
            (5, 0, 0, A),
            (5, 900, 0, A),
            (6, 900, -3, B),
        ]
    ]
    found = [(frame[0], frame[5]) for frame in parse_frames(rows)]
    assert found == [(1, 5.25), (1, None), (2, 0.0), (3, -0.75)]


def test_the_header_prints_signed_and_may_follow_a_greeting():
    ring = Ring()
    ring.frames = 2**32 - 5
    assert b"-5 pkts" in ring.dump()
    assert split_dump(0, b"ash: welcome\n" + ring.dump()).frames == 2**32 - 5


@pytest.mark.parametrize("damage", [slice(0, 9000), slice(40, None), slice(0, 0), slice(0, -2)])
def test_part_of_a_dump_is_garbled(damage):
    with pytest.raises(GarbledError):
        split_dump(0, Ring().dump()[damage])


@pytest.mark.parametrize(
    ("output", "fix"),
    [
        (b"cat: can't open 'x': No such file or directory\n", "flash lede-ad7200"),
        (b"cat: read error: Operation not permitted\n", "not patched"),
    ],
)
def test_a_failed_read_names_its_fix(output, fix):
    with pytest.raises(FirmwareError, match=fix):
        split_dump(1, output)


@pytest.mark.parametrize(
    ("defect", "address", "cause"),
    [
        ("unpatched", A, "not patched"),
        ("v4-firmware", "02:00:00:00:00:01", "under the v5 driver"),
        ("v4-firmware", "14:07:f1:f2:f3:f4", "under the v5 driver"),
    ],
)
def test_a_wrong_firmware_is_told_by_its_rows(defect, address, cause):
    ring = fill(Ring(defect=defect), sweep(0, address))
    with pytest.raises(FirmwareError, match=cause):
        check_firmware(split_dump(0, ring.dump()).rows)


@given(st.integers(0, 22_000), st.integers(0, 200), st.binary(max_size=30))
def test_damage_is_refused_or_gives_possible_values(place, cut, noise):
    text = fill(Ring(), *map(sweep, range(8))).dump()
    with suppress(GarbledError):
        frames = parse_frames(split_dump(0, text[:place] + noise + text[place + cut :]).rows)
        assert len(frames) == 256
        assert all(frame[5] is None or abs(frame[5]) <= 64 for frame in frames)
