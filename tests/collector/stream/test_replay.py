import subprocess
import tracemalloc
from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.recording import reading as recording_module
from beamtrack_collector.records import Poses, Sweeps
from beamtrack_collector.stream import Publisher
from beamtrack_collector.stream.replay import Replay, by_arrival
from beamtrack_collector.stream.subscriber import Subscriber
from tests.services import ANY_PORT, PATIENCE, process, receive, sweeps_until, wait_for


class Listener:
    """Stands in for a publisher, and notes what it is given."""

    def __init__(self):
        self.sweeps, self.clocks, self.health = [], [], []
        self.poses = {"poses": [], "odometry": []}
        self.publish, self.publish_clock = self.sweeps.append, self.clocks.append
        self.publish_health = self.health.extend

    def start_again(self):
        pass

    def publish_poses(self, _, kind, poses):
        self.poses[kind] += poses.rows().tolist()


def played(path, **options):
    listener = Listener()
    with Recording(path) as recording:
        Replay.of(recording, **{"speed": inf} | options).play(listener)
    return listener


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(-1, 40))), st.integers(1, 9))
def test_sweeps_are_regrouped_by_arrival_across_chunks(pairs, size):
    time, delay = np.array(sorted(pairs)).reshape(-1, 2).T / 8
    sweeps = Sweeps.build(time, [0], time, router="ap", station="a", arrival=time + delay)
    groups = list(by_arrival(sweeps[row : row + size] for row in range(0, len(sweeps), size)))
    assert [set(group.arrival) for group in groups] == [{a} for a in sorted(set(sweeps.arrival))]
    assert sorted(time for group in groups for time in group.time) == time.tolist()


def test_replay_waits_for_its_subscriber_and_loses_nothing(later_drive):
    with Recording(later_drive) as recording:
        arrivals = np.unique(recording.sweeps().arrival)
    options = ("--speed", "inf", "--stream", ANY_PORT)
    with process("replay", later_drive, *options, stderr=subprocess.PIPE) as replay:
        address = replay.stderr.readline().split()[-1].strip("`")
        with Subscriber([address]) as subscriber:
            messages = []
            wait_for(
                lambda: (
                    messages.extend(subscriber.drain(0.05))
                    or any(m.kind == "clock" for m in messages)
                )
            )
        assert replay.wait(PATIENCE) == 0
    assert [message.number for message in messages] == list(range(1, len(messages) + 1))
    assert [m.now for m in messages if m.kind == "window"] == arrivals.tolist()
    assert {m.map for m in messages if m.kind == "window"} == {"virtual-room-0"}
    assert {message.origin for message in messages} == {"replay"}


def test_each_round_of_a_loop_is_a_new_run(later_drive):
    options = ("--speed", "50", "--end", "2", "--loop", "--no-poses", "--no-odometry")
    with (
        process(
            "replay", later_drive, *options, "--stream", ANY_PORT, stderr=subprocess.PIPE
        ) as replay,
        Subscriber([replay.stderr.readline().split()[-1].strip("`")]) as subscriber,
    ):
        messages = receive(subscriber, 60)
    starts = [message for message in messages if message.number == 1]
    assert len({start.run for start in starts}) == len(starts) > 1
    assert len({start.now for start in starts}) == 1
    assert not {"poses", "odometry"} & {message.kind for message in messages}


def test_start_and_end_are_seconds_in_or_unix_times(later_drive):
    with Recording(later_drive) as recording:
        first = recording.span[0]
        wanted = recording.sweeps(start=first + 20, end=first + 30).time.tolist()
    for start, end in ((20, 30), (first + 20, first + 30)):
        assert (
            Sweeps.concatenate(played(later_drive, start=start, end=end).sweeps).time.tolist()
            == wanted
        )


def test_poses_and_odometry_are_sent_once_each_and_never_early(later_drive, monkeypatch):
    monkeypatch.setattr("beamtrack_collector.stream.replay.READ_AHEAD_SECONDS", 7.0)
    listener = played(later_drive)
    with Recording(later_drive) as recording:
        end = listener.sweeps[-1].arrival[0]
        assert listener.poses["poses"] == recording.poses(end=end).rows().tolist()
        assert listener.poses["odometry"] == recording.odometry(end=end).rows().tolist()
    assert np.mean([router.rate for router in listener.health]) == pytest.approx(3, rel=0.2)


def test_time_moves_on_between_sweeps_and_a_break_is_skipped(tmp_path):
    times = [100.0, 129.0, 1e6]
    with RecordingWriter.building(tmp_path / "run.beam") as recording:
        recording.add_sweeps(Sweeps.build(times, [0], times, router="ap", station="a"))
        recording.replace_poses("a", Poses.from_rows([[110, 1, 2, 0]]))
    listener = played(tmp_path / "run.beam", speed=30)
    assert [sweeps.time[0] for sweeps in listener.sweeps] == times
    assert listener.clocks == sorted(listener.clocks)
    assert 100 < listener.clocks[0] <= 129


def test_memory_does_not_grow_with_the_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_module, "CHUNK_SWEEPS", 100)
    peaks = []
    for seconds in (150, 900):
        write_recording(path := tmp_path / f"{seconds}.beam", seconds, poses=False)
        with Recording(path) as recording, Publisher(ANY_PORT, "replay") as publisher:
            tracemalloc.start()
            Replay.of(recording, speed=inf, odometry=False, poses=False).play(publisher)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"speed": 0}, "must be above 0"),
        ({"speed": np.nan}, "must be above 0"),
        ({"start": 500}, "no well-dated sweep from 500 s"),
        ({"start": 9, "end": 3}, "no well-dated sweep"),
        ({"station": "nobody"}, "has no station"),
    ],
)
def test_a_replay_of_nothing_is_refused(later_drive, options, cause):
    with pytest.raises(BeamtrackError, match=cause):
        played(later_drive, **options)


def test_one_station_can_be_replayed_alone(tmp_path):
    with RecordingWriter.building(tmp_path / "run.beam") as recording:
        for name in "ab":
            recording.add_sweeps(sweeps_until(1e9, station=name))
    assert set(Sweeps.concatenate(played(tmp_path / "run.beam", station="b").sweeps).station) == {
        "b"
    }
