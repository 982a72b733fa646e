"""Against dropbear with busybox ash, and an OpenSSH cut down to the Talon's algorithms."""

import gc
import hashlib
import socket
import weakref
from io import StringIO

import paramiko
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.ring import Ring
from beamtrack_collector.recording import Recording
from beamtrack_collector.routers import scripts
from beamtrack_collector.routers.clock import Clock
from beamtrack_collector.routers.collector import collect
from beamtrack_collector.routers.doctor import examine
from beamtrack_collector.routers.dumps import RadioDownError
from beamtrack_collector.routers.login import LoginError
from beamtrack_collector.routers.poller import read_ring
from beamtrack_collector.routers.ssh import Connection, LinkError, StallError
from tests.collector.routers.rings import ANY_PORT, A, collecting, fill, site_of, sweep
from tests.ssh_servers import DOWN, DUMP, FIRMWARE, FLAGS, host_key, serving, wait_until

both = pytest.mark.parametrize("kind", ["dropbear", "sshd"])


def connect(folder, port, lines=""):
    return Connection(site_of(folder, port, lines).routers[0])


@both
def test_root_without_a_password_runs_a_command_on_piped_bytes(tmp_path, kind):
    payload = bytes(range(256)) * 1600
    with serving(kind, tmp_path) as server, connect(tmp_path, server.port) as connection:
        assert connection.run("sha256sum", payload).output.startswith(
            hashlib.sha256(payload).hexdigest().encode()
        )
        assert connection.run("echo no >&2; exit 3", payload)[:2] == (3, b"no\n")
        with pytest.raises(StallError):
            connection.run("sleep 60", seconds=0.1)
    assert (tmp_path / "site.known_hosts").read_text().split()[1] == "ssh-rsa"


@both
def test_password_login(tmp_path, kind, monkeypatch):
    (tmp_path / "secret").write_bytes(b"open sesame\r\n")
    monkeypatch.setenv("TALON", "wrong")
    with serving(kind, tmp_path, password="open sesame") as server:
        with connect(tmp_path, server.port, 'password_file = "secret"') as connection:
            assert connection.run("true").status == 0
        with pytest.raises(LoginError, match="check the password"):
            connect(tmp_path, server.port, 'password_env = "TALON"')
        with pytest.raises(LoginError, match="give key, password_file"):
            connect(tmp_path, server.port)


@both
def test_rsa_key_login(tmp_path, kind):
    key = paramiko.RSAKey.from_private_key(StringIO(host_key(1)))
    key.write_private_key_file(str(tmp_path / "id"), "phrase")
    (tmp_path / "phrase").write_text("phrase\n")
    (tmp_path / "other").write_text(host_key(0))
    with serving(kind, tmp_path, authorized_key=key) as server:
        with connect(tmp_path, server.port, 'key = "id"\npassword_file = "phrase"') as connection:
            assert connection.run("true").status == 0
        with pytest.raises(LoginError, match="authorized_keys"):
            connect(tmp_path, server.port, 'key = "other"')
        with pytest.raises(LoginError, match="passphrase"):
            connect(tmp_path, server.port, 'key = "id"')


def test_a_changed_host_key_is_refused_and_leaves_no_recording(tmp_path):
    with serving("dropbear", tmp_path) as server:
        connect(tmp_path, server.port).close()
        pinned = (tmp_path / "site.known_hosts").read_text()
        server.stop()
        server.set_host_key(1)
        server.start()
        with pytest.raises(BeamtrackError, match=r"ap1: the host key has changed.*known_hosts"):
            collect(site_of(tmp_path, server.port), tmp_path / "run.beam", stream=ANY_PORT)
    assert (tmp_path / "site.known_hosts").read_text() == pinned
    assert not list(tmp_path.glob("run.beam*"))


def test_a_port_that_never_speaks_is_a_stall_and_a_closed_one_unreachable(tmp_path, monkeypatch):
    monkeypatch.setattr("beamtrack_collector.routers.ssh.LOGIN_SECONDS", 0.2)
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        with pytest.raises(LinkError, match="cannot reach"):
            connect(tmp_path, mute.getsockname()[1])
        mute.listen()
        with pytest.raises(StallError):
            connect(tmp_path, mute.getsockname()[1])


@both
def test_collecting_across_a_reboot_leaves_nothing_running_and_no_password(tmp_path, kind):
    (tmp_path / "secret").write_text("open sesame")
    ring, output = fill(Ring(), sweep(9)), tmp_path / "run.beam"
    with serving(kind, tmp_path, password="open sesame") as server:
        server.write_dump(ring.dump())
        server.add_command("ping", 'echo "$@" >> /tmp/pings')
        site = site_of(tmp_path, server.port, 'password_file = "secret"\ntraffic = "127.0.0.1"')
        with collecting(site, output) as watcher:
            watcher.event("connected")
            server.write_dump(fill(ring, sweep(0), sweep(1)).dump())
            watcher.until(lambda: watcher.status.sweeps == 2)
            server.stop()
            (server.root / DUMP).unlink()
            server.write(DUMP.replace("phy2", "phy0"), fill(Ring(), *map(sweep, range(4))).dump())
            server.start()
            watcher.until(lambda: watcher.status.sweeps == 6)
            wait_until((server.root / "tmp/pings").exists)
        wait_until(lambda: not server.commands())
    assert watcher.event("gap").detail["cause"] == "the router rebooted"
    assert "127.0.0.1" in (server.root / "tmp/pings").read_text()
    assert b"sesame" not in output.read_bytes()
    with Recording(output) as recording:
        assert recording.sweeps().snr[:, 0].tolist() == [
            sweep(number)[0].snr for number in (0, 1, 0, 1, 2, 3)
        ]


@both
def test_polling_goes_on_when_the_session_keys_are_renewed(tmp_path, kind, monkeypatch):
    """At 20 reads a second, that happens about every 20 minutes."""
    monkeypatch.setattr(paramiko.Packetizer, "REKEY_BYTES", 100_000)
    with serving(kind, tmp_path) as server, connect(tmp_path, server.port) as connection:
        server.write_dump(Ring().dump())
        poll = connection.loop(scripts.POLL)
        for _ in range(30):
            poll.request()
            assert poll.reply().output == Ring().dump()


def test_a_loop_that_is_no_longer_used_lasts_as_long_as_its_connection(tmp_path):
    with serving("dropbear", tmp_path) as server, connect(tmp_path, server.port) as connection:
        channel = weakref.ref(connection.loop(scripts.PROBE)._channel)
        gc.collect()
        assert not channel().closed


def test_the_chip_is_not_read_while_its_interface_is_down_or_starting(tmp_path):
    with serving("dropbear", tmp_path) as server, connect(tmp_path, server.port) as connection:
        server.write_dump(Ring().dump())
        poll = connection.loop(scripts.POLL)
        for path, content in [(scripts.STARTING[1:], ""), (FLAGS, DOWN)]:
            (server.root / scripts.STARTING[1:]).unlink(missing_ok=True)
            assert read_ring(poll, Clock()).dump.frames == 0
            server.write(path, content)
            with pytest.raises(RadioDownError):
                read_ring(poll, Clock())


def test_traffic_is_iperf3_or_else_pings_and_each_change_is_told(tmp_path):
    def told(number, kind="sending"):
        return watcher.event(kind, number).detail

    with serving("dropbear", tmp_path) as server:
        ring = Ring()
        server.write_dump(ring.dump())
        server.add_command("sleep", "exec /bin/busybox usleep $(($1 * 40000))")
        server.add_command("ping", "true")
        # As when the link drops: it hangs.
        server.add_command("iperf3", "exec /bin/busybox sleep 600")
        site = site_of(tmp_path, server.port, 'traffic = "127.0.0.1"')
        with collecting(site, tmp_path / "run.beam") as watcher:
            assert told(1)["tool"] == "ping"
            assert "no iperf3 server answers" in told(1)["cause"]
            server.add_command("sleep", "exec /bin/busybox sleep $1")
            server.add_command("iperf3", "echo 'iperf3: error - the server is busy'; exit 1")
            assert told(2)["tool"] == "iperf3"
            server.add_command("ping", "false")
            server.add_command("iperf3", "false")
            assert "ping does not reach" in told(1, "traffic")["cause"]
            server.write_dump(fill(ring, sweep(0)).dump())
            watcher.until(lambda: watcher.status.sweeps)


def test_the_scripts_run_under_busybox(tmp_path):
    with serving("dropbear", tmp_path) as server:
        site = site_of(tmp_path, server.port, 'traffic = "127.0.0.1"\ntraffic_tool = "iperf3"')
        assert "flash lede-ad7200" in examine(site, 0.1)["ap1"][-1].text
        with connect(tmp_path, server.port) as connection:
            poll = connection.loop(scripts.POLL)
            poll.request()
            assert b"No such file" in poll.reply().output
        server.write_dump(Ring().dump())
        server.write(FIRMWARE, b"image")
        server.add_command("iw", f"echo 'Station {A} (on wlan2)'; echo '  signal: 80 dBm'")
        checks = {check.name: check for check in examine(site, 1.5)["ap1"]}
    assert checks["driver"].text == f"/{DUMP}"
    assert hashlib.sha256(b"image").hexdigest()[:16] in checks["firmware"].text
    assert checks["station"][1:] == ("ok", A)
    assert "has no iperf3" in checks["traffic"].text
    assert checks["sweep rate"].verdict == "failed"
