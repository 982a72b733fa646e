import re

import pytest

from beamtrack_collector.lab.ring import Frame, Ring, dump_text

ADDRESS = "02:00:00:00:00:01"


def rows(ring):
    return ring.dump().decode().splitlines()[2:-1]


@pytest.mark.parametrize(
    ("dialect", "snr", "row"),
    [
        ("v5", 29.625, " [   1 src: {} sec:   4 cdown:  34 dir: 1 snr:  29.63 dB (0x01da)]"),
        ("v5", -0.25, " [   1 src: {} sec:   4 cdown:  34 dir: 1 snr:  -1.75 dB (0xfffffffc)]"),
        (
            "v5-beacon",
            1,
            " [ctr:    1 src: {} sec:   4 cdown:  34 dir: 1 snr:   1.00 dB (0x0010) tmstmp: 0]",
        ),
        ("v4", 6.5, "  [sec:  4 rssi:   43614 snr:  26 qdB ( 7 dB) src: {}]"),
    ],
)
def test_a_frame_prints_as_the_driver_prints_it(dialect, snr, row):
    ring = Ring(dialect)
    ring.append(Frame(0.1, ADDRESS, 4, 34, 1, snr))
    assert rows(ring)[-1] == row.format(ADDRESS)
    assert "00:00:00:00:00:00" in rows(ring)[0]


def test_the_ring_keeps_the_newest_256_and_counts_all():
    ring = Ring()
    for number in range(300):
        ring.append(Frame(0, ADDRESS, number % 10, 9 - number % 10, 0, number / 16))
    assert ring.dump().startswith(b"Counter: 30 swps, 300 pkts\nSector Sweep Dump: {\n")
    assert [int(row[-6:-2], 16) for row in rows(ring)] == list(range(44, 300))
    assert dump_text(1, 2**32 - 2, b"").startswith(b"Counter: 1 swps, -2 pkts")


def test_a_real_routers_sweep_prints_the_same(data):
    real = (data / "sweep-dumps/real-v5-one-sweep.txt").read_text().rstrip().splitlines()
    ring = Ring()
    ring.sweeps = 1009
    for row in real:
        sector, countdown, snr = re.search(r"sec: +(\d+) cdown: +(\d+).*0x(\w+)", row).groups()
        ring.append(Frame(0, ADDRESS, int(sector), int(countdown), 1, int(snr, 16) / 16))
    assert rows(ring)[-len(real) :] == real
