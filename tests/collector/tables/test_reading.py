import csv
import time
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Sweeps
from beamtrack_collector.tables import reading
from beamtrack_collector.tables.poses import read_points
from beamtrack_collector.tables.sweeps import read_sweeps, sweep_columns
from beamtrack_collector.tables.writing import write_table

CLEAN = "time,x,y,yaw\n1700000000.25,1.5,-2.5,0.5\n1700000001.5,2.5,-3.5,1.5\n"
ROWS = [[1700000000.25, 1.5, -2.5, 0.5], [1700000001.5, 2.5, -3.5, 1.5]]


def with_times(first, second, header="time"):
    text = CLEAN.replace("1700000000.25", first).replace("1700000001.5", second)
    return text.replace("time", header)


@pytest.fixture
def save(tmp_path):
    def path_of(text, encoding="utf-8"):
        (path := tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return path

    return path_of


def sweeps_of(path):
    return Sweeps.concatenate([piece for piece, _ in read_sweeps(path, "ap", "robot")])


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r").rstrip(),
    "semicolons and decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": "# " + CLEAN.replace(",", "   "),
    "a comment's mark in quotes": CLEAN.replace("time", '"#timestamp"'),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "title": "Run 3, time of day: noon\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n , ,,\n# note\n"),
    "other names": CLEAN.replace("time,x,y,yaw", "Timestamp (s),X [m],Y_m, Theta"),
    "extra columns": CLEAN.replace("\n", ",a,\n"),
    "unsorted": "\n".join(np.array(CLEAN.split())[[0, 2, 1]]),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "milliseconds": with_times("1700000000250", "1700000001500"),
    "microseconds": with_times("1700000000250000", "1700000001500000"),
    "nanoseconds": with_times("1700000000250000000", "1700000001500000000", "time_ns"),
    "ISO": with_times("2023-11-14T22:13:20.25Z", "2023-11-14 23:13:21.5+01:00"),
    "named zone": with_times(
        "2023-11-14 23:13:20.25", "2023-11-14 23:13:21.5", "time (Europe/Berlin)"
    ),
    "other units": "t,x (mm),y (cm),yaw (deg)\n"
    "1700000000.25,1500,-250,28.6478898\n1700000001.5,2500,-350,85.9436693\n",
    "decimal commas with three places": "t;x;y;yaw\n1700000000,250;1,500;-2,500;0,500\n"
    "1700000001,500;2,500;-3,500;1,500\n",
    "quaternion": "time,x,y,qx,qy,qz,qw\n"
    "1700000000.25,1.5,-2.5,0,0,0.24740396,0.96891242\n"
    "1700000001.5,2.5,-3.5,0,0,0.68163876,0.73168887\n",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_table_as_people_save_it_gives_the_same_rows(save, name):
    assert read_points(save(SPELLINGS[name])).rows() == pytest.approx(
        np.array(ROWS), abs=1e-6, rel=0
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("time,x,y\n", "header but no rows"),
        ("1,2,3\n", "no header with the columns time, x and y"),
        ("time,s0\n1,2\n", "no column x"),
        ("time,x,X,y\n1,2,3,4\n", "2 columns for x"),
        (CLEAN[:-9], "line 3: has 3 cells and the header 4; the file is cut off"),
        (CLEAN.replace("1.5,-2.5", "1,5,-2,5"), "line 2: has 6 cells"),
        (CLEAN.replace("\n1700000001.5", "\n\n\n#DIV/0!"), "line 5: time is '#DIV/0!'"),
        (CLEAN.replace("1700000001.5", ""), "line 3: time is empty"),
        (CLEAN.replace("-3.5", '"3,500"'), "line 3: y is '3,500', which is not a number"),
        ('t,x (mm),y (mm)\n1,990,5\n2,"1,234",5\n', "line 3: x is '1,234', which may have a thou"),
        (
            "t;x (mm);y (mm)\n1,5;990;5\n2,5;1.234;5\n",
            "line 3: x is '1.234', which may have a thou",
        ),
        ("t,x,y\n" + "".join(f"{row / 4},{row * 60},1\n" for row in range(30)), "240 m/s; name"),
        ("t,x,y,child_frame_id\n1,2,3,a\n2,2,3,b\n", "mixes the frames a and b"),
        (CLEAN.replace("-3.5", "inf"), "line 3: y is inf"),
        (CLEAN.replace("-3.5", ""), "lacks x or y"),
        (CLEAN.replace("\n", ",a\n").replace("0.5,a", '0.5,"a'), "line 2: a quote is not closed"),
        (CLEAN.replace("x", "x (ft)"), "x is in 'ft'"),
        (CLEAN.replace(",0.5", ",170"), "looks like degrees"),
        (with_times("120000000000", "121000000000"), "no Unix time; name its unit"),
        (with_times("01/02/2024 10:00:00", "01/02/2024 10:00:01"), "ISO 8601"),
        (CLEAN + "1" * (6 << 20), "line of over 1 MB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_table_is_refused_with_its_cause(save, text, cause):
    with pytest.raises(BeamtrackError, match=f"table.csv.*{cause}"):
        read_points(save(text))


def test_utf_16_is_refused_with_the_remedy(save):
    with pytest.raises(BeamtrackError, match="save it as CSV UTF-8"):
        read_points(save(CLEAN, "utf-16"))


def test_times_without_a_zone_are_read_only_where_local_time_is_utc(save, monkeypatch):
    path = save(with_times("2023-11-14 22:13:20.25", "2023-11-14 22:13:21.5"))
    monkeypatch.setattr(time, "daylight", 0)
    monkeypatch.setattr(time, "timezone", 0)
    assert read_points(path).rows().tolist() == ROWS
    monkeypatch.setattr(time, "timezone", -3600)
    with pytest.raises(BeamtrackError, match="could be UTC or local time"):
        read_points(path)


def test_lines_are_counted_across_blocks(save, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_CHARACTERS", 50)
    text = "time,s1\n" + "".join(f"{row}.5,{row}\n" for row in range(100))
    assert sweeps_of(save(text)).snr[:, 0].tolist() == list(range(100))
    with pytest.raises(BeamtrackError, match="line 72: s1 is 'x'"):
        sweeps_of(save(text.replace(",70", ",x")))


def test_sweeps_need_only_times_and_sectors(save):
    sweeps = sweeps_of(save("Time,S63,sector_02\n5.5,,n/a\n6.5,1.5,-2\n"))
    assert (sweeps.sectors.tolist(), sweeps.router[0], sweeps.station[0]) == (
        [2, 63],
        "ap",
        "robot",
    )
    np.testing.assert_array_equal(sweeps.snr, [[np.nan, np.nan], [-2, 1.5]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN, "no sector columns"),
        ("time,s1,s01\n1,2,3\n", "2 columns for s1"),
        ("time,direction,s1\n1,2,3\n", "direction is 2"),
        ("time,sender,s1\n1,ap1,3\n", "sender is 'ap1', not station, router"),
        ("time,time_error,s1\n1,-2,3\n", "negative"),
        ("time,s1\n1,1e39\n", "no level in dB"),
        ("time,station,s1\n1,\x1b[2J,3\n", "control characters"),
        ("time,s1\n" + "1.7E+09,3\n" * 30, "times have been rounded"),
        ("time,s1\n" + "".join(f"{100 * row},3\n" for row in range(30)), "not look like seconds"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_sweeps_are_refused(save, text, cause):
    with pytest.raises(BeamtrackError, match=cause):
        sweeps_of(save(text))


@pytest.mark.parametrize(("stand_in", "low"), [(100, -90), (-200, -90), (0, -5), (-100, -99)])
def test_a_level_that_stands_for_a_missed_sector_must_be_named(save, stand_in, low):
    random = np.random.default_rng(0)
    levels = np.where(
        random.random((40, 3)) < 0.4, np.nan, low + 0.5 + random.integers(30, size=(40, 3))
    )
    rows = np.column_stack([np.arange(40) / 2, np.nan_to_num(levels, nan=stand_in)])
    path = save("time,s0,s1,s2\n" + "".join(f"{','.join(map(str, row))}\n" for row in rows))
    with pytest.raises(BeamtrackError, match=f"--not-heard {stand_in} if"):
        sweeps_of(path)
    np.testing.assert_array_equal(next(read_sweeps(path, "", "", stand_in))[0].snr, levels)
    np.testing.assert_array_equal(next(read_sweeps(path, "", "", np.nan))[0].snr, rows[:, 1:])


@given(
    name=st.text("=+-@' ,;\"#aN1é", min_size=1).filter(lambda name: name == name.rstrip()),
    seconds=st.floats(0, 4e9),
    snr=st.floats(-100, 100, width=32),
)
def test_written_sweeps_read_back_exactly_and_run_no_formula(tmp_path_factory, name, seconds, snr):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    sweeps = Sweeps.build([seconds], [0, 7], [snr, np.nan], router="ap", station=name)
    write_table(path, [sweep_columns(sweeps)] * 2, overwrite=True)
    back = sweeps_of(path)
    assert (back.station.tolist(), back.time[0], back.snr[0, 0]) == ([name] * 2, seconds, snr)
    assert next(csv.DictReader(path.read_text().splitlines()))["station"][0] not in "=+-@"


@given(st.sampled_from(list(SPELLINGS.values())), st.data())
def test_a_mangled_table_gives_rows_or_a_refusal(tmp_path_factory, text, data):
    for _ in range(3):
        place = data.draw(st.integers(0, len(text)))
        text = (
            text[:place]
            + data.draw(st.text('0123456789,;.e-"\n \t\0#TZ:', max_size=4))
            + text[place + 1 :]
        )
    (path := tmp_path_factory.getbasetemp() / "mangled.csv").write_text(text)
    with suppress(BeamtrackError):
        assert np.isfinite(read_points(path).rows()[:, :3]).all()
