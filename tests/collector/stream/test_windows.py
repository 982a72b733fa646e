import subprocess
import sys
import threading
from dataclasses import replace

import msgpack
import numpy as np
import pytest
import zmq

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Sweeps
from beamtrack_collector.stream import Publisher, RouterHealth
from beamtrack_collector.stream.addresses import endpoint
from beamtrack_collector.stream.messages import MAX_MESSAGE_BYTES, decode
from beamtrack_collector.stream.subscriber import Subscriber
from tests.services import ANY_PORT, PATIENCE, linked, receive, sweeps_until, wait_for

FLOOD = 1_500


def sweep(time, sectors=(1, 2), station="a", **columns):
    snr = np.arange(len(sectors)) + 0.5
    return Sweeps.build([time], sectors, snr, router="ap", station=station, **columns)


def flood(publisher):
    """More bytes than every queue on the way can hold."""
    for number in range(FLOOD):
        publisher.publish(sweep(number * 20.0, range(4000)))


def test_a_window_holds_the_last_30_seconds_exactly_as_measured():
    sweeps = sweeps_until(1.8e9, seconds=50)
    with linked() as (publisher, subscriber):
        publisher.publish(sweeps[:-2])
        publisher.publish(sweeps[-2:])
        first, second = receive(subscriber, 2)
    got, wanted = second.sweeps(), sweeps[sweeps.time >= 1.8e9 - 30]
    for column in Sweeps.__slots__:
        np.testing.assert_array_equal(getattr(got, column), getattr(wanted, column))
    assert (second.run, second.previous, second.origin) == (first.run, first.number, "live")
    assert second.sweeps(only_fresh=True).time.tolist() == sweeps.time[-2:].tolist()


def test_each_station_has_its_own_window_and_badly_dated_sweeps_stay_out():
    parts = [sweep(1), sweep(2, station="b"), sweep(3), sweep(4, time_error=0.3)]
    with linked() as (publisher, subscriber):
        publisher.publish(Sweeps.empty())
        publisher.publish(Sweeps.concatenate(parts))
        windows = receive(subscriber, 2)
    assert {w.station: w.sweeps().time.tolist() for w in windows} == {"a": [1, 3], "b": [2]}


def test_a_window_widens_when_a_new_sector_appears():
    with linked() as (publisher, subscriber):
        publisher.publish(sweep(1, [2, 5], sender="router"))
        publisher.publish(sweep(2, [1, 5]))
        window = receive(subscriber, 2)[1].sweeps()
    assert window.sectors.tolist() == [1, 2, 5]
    assert window.sender.tolist() == ["router", "station"]
    np.testing.assert_array_equal(window.snr, [[np.nan, 0.5, 1.5], [0.5, np.nan, 1.5]])


def test_a_window_too_large_to_send_keeps_its_newest_sweeps():
    times = np.arange(400) / 100
    sweeps = Sweeps.build(times, range(4000), np.zeros((400, 4000)), router="ap", station="a")
    with linked() as (publisher, subscriber):
        publisher.publish(sweeps)
        window = receive(subscriber, 1)[0].sweeps(only_fresh=True)
    assert 100 < len(window) < 400
    assert window.time[-1] == times[-1]


@pytest.mark.parametrize("version", [1, 3])
def test_a_message_of_another_release_is_refused_with_the_remedy(version):
    fields = {"kind": "health", "run": "a", "number": 1, "origin": "live", "routers": []}
    with pytest.raises(BeamtrackError, match=f"version {version}.*same release"):
        decode(msgpack.packb(fields | {"version": version}))


def test_health_travels_beside_the_windows():
    health = RouterHealth("ap", "ok", 3.5, None, 31.0, 2)
    with linked() as (publisher, subscriber):
        publisher.publish_health([replace(health, rate=np.float32(3.5))])
        assert receive(subscriber, 1)[0].routers == [health]


def test_a_slow_subscriber_holds_nobody_up_and_counts_what_it_missed():
    with linked() as (publisher, subscriber):
        flood(publisher)

        def caught_up():
            publisher.publish_clock(1e6)
            return [m.number for m in subscriber.drain(0.05) if m.kind == "clock"]

        last = wait_for(caught_up)[-1]
        assert subscriber.counts["missed"] > 0
        assert subscriber.counts["missed"] + subscriber.counts["received"] == last


def test_a_lossless_publisher_waits_for_a_slow_subscriber():
    with linked("replay", on_wait=lambda: None) as (publisher, subscriber):
        sending = threading.Thread(target=flood, args=[publisher])
        sending.start()
        sending.join(0.5)
        assert sending.is_alive()
        numbers = []
        wait_for(
            lambda: numbers.extend(m.number for m in subscriber.drain(0.05)) or FLOOD in numbers
        )
        sending.join()
    assert numbers == list(range(1, FLOOD + 1))


def test_a_process_exits_although_its_subscriber_reads_nothing():
    script = (
        "from tests.collector.stream.test_windows import *\n"
        "with Publisher(ANY_PORT, 'live') as publisher:\n"
        "    print(publisher.address, flush=True)\n"
        "    assert publisher.wait_for_subscriber(PATIENCE)\n"
        "    flood(publisher)\n"
    )
    with (
        subprocess.Popen(
            [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True
        ) as child,
        Subscriber([child.stdout.readline().strip()]),
    ):
        assert child.wait(PATIENCE) == 0


def test_the_subscriber_comes_back_after_an_oversized_frame():
    with zmq.Context() as context, context.socket(zmq.XPUB) as socket:
        socket.linger, socket.xpub_verbose = 0, 1
        socket.bind(ANY_PORT)
        with Subscriber([socket.last_endpoint.decode()]) as subscriber:
            assert socket.recv() == b"\x01"
            socket.send(bytes(MAX_MESSAGE_BYTES + 1))
            wait_for(
                lambda: (
                    list(subscriber.drain(0.05)) or (socket.poll(0) and socket.recv() == b"\x01")
                )
            )
            socket.send(b"small, though no message")
            wait_for(lambda: list(subscriber.drain(0.05)) or subscriber.counts["malformed"])


def test_a_taken_address_is_refused_in_one_line():
    with Publisher(ANY_PORT, "live") as first, pytest.raises(BeamtrackError, match="in use"):
        Publisher(first.address, "replay")


@pytest.mark.parametrize(
    "typed", ["127.0.0.1:7000", "tcp://LocalHost:7000", " TCP://127.0.0.1:7000 "]
)
def test_addresses_may_be_typed_loosely(typed):
    assert endpoint(typed, None) == "tcp://127.0.0.1:7000"


@pytest.mark.parametrize("typed", ["", "7000", "http://localhost:7000", "localhost:70000"])
def test_other_text_is_no_address(typed):
    with pytest.raises(BeamtrackError, match="not a stream address"):
        endpoint(typed, None)


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "192.0.2.7", "[::]", "127.0.0.1.example"])
def test_an_address_beyond_loopback_needs_keys(host, tmp_path):
    with pytest.raises(BeamtrackError, match="beamtrack keys"):
        endpoint(f"tcp://{host}:7000", None)
    assert endpoint(f"{host}:7000", tmp_path) == f"tcp://{host}:7000"
