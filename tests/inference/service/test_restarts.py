"""Each process is killed and started again while clients keep asking."""

import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from beamtrack import Client
from beamtrack.client import UnknownStationError, UnreachableError
from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.recording import Recording
from beamtrack_collector.stream import Publisher
from tests.services import PATIENCE, process, running, sweeps_until, url_of, wait_for


@contextmanager
def load(url, origin):
    """Clients that poll and subscribe. Any answer but a position, a 404 or none fails the test."""
    done, answered = threading.Event(), []

    def ask(call):
        with Client(url, origin=origin, timeout=PATIENCE) as client:
            while not done.wait(0.01):
                with suppress(UnreachableError, UnknownStationError):
                    answered.append(call(client))

    calls = [
        lambda client: client.position("robot1"),
        lambda client: client.trajectory("robot1", past=1),
        lambda client: client.stations() and next(client.subscribe()),
    ]
    threads = [threading.Thread(target=ask, args=[call]) for call in calls]
    for thread in threads:
        thread.start()
    try:
        yield
        before = len(answered)
        wait_for(lambda: len(answered) > before + 10)
    finally:
        done.set()
        for thread in threads:
            thread.join()


def serve(model, stream, port):
    options = ("--stream", stream, "--port", port, "--allow-simulated")
    return process("serve", model, *options, stderr=subprocess.PIPE)


def test_a_killed_service_has_the_position_back_after_one_window(knn_file, tmp_path):
    stream = f"ipc://{tmp_path}/s"
    with (
        Publisher(stream, "live") as publisher,
        serve(knn_file, stream, 0) as first,
        Client(url := url_of(first), timeout=PATIENCE) as client,
    ):
        assert publisher.wait_for_subscriber(PATIENCE)
        publisher.publish(sweeps_until(time.time()))
        wait_for(lambda: client.position("robot1"))
        with ExitStack() as second_life, load(url, "live"):
            first.kill()
            first.wait()
            with pytest.raises(UnreachableError):
                client.position("robot1")
            wait_for(lambda: not publisher.wait_for_subscriber(0))
            second_life.enter_context(serve(knn_file, stream, url.rpartition(":")[2]))
            assert publisher.wait_for_subscriber(PATIENCE)
            wait_for(lambda: client.stations() == [])
            publisher.publish(sweeps_until(time.time())[-1:])
            newest = wait_for(lambda: client.position("robot1"))
            # A single sweep would be warming up: the window brought the earlier ones along.
            assert client.position("robot1", newest.time - newest.age + 0.5).status == "tracking"


def test_a_killed_replay_has_the_position_back_after_one_window(knn_file, later_drive, tmp_path):
    stream = f"ipc://{tmp_path}/s"
    with Recording(later_drive) as recording:
        sweep = recording.sweeps()[20:21]
    with running(knn_file, [stream]) as service, load(service.url, "replay"):
        locator = service.feed.locator
        with process("replay", later_drive, "--stream", stream, "--start", 60):
            wait_for(lambda: locator.position("robot1").status == "tracking")
        moment = repr(sweep.time.item())
        with process("replay", later_drive, "--stream", stream, "--start", moment, "--end", moment):
            wait_for(lambda: locator.histories["robot1"].fixes[-1].newest == sweep.time[0])
        assert len(locator.histories["robot1"].fixes) == 1
        assert locator.position("robot1", sweep.arrival[0]).age < 0.1


def test_a_killed_collector_has_the_position_back_after_one_window(knn_file, tmp_path, monkeypatch):
    stream, site = f"ipc://{tmp_path}/s", tmp_path / "site.toml"
    command = ("collect", site, "-o", tmp_path / "run.beam", "--stream", stream)
    with VirtualLab(rate=10) as lab, running(knn_file, [stream]) as service:
        lab.write_site(site)
        feed, firsts = service.feed, {}
        take = feed.take

        def note_first_windows(message):
            take(message)
            if message.kind == "window":
                firsts.setdefault(message.run, float(message.sweeps().time.max()))

        monkeypatch.setattr(feed, "take", note_first_windows)
        with load(service.url, "simulated"):
            for life in (1, 2):
                with process(*command):
                    wait_for(lambda life=life: len(firsts) == life)
                    first = list(firsts.values())[-1]
                    wait_for(
                        lambda first=first: (
                            feed.locator.histories["robot1"].fixes[-1].newest >= first
                        )
                    )
                    assert first in feed.locator.histories["robot1"].sweeps.time
                    wait_for(lambda: feed.locator.position("robot1").status == "tracking")
                wait_for(lambda: feed.subscriber.states[stream] != "connected")
    assert feed.origin == "simulated"
    assert feed.subscriber.counts["malformed"] == feed.ignored["malformed"] == 0
