import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_collector.lab.ring import Ring
from beamtrack_collector.routers.dumps import FirmwareError, GarbledError
from beamtrack_collector.routers.ring import TRUSTED_ROWS, Cursor, advance, begin, finish
from tests.collector.routers.rings import T0, A, B, fill, read, snr, sweep

DIALECTS = ["v5", "v5-beacon", "v4"]


def started(dialect="v5", sweeps=8):
    ring = fill(Ring(dialect), *(sweep(100 + number) for number in range(sweeps)))
    return ring, begin(read(ring))


def kinds(step):
    return [event.kind for event in step.events]


def test_the_first_read_gives_nothing_and_a_new_sweep_lies_between_two_reads():
    ring, cursor = started()
    assert not advance(cursor, read(ring, 0.05)).sweeps
    (found,) = advance(cursor, read(fill(ring, sweep(0)), 0.05)).sweeps
    assert found.snr == snr(sweep(0))
    assert (found.time - T0, found.time_error) == pytest.approx((0.03, 0.03), abs=1e-6)
    assert found.arrival == pytest.approx(T0 + 0.06, abs=1e-6)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_sweep_split_between_reads_is_one_sweep_dated_by_its_start(dialect):
    ring, cursor = started(dialect)
    first = advance(cursor, read(fill(ring, sweep(0)[:10]), 0.05))
    stored = Cursor(*json.loads(json.dumps(first.cursor)))
    second = advance(stored, read(fill(ring, sweep(0)[10:]), 0.1))
    third = advance(second.cursor, read(ring, 0.15))
    (found,) = [*first.sweeps, *second.sweeps, *third.sweeps]
    assert found.snr == snr(sweep(0))
    assert found.time - found.time_error <= T0 + 1e-6


def test_stations_and_directions_under_one_counter_stay_apart():
    ring, cursor = started()
    parts = [sweep(0)[:10], sweep(1, B)[12:20], sweep(2, B, direction=0)[25:]]
    sweeps = advance(cursor, read(fill(ring, *parts), 0.05)).sweeps
    assert [(s.source, s.direction, s.snr) for s in sweeps] == [
        (part[0].address, part[0].direction, snr(part)) for part in parts
    ]


def test_counters_wrap_without_an_event():
    ring = Ring()
    ring.sweeps, ring.frames = 65_534, 2**32 - 50
    cursor = begin(read(fill(ring, sweep(9))))
    step = advance(cursor, read(fill(ring, sweep(0), sweep(1)), 0.05))
    assert ([s.snr for s in step.sweeps], kinds(step)) == ([snr(sweep(0)), snr(sweep(1))], [])


def test_overflow_is_counted_and_the_top_of_the_ring_is_not_trusted():
    ring, cursor = started()
    after = read(fill(ring, *map(sweep, range(10))), 0.05)
    after.dump.rows[:20] = read(fill(ring, sweep(50, B)[:20])).dump.rows[-20:]
    step = advance(cursor, after)
    assert [event.detail["frames"] for event in step.events] == [360 - TRUSTED_ROWS]
    assert sum(len(found.snr) for found in step.sweeps if found.source == A) == TRUSTED_ROWS


def test_a_nearly_full_ring_is_taken_whole_if_the_last_row_read_is_intact():
    ring, cursor = started()
    step = advance(cursor, read(fill(ring, *map(sweep, range(7))), 0.05))
    assert (len(step.sweeps), kinds(step)) == (7, [])


@pytest.mark.parametrize(("boot", "before"), [("first", 8), ("second", 8), ("second", 1)])
def test_a_restart_is_a_gap_even_if_the_new_counter_has_passed_the_old(boot, before):
    _, cursor = started(sweeps=before)
    step = advance(cursor, read(fill(Ring(), sweep(0), sweep(1)), 30, boot))
    assert kinds(step) == ["gap"]
    assert [found.snr for found in step.sweeps] == [snr(sweep(0)), snr(sweep(1))]
    assert all(found.time_error > 29 for found in step.sweeps)


def test_a_restart_from_a_high_counter_is_not_a_wrap():
    ring, _ = started()
    ring.frames = 3 * 2**30
    step = advance(begin(read(ring)), read(fill(Ring(), sweep(0)), 2))
    assert (kinds(step), len(step.sweeps)) == (["gap"], 1)


@pytest.mark.parametrize(("error", "events"), [(1, []), (-1, []), (900, ["gap"]), (-99, ["gap"])])
def test_a_counter_that_disagrees_with_the_rows_makes_no_duplicate(error, events):
    ring, cursor = started()
    fill(ring, sweep(0)).frames += error
    step = advance(cursor, read(ring, 0.05))
    assert ([found.snr for found in step.sweeps], kinds(step)) == ([snr(sweep(0))], events)


def test_v4_sweeps_that_repeat_exactly_are_all_counted():
    ring = fill(Ring("v4"), *[sweep(0)] * 8)
    step = advance(begin(read(ring)), read(fill(ring, *[sweep(0)] * 2), 0.05))
    assert len(step.sweeps) + len(finish(step.cursor, T0 + 1).sweeps) == 2
    step = advance(step.cursor, read(fill(ring, *[sweep(0)] * 10), 0.1))
    assert [event.detail["frames"] for event in step.events] == [360 - TRUSTED_ROWS]


def test_a_damaged_new_row_is_refused_and_read_again():
    ring, cursor = started()
    damaged = read(fill(ring, sweep(0)), 0.05)
    damaged.dump.rows[-5] = damaged.dump.rows[-5][:30]
    with pytest.raises(GarbledError):
        advance(cursor, damaged)
    assert [found.snr for found in advance(cursor, read(ring, 0.1)).sweeps] == [snr(sweep(0))]


def test_a_wrong_firmware_whose_ring_starts_empty_gives_no_sweep():
    ring = Ring(defect="v4-firmware")
    cursor = begin(read(ring))
    with pytest.raises(FirmwareError):
        advance(cursor, read(fill(ring, sweep(0)), 0.05))


@given(
    st.sampled_from(DIALECTS),
    st.lists(st.sets(st.integers(0, 255), min_size=1, max_size=70), min_size=1, max_size=25),
    st.lists(st.integers(1, 400), max_size=12),
)
def test_every_frame_is_recorded_once_or_counted(dialect, codebooks, growths):
    ring, cursor = started(dialect)
    frames = [
        frame
        for number, sectors in enumerate(codebooks)
        for frame in sweep(number, [A, B][number % 2], sectors=sorted(sectors))
    ]
    expected, sweeps, lost, place = [], [], 0, 0
    for number, growth in enumerate([*growths, len(frames), 0], 1):
        new, place = frames[place : place + growth], place + growth
        step = advance(cursor, read(fill(ring, new), number / 20))
        missing = sum(event.detail["frames"] for event in step.events)
        assert missing == (len(new) - TRUSTED_ROWS if len(new) >= 256 else 0)
        expected += [(frame.address, frame.sector, frame.snr) for frame in new[missing:]]
        cursor, sweeps, lost = step.cursor, [*sweeps, *step.sweeps], lost + missing
    assert [(s.source, *heard) for s in sweeps for heard in s.snr.items()] == expected
    assert lost or len(sweeps) == len(codebooks)
    assert [s.time for s in sweeps] == sorted({s.time for s in sweeps})
