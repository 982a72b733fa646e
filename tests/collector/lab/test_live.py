import signal
import subprocess
import sys
from ipaddress import IPv4Address
from math import inf

import numpy as np
import paramiko
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.lab.simulation import simulate
from beamtrack_collector.recording import Recording
from beamtrack_collector.routers import ring, scripts
from beamtrack_collector.routers.clock import Clock
from beamtrack_collector.routers.dumps import FirmwareError, GarbledError, parse_frames
from beamtrack_collector.routers.poller import read_ring
from beamtrack_collector.routers.site import load_site
from beamtrack_collector.routers.ssh import Connection, LinkError
from tests.ssh_servers import wait_until


def connect(lab, folder):
    lab.write_site(folder / "lab.toml")
    return Connection(load_site(folder / "lab.toml").routers[0].model_copy(update={"timeout": 60}))


def ask(loop):
    loop.request()
    return loop.reply()


@pytest.fixture
def lab():
    with VirtualLab(rate=50, always_busy=True, account=True) as lab:
        wait_until(lambda: len(lab.routers["ap1"].sent()) > 256)
        yield lab


@pytest.mark.parametrize("dialect", ["v5", "v5-beacon", "v4"])
def test_only_a_link_with_traffic_sweeps_and_every_frame_is_accounted_for(tmp_path, dialect):
    with (
        VirtualLab(stations=2, rate=50, dialect=dialect, account=True) as lab,
        connect(lab, tmp_path) as connection,
    ):
        router, poll = lab.routers["ap1"], connection.loop(scripts.POLL)
        wait_until(lambda: lab.elapsed > 0.3)
        assert read_ring(poll, Clock()).dump.frames == 0
        assert ask(connection.loop(scripts.traffic("ping", IPv4Address("192.0.2.99")))).status == 1
        traffic = connection.loop(scripts.traffic("ping", IPv4Address("192.0.2.2")))
        wait_until(lambda: ask(traffic).status == 0 and len(router.sent()) > 256)
        router.silence()
        dump, sent = read_ring(poll, Clock()).dump, router.sent()
    assert dump.frames == len(sent)
    _, sources, _, sectors, _, snr = zip(*parse_frames(dump.rows), strict=True)
    assert set(sources) == {lab.drive.addresses["robot2"]}
    assert list(sectors) == [frame.sector for frame in sent[-256:]]
    step = 0.125 if dialect == "v4" else 0
    assert snr == pytest.approx([frame.snr for frame in sent[-256:]], abs=step)


def test_it_offers_a_talons_host_key_and_runs_no_command(lab, tmp_path):
    with connect(lab, tmp_path) as connection:
        with pytest.raises(LinkError):
            connection.run(f"touch {tmp_path}/ran")
        assert not (tmp_path / "ran").exists()
    address = ("127.0.0.1", lab.routers["ap1"].port)
    with (
        paramiko.Transport(address, disabled_algorithms={"keys": ["ssh-rsa"]}) as modern,
        pytest.raises((paramiko.SSHException, EOFError, ConnectionError)),
    ):
        modern.start_client()


@pytest.mark.parametrize("fault", ["cut", "reboot"])
def test_a_cut_keeps_the_ring_and_a_reboot_clears_it(lab, tmp_path, fault):
    router = lab.routers["ap1"]
    router.silence()
    with connect(lab, tmp_path) as connection:
        poll = connection.loop(scripts.POLL)
        before = ask(poll)
        getattr(router, fault)(inf)
        with pytest.raises(LinkError):
            ask(poll)
    with pytest.raises(LinkError):
        connect(lab, tmp_path)
    router.restore()
    with connect(lab, tmp_path) as connection:
        after = ask(connection.loop(scripts.POLL))
    assert (after.boot == before.boot) == (after.output == before.output) == (fault == "cut")


def test_a_stall_holds_the_reply_and_garbling_spoils_one_read(lab, tmp_path):
    router = lab.routers["ap1"]
    with connect(lab, tmp_path) as connection:
        poll = connection.loop(scripts.POLL)
        router.stall(inf)
        poll.request()
        later = lab.elapsed + 0.2
        wait_until(lambda: lab.elapsed > later)
        assert poll.reply_if_ready() is None
        router.restore()
        assert poll.reply().status == 0
        router.garble()
        with pytest.raises(GarbledError):
            ring.begin(read_ring(poll, Clock()))
        assert ring.begin(read_ring(poll, Clock())).frames > 256


@pytest.mark.parametrize(
    ("defect", "diagnosis"),
    [
        ("stock-driver", "no sweep_dump file"),
        ("unpatched", "not patched"),
        ("unreadable", "not patched"),
        ("v4-firmware", "v4 firmware"),
    ],
)
def test_each_wrong_firmware_shows_its_symptom(lab, tmp_path, defect, diagnosis):
    router = lab.routers["ap1"]
    router.load_firmware(defect)
    enough = len(router.sent()) + 100
    wait_until(lambda: len(router.sent()) > enough)
    with connect(lab, tmp_path) as connection, pytest.raises(FirmwareError, match=diagnosis):
        ring.begin(read_ring(connection.loop(scripts.POLL), Clock()))


def test_the_truth_is_that_of_the_same_drive_offline(lab):
    poses = simulate(60, start=lab.drive.start).poses["robot1"]
    np.testing.assert_allclose(lab.truth("robot1", poses.time[-1]), poses.rows()[-1, 1:])


def test_a_real_site_file_is_not_replaced(lab, tmp_path):
    (tmp_path / "site.toml").write_text('map = "hall"\nrouters.ap.address = "127.0.0.1"\n')
    with pytest.raises(BeamtrackError, match="already exists"):
        lab.write_site(tmp_path / "site.toml")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_until_it_is_stopped_and_then_writes_the_bag(tmp_path, stop):
    command = [sys.executable, "-m", "beamtrack", "lab", "--routers", "2"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline().startswith("Serving ap1, ap2")
            site = load_site(tmp_path / "lab.toml")
            with Connection(site.routers[1]) as connection:
                assert b"peer 02:" in connection.run(scripts.PROBE, b"\n").output
        finally:
            process.send_signal(stop)
            process.communicate()
    assert (process.returncode, site.simulated) == (0, True)
    assert len(list(tmp_path.glob("robot-*.mcap"))) == 1


def test_the_command_writes_a_drive_at_once_and_overwrites_nothing(beamtrack, tmp_path):
    command = ["lab", "-o", "run.beam", "--seconds", 60, "--bag"]
    assert "end its name in .mcap" in beamtrack(*command, "a.bag", cwd=tmp_path, fails=True).stderr
    beamtrack(*command, "a.mcap", cwd=tmp_path)
    assert "already exists" in beamtrack(*command, "b.mcap", cwd=tmp_path, fails=True).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mcap", "run.beam"]
    with Recording(tmp_path / "run.beam") as recording:
        assert len(recording.sweeps()) > 100
        assert not len(recording.poses())
