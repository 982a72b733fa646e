"""The stream's side of the service, one step at a time, on a clock that the test moves."""

from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Poses
from beamtrack_collector.stream import Publisher, RouterHealth
from beamtrack_collector.stream.messages import MalformedMessageError, decode
from beamtrack_collector.stream.subscriber import Subscriber
from beamtrack_inference.core.model import load_model
from beamtrack_inference.service.clock import StreamClock
from beamtrack_inference.service.feed import Feed
from tests.services import ANY_PORT, PATIENCE, linked, receive, sweeps_until, wait_for

NOW = 1.8e9


class Bench:
    def __init__(self, model, origin=None, subscriber=None, *, allow_simulated=True):
        self.elapsed = 0.0
        clock = StreamClock(lambda: self.elapsed)
        self.feed = Feed(model, subscriber, origin, clock, allow_simulated=allow_simulated)
        self.locator = self.feed.locator

    def give(self, *messages):
        for message in messages:
            self.feed.take(message)
            self.locator.update(every_arrival=False)
        return self

    @property
    def position(self):
        return self.locator.position("robot1")

    @property
    def held(self):
        return self.locator.histories["robot1"].sweeps.time.tolist()


@pytest.fixture(scope="module")
def model(knn_file):
    return load_model(knn_file)


def windows(*parts, origin="live"):
    """The messages of one run that publishes each part in turn."""
    with linked(origin) as (publisher, subscriber):
        for part in parts:
            publisher.publish(part)
        return receive(subscriber, len(parts))


def test_sweeps_from_another_map_give_no_position(model):
    (window,) = windows(sweeps_until(NOW))
    bench = Bench(model).give(window.model_copy(update={"map": "annex"}))
    assert not bench.locator.histories
    assert "'annex'" in bench.feed.notices()[0]
    assert bench.give(window.model_copy(update={"map": model.card.map})).position


def test_lost_repeated_and_late_windows_change_nothing(model):
    sweeps = sweeps_until(NOW)
    sweeps = replace(sweeps, arrival=np.maximum(sweeps.time, NOW - 0.5))
    first, second, third = windows(sweeps[:-2], sweeps[-2:-1], sweeps[-1:])
    wanted = Bench(model).give(first, second, third)
    assert wanted.held == sweeps.time.tolist()
    for order in ([third], [first, third], [first, third, third, second, first, third]):
        bench = Bench(model).give(*order)
        assert (bench.held, bench.position) == (wanted.held, wanted.position)


def test_two_collectors_and_a_restarted_one_merge_by_sweep(model):
    sweeps = sweeps_until(NOW)
    sweeps = replace(sweeps, arrival=np.full(len(sweeps), NOW))
    bench = Bench(model).give(*windows(sweeps[::2]), *windows(sweeps[1::2]), *windows(sweeps[-5:]))
    assert bench.held == sweeps.time.tolist()
    together = Bench(model).give(*windows(sweeps)).position
    assert (bench.position.x, bench.position.y) == (together.x, together.y)


def test_status_falls_and_covariance_grows_when_sweeps_stop(model):
    bench, seen = Bench(model).give(*windows(sweeps_until(NOW))), []
    for bench.elapsed in (0.5, 3, 8, 12):
        seen.append(bench.position)
    assert [p.status for p in seen] == ["tracking", "coasting", "coasting", "lost"]
    assert np.diff([p.covariance[0][0] for p in seen]).min() >= 0
    assert seen[-1].covariance[0][0] > 10 * seen[0].covariance[0][0]
    assert bench.locator.stations()[0].status == "lost"


def test_sweeps_unlike_the_training_data_are_lost(model):
    sweeps = sweeps_until(NOW)
    noise = np.random.default_rng(0).uniform(-5, 40, sweeps.snr.shape).astype(np.float32)
    assert Bench(model).give(*windows(replace(sweeps, snr=noise))).position.status == "lost"


def test_windows_that_were_held_up_are_dropped_by_age(model):
    sweeps = sweeps_until(NOW)
    later = [
        replace(sweeps[-1:], time=np.array([t]), arrival=np.array([t]))
        for t in NOW + np.array([1, 2, 20])
    ]
    first, *stale, fresh = windows(sweeps, *later)
    bench = Bench(model).give(first)
    bench.elapsed = 20
    assert bench.give(*stale).position.status == "lost"
    assert (bench.feed.ignored["out_of_step"], bench.locator.counts["solved"]) == (2, 1)
    assert bench.give(fresh).position.age == pytest.approx(0, abs=0.01)
    assert bench.held[-3:] == [NOW + 1, NOW + 2, NOW + 20]


def test_a_live_backlog_is_drained_and_solved_once(model):
    sweeps = sweeps_until(NOW)
    with linked() as (publisher, subscriber):
        bench = Bench(model, subscriber=subscriber)
        for row in range(len(sweeps)):
            publisher.publish(replace(sweeps[row : row + 1], arrival=np.array([NOW + row / 1e3])))
        publisher.close()  # returns once all is sent
        wait_for(lambda: bench.feed.step() or subscriber.counts["received"] == len(sweeps))
    assert bench.held == sweeps.time.tolist()
    assert bench.locator.counts["solved"] < len(sweeps)


@pytest.mark.parametrize("offset", [-3600, 3600])
def test_a_collector_with_another_clock_takes_over_only_after_the_first_stops(model, offset):
    bench = Bench(model).give(*windows(sweeps_until(NOW)))
    (other,) = windows(sweeps_until(NOW + offset))
    assert bench.give(other).position.time == NOW
    assert "clocks disagree" in bench.feed.notices()[0]
    bench.elapsed = 3
    assert (bench.give(other).position.time, bench.position.status) == (NOW + offset, "tracking")


def test_a_replay_that_starts_again_goes_back_in_time_at_once(model):
    (old,) = windows(sweeps_until(NOW), origin="replay")
    (new,) = windows(sweeps_until(NOW - 1), origin="replay")
    bench = Bench(model).give(old, new, old)
    assert bench.position.time == bench.held[-1] == NOW - 1


def test_the_first_window_sets_the_origin_unless_it_is_pinned(model):
    (live,) = windows(sweeps_until(NOW))
    (replay,) = windows(sweeps_until(NOW + 1), origin="replay")
    assert Bench(model).give(replay, live).position.origin == "replay"
    assert Bench(model).give(live, replay).held[-1] == NOW
    pinned = Bench(model, "live").give(replay)
    assert pinned.locator.stations() == []
    assert pinned.give(live).position.origin == "live"


def test_sweeps_of_an_unknown_router_are_explained(model):
    sweeps = sweeps_until(NOW)
    bench = Bench(model).give(*windows(replace(sweeps, router=np.full(len(sweeps), "ap9", object))))
    assert bench.locator.stations() == []
    assert "'ap9'" in bench.feed.notices()[0]


def test_a_model_of_simulated_data_takes_a_live_stream_only_if_told(model):
    (live,) = windows(sweeps_until(NOW))
    bench = Bench(model, allow_simulated=False).give(live)
    assert bench.locator.stations() == []
    assert "--allow-simulated" in bench.feed.notices()[0]
    assert bench.give(*windows(sweeps_until(NOW), origin="simulated")).position
    with pytest.raises(BeamtrackError, match="--allow-simulated"):
        Bench(model, "live", allow_simulated=False)
    real = replace(model, card=model.card.model_copy(update={"simulated": False}))
    bench = Bench(real, allow_simulated=False).give(live)
    with pytest.raises(BeamtrackError, match="--allow-simulated"):
        bench.feed.swap(model)
    assert bench.position.model_id == real.id


def test_a_model_without_a_referee_says_so_with_the_remedy(model, caplog):
    feed = Bench(model).feed
    assert feed.notices() == []
    feed.swap(load_model(Path(__file__).parents[2] / "stored/0.1.0/knn.model"))
    (notice,) = feed.notices()
    assert notice.endswith("Train it again")
    assert notice in caplog.messages


def test_a_report_on_routers_ends_with_its_publisher(model):
    with linked() as (publisher, subscriber):
        feed = Bench(model, subscriber=subscriber).feed
        publisher.publish_health([RouterHealth("ap1", "ok", 3.0, 0.1, 30.0, 0)])
        wait_for(lambda: feed.step() or feed.routers()[0].state == "ok")
        publisher.close()
        wait_for(lambda: feed.step() or "connected" not in subscriber.states.values())
    assert [(router.state, router.rate) for router in feed.routers()] == [("no report", None)]


def test_two_publishers_feed_one_service(model):
    with (
        Publisher(ANY_PORT, "live") as east,
        Publisher(ANY_PORT, "live") as west,
        Subscriber([east.address, west.address]) as subscriber,
    ):
        bench = Bench(model, subscriber=subscriber)
        for name, publisher in {"east": east, "west": west}.items():
            assert publisher.wait_for_subscriber(PATIENCE)
            publisher.publish(sweeps_until(NOW, station=name))
            publisher.publish_health([RouterHealth(name, "ok", 3.0, 0.1, 30.0, 0)])
        wait_for(
            lambda: bench.feed.step() or sum(r.state == "ok" for r in bench.feed.routers()) == 2
        )
    assert [station.id for station in bench.locator.stations()] == ["east", "west"]


@pytest.fixture(scope="module")
def frames():
    """One message of each kind, as fields."""
    with linked() as (publisher, subscriber):
        publisher.publish(sweeps_until(NOW, seconds=1.5))
        publisher.publish_poses("robot1", "odometry", Poses.from_rows([[NOW, 1, 2, 3]]))
        publisher.publish_health([RouterHealth("ap1", "ok", 3.0, 0.1, 30.0, 0)])
        publisher.publish_clock(NOW)
        return [message.model_dump() for message in receive(subscriber, 4)]


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers(-(2**63), 2**64 - 1)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged(draw, frames):
    fields = dict(draw(st.sampled_from(frames)))
    if draw(st.booleans()):
        fields[draw(st.sampled_from(sorted(fields)))] = draw(VALUES)
        return msgpack.packb(fields)
    frame = bytearray(msgpack.packb(fields))
    for place, patch in draw(
        st.lists(st.tuples(st.integers(0, len(frame) - 1), st.binary(max_size=8)))
    ):
        frame[place : place + len(patch)] = patch
    return bytes(frame[: draw(st.none() | st.integers(0, len(frame)))])


@settings(max_examples=600)
@given(data=st.data())
def test_no_damaged_message_does_harm(model, frames, data):
    try:
        message = decode(data.draw(damaged(frames) | st.binary()))
    except MalformedMessageError:
        return
    good = decode(msgpack.packb(frames[0]))
    bench = Bench(model).give(good, message, good)
    position = bench.position
    assert np.isfinite([position.x, position.y, *np.ravel(position.covariance)]).all()
    assert abs(position.time - NOW) <= 2
    assert bench.locator.counts["failed"] == 0


@pytest.mark.parametrize(
    "frame",
    [b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xdf\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff"],
    ids=len,
)
def test_deep_nesting_and_false_lengths_are_refused(frame):
    with pytest.raises(MalformedMessageError):
        decode(frame)
