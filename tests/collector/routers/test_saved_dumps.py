import csv
import os
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.ring import Ring
from beamtrack_collector.recording import Recording
from beamtrack_collector.routers.saved_dumps import UNKNOWN_AGE, import_dumps
from tests.collector.routers.rings import T0, fill, snr, sweep


def imported(paths, folder):
    summary = import_dumps(paths, folder / "run.beam", overwrite=True)
    with Recording(folder / "run.beam") as recording:
        return recording.sweeps(), summary


def heard(sweeps):
    return [
        {s: v for s, v in zip(sweeps.sectors.tolist(), row, strict=True) if not np.isnan(v)}
        for row in sweeps.snr.tolist()
    ]


def reads(dialect="v5", count=12):
    """Each holds one more sweep."""
    ring = Ring(dialect)
    return [fill(ring, sweep(number)).dump().decode() for number in range(count)]


def stamped(spell=lambda time: f"{time:.3f}"):
    return "".join(f"{spell(T0 + n / 8)}\n{text}" for n, text in enumerate(reads()))


def saved(folder, text, name="dump.txt"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def bare(text):
    return "".join(line for line in text.splitlines(keepends=True) if "src" in line)


EXPECTED = [snr(sweep(number)) for number in range(12)]


def test_a_real_v5_sweep(data, tmp_path):
    sweeps, _ = imported([data / "sweep-dumps/real-v5-one-sweep.txt"], tmp_path)
    assert sweeps.snr.shape == (1, 36)
    assert sweeps.snr[0, :2].tolist() == [30.5, 29.625]
    assert not sweeps.well_dated.any()


def test_a_real_v4_ring_with_a_custom_codebook(data, tmp_path):
    sweeps, summary = imported([data / "sweep-dumps/real-v4-custom-codebook.txt"], tmp_path)
    assert (len(sweeps), np.isfinite(sweeps.snr).sum(), summary.gaps) == (5, 256, 0)
    assert sweeps.sectors.tolist() == [0, *range(4, 64)]
    assert sweeps.snr[0, 0] == 5.25


def test_three_reads_add_five_sweeps(data, tmp_path):
    paths = sorted(data.glob("sweep-dumps/made-v5-poll-*.txt"))
    expected = {}
    with (data / "sweep-dumps/made-v5-expected.csv").open() as file:
        for row in csv.DictReader(file):
            link = (row["sweep"], row["station"], int(row["direction"]))
            expected.setdefault(link, {})[int(row["sector"])] = float(row["snr_db"])
    first, _ = imported(paths[:1], tmp_path)
    new = imported(paths, tmp_path)[0][len(first) :]
    assert heard(new) == list(expected.values())
    assert list(zip(new.station, new.direction, strict=True)) == [key[1:] for key in expected]


def test_v4_firmware_under_the_v5_driver_is_named(data, tmp_path):
    with pytest.raises(BeamtrackError, match=r"v4 firmware.*v5 driver.*install the patched"):
        imported([data / "sweep-dumps/made-v4-firmware-under-v5-driver.txt"], tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dialect", ["v5", "v5-beacon", "v4"])
@pytest.mark.parametrize("form", [str, bare])
def test_overlapping_files_in_any_order_give_each_sweep_once(tmp_path, dialect, form):
    paths = [saved(tmp_path, form(text), f"{n}.txt") for n, text in enumerate(reads(dialect))]
    for number, path in enumerate(paths):
        os.utime(path, (T0, T0 + number / 100))
    sweeps, summary = imported([*sorted(paths), paths[3]], tmp_path)
    assert (heard(sweeps), summary.gaps, summary.well_dated) == (EXPECTED, 0, 0)
    assert sweeps.time == pytest.approx(T0, abs=2)


def test_tails_appended_to_one_file_give_each_sweep_once(tmp_path):
    tails = ["".join(bare(text).splitlines(keepends=True)[-50:]) for text in reads()]
    assert heard(imported([saved(tmp_path, "".join(tails))], tmp_path)[0]) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        lambda: stamped(),
        lambda: stamped(lambda time: f"{time * 1e3:.0f}"),
        lambda: stamped(lambda time: f"time: {int(time * 1e3)}000000"),
        lambda: stamped(lambda time: f'<read at="{time:.3f}">'),
        lambda: stamped(lambda time: f"# {time:.3f}".replace(".", ",")),
        lambda: stamped(
            lambda time: datetime.fromtimestamp(time, UTC).isoformat("T", "microseconds")
        ),
        lambda: "\ufeffRun 3\n\n" + stamped().replace("\n", "\r\n\r\n"),
        lambda: stamped().upper().replace(" ", "\t"),
        lambda: stamped().replace("Counter", "root@LEDE:~# cat sweep_dump\nCounter") + "root:~# ",
    ],
)
def test_times_before_the_dumps_date_all_but_the_first(tmp_path, text):
    sweeps, summary = imported([saved(tmp_path, text())], tmp_path)
    assert (heard(sweeps), summary.well_dated) == (EXPECTED, 11)
    assert sweeps.time_error[0] > UNKNOWN_AGE - 1
    assert sweeps.time[1:] - T0 == pytest.approx(np.arange(11) / 8 + 0.088, abs=0.001)


def test_whole_seconds_date_nothing_well(tmp_path):
    path = saved(tmp_path, stamped(lambda time: f"{int(time)}.%N"))
    assert imported([path], tmp_path)[1].well_dated == 0


def test_frames_that_arrive_during_the_first_read_are_not_recorded_twice(tmp_path):
    *_, first, second = reads()
    lines = first.splitlines(keepends=True)
    lines[2:7] = second.splitlines(keepends=True)[-37:-32]
    sweeps, _ = imported([saved(tmp_path, "".join(lines) + second)], tmp_path)
    assert heard(sweeps)[1:] == EXPECTED[5:]


def test_loss_between_reads_is_counted(tmp_path):
    texts = reads()
    _, summary = imported([saved(tmp_path, texts[0] + texts[-1])], tmp_path)
    assert summary.lost_frames == 11 * 36 - 192


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "", "empty"),
        (lambda: "time,x,y\n1,2,3\n", "no rows"),
        (lambda: "SQLite\0", "not a sweep_dump"),
        (lambda: Ring().dump().decode(), "ring is empty"),
        (lambda: reads()[-1][:-30], "line 258 is cut off"),
        (lambda: reads()[-1].rsplit("\n", 9)[0], "cut off after 249"),
        (lambda: "".join(f"{text}{T0}\n" for text in reads()), "follow their dumps"),
        (lambda: stamped(lambda time: 2 * T0 - time), "sort them"),
        (lambda: stamped(lambda _: "2025-06-15 12:00:00"), "no zone"),
        (lambda: bare(reads()[-1])[-83 * 2 :].split("\n", 1)[1] + bare(reads("v4")[-1]), "mixes"),
    ],
)
def test_bad_input_is_refused_by_name_and_leaves_nothing(tmp_path, text, cause):
    with pytest.raises(BeamtrackError, match=rf"dump\.txt.*{cause}"):
        imported([saved(tmp_path, text())], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["dump.txt"]


@settings(max_examples=25)
@given(st.integers(0, 45_000), st.integers(0, 30_000), st.text("0123456789 \n[]}:-x", max_size=20))
def test_damage_is_refused_or_gives_possible_sweeps(tmp_path_factory, place, cut, noise):
    folder, text = tmp_path_factory.mktemp("fuzz"), stamped()[-45_000:].split("}", 1)[1]
    with suppress(BeamtrackError):
        sweeps, _ = imported([saved(folder, text[:place] + noise + text[place + cut :])], folder)
        assert np.nanmax(np.abs(sweeps.snr)) <= 64
        assert (np.diff(sweeps.time) > 0).all()
