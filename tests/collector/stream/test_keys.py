import shutil
import stat

import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.stream import Publisher
from beamtrack_collector.stream.keys import make_keys, read_token
from beamtrack_collector.stream.subscriber import Subscriber
from tests.services import ANY_PORT, PATIENCE, receive, sweeps_until, wait_for


@pytest.fixture
def keys(tmp_path):
    make_keys(tmp_path / "keys")
    return tmp_path / "keys"


def test_one_command_makes_private_keys_and_never_replaces_them(beamtrack, tmp_path):
    folder = tmp_path / "keys"
    done = beamtrack("keys", folder)
    token = read_token(folder)
    assert token not in done.stdout
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}
    assert "already exists" in beamtrack("keys", folder, fails=True).stderr
    assert read_token(folder) == token


def test_each_end_needs_only_its_own_secret(keys, tmp_path):
    theirs = shutil.copytree(keys, tmp_path / "theirs")
    (keys / "subscriber.key_secret").unlink()
    (theirs / "publisher.key_secret").unlink()
    with (
        Publisher(ANY_PORT, "live", keys) as publisher,
        Subscriber([publisher.address], theirs) as subscriber,
    ):
        assert publisher.wait_for_subscriber(PATIENCE)
        publisher.publish(sweeps_until(100.0))
        assert receive(subscriber, 1)[0].station == "robot1"


@pytest.mark.parametrize("has", ["no keys", "the public key only"])
def test_a_subscriber_without_the_secret_hears_nothing(keys, tmp_path, has):
    make_keys(other := tmp_path / "other")
    shutil.copy(keys / "publisher.key", other)
    with (
        Publisher(ANY_PORT, "live", keys) as publisher,
        Subscriber([publisher.address], None if has == "no keys" else other) as subscriber,
    ):
        wait_for(lambda: list(subscriber.drain(0.05)) or "refused" in subscriber.states.values())
        assert not publisher.wait_for_subscriber(0)
        assert subscriber.counts["received"] == 0


@pytest.mark.parametrize("text", [b"short", b"\xff" * 40, b'secret-key = "x"\npublic-key = "y"'])
def test_damaged_keys_are_named(keys, text):
    (keys / "publisher.key_secret").write_bytes(text)
    (keys / "token").write_bytes(text)
    with pytest.raises(BeamtrackError, match=r"publisher\.key_secret: is not a CURVE key"):
        Publisher(ANY_PORT, "live", keys)
    with pytest.raises(BeamtrackError, match="token: is not"):
        read_token(keys)
