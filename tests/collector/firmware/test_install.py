"""Against dropbear and busybox, with a radio that measures only under the right firmware."""

import hashlib
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.firmware import install as installing
from beamtrack_collector.firmware import scripts
from beamtrack_collector.firmware.image import Image
from beamtrack_collector.firmware.install import install, read_installable, restore
from beamtrack_collector.firmware.patch import apply_patch
from beamtrack_collector.lab.ring import Frame, Ring
from beamtrack_collector.routers.site import load_site
from beamtrack_collector.routers.ssh import Connection
from tests.collector.firmware.images import image_bytes, other_patch
from tests.ssh_servers import DOWN, DUMP, FIRMWARE, FLAGS, serving, wait_until

STOCK, GOOD, BETTER = image_bytes(), other_patch(0), other_patch(1)
SILENT, CONSTANT, NOISE = other_patch(2), other_patch(3), other_patch(4)
OURS = apply_patch(Image.parse(STOCK)).content
IFCONFIG = f'[ "$*" = "wlan2 up" ] && cp /{FIRMWARE} /tmp/next && mv /tmp/next /tmp/loaded'


def play_radio(server, stop):
    rng, running, ring = random.Random(0), None, None
    while not stop.wait(0.05):
        if (loaded := (server.root / "tmp/loaded").read_bytes()) != running:
            running, ring = loaded, Ring(defect="unpatched" if loaded in (STOCK, NOISE) else None)
        for sector in range(0 if running == SILENT else 36):
            snr = 0 if running == CONSTANT else rng.randrange(400) / 16
            ring.append(Frame(0, "02:00:00:00:00:01", sector, 35 - sector, 1, snr))
        server.write("tmp/dump", ring.dump())


@pytest.fixture
def talon(tmp_path, monkeypatch):
    monkeypatch.setattr(installing, "RETRY_SECONDS", 0.1)
    with serving("dropbear", tmp_path) as server, ThreadPoolExecutor(1) as pool:
        server.site = tmp_path / "site.toml"
        server.site.write_text(f'map = "m"\n[routers.ap]\naddress = "127.0.0.1:{server.port}"\n')
        (server.router,) = load_site(server.site).routers
        server.add_command("ifconfig", IFCONFIG)
        server.add_command("iw", "echo Station 02:00:00:00:00:01")
        server.write(FIRMWARE, STOCK)
        server.write("tmp/loaded", STOCK)
        server.write("tmp/dump", Ring(defect="unpatched").dump())
        (server.root / DUMP).parent.mkdir(parents=True)
        (server.root / DUMP).symlink_to("/tmp/dump")
        stop = threading.Event()
        radio = pool.submit(play_radio, server, stop)
        yield server
        stop.set()
        radio.result()


def put(talon, content, seconds=120):
    said = []
    install(talon.router, Image.parse(content), seconds, said.append)
    return said


def start_trial(talon, content, seconds):
    """As a host does that is then never heard of again."""
    script = scripts.install(hashlib.sha256(content).hexdigest(), "token", seconds)
    with Connection(talon.router) as connection:
        assert connection.run(script, content).status == 0


def runs(talon, content):
    return {(talon.root / path).read_bytes() for path in (FIRMWARE, "tmp/loaded")} == {content}


def assert_settled(talon, content, files=("wil6210.fw", "wil6210.fw.original")):
    wait_until(lambda: not talon.commands())
    assert runs(talon, content)
    assert sorted(path.name for path in (talon.root / FIRMWARE).parent.iterdir()) == list(files)
    assert not [*talon.root.glob("tmp/beamtrack*"), *talon.root.glob("etc/uci-defaults/*")]


def test_the_original_outlasts_two_installs_and_comes_back(talon):
    put(talon, GOOD)
    assert_settled(talon, GOOD)
    assert "already has this image" in put(talon, GOOD)[0]
    put(talon, BETTER)
    assert_settled(talon, BETTER)
    restore(talon.router, print)
    assert_settled(talon, STOCK)


@pytest.mark.parametrize("content", [SILENT, CONSTANT, NOISE], ids=["silent", "constant", "noise"])
def test_an_image_that_does_not_measure_gives_way_to_the_one_before(talon, content):
    talon.write(f"{FIRMWARE}.original", STOCK)
    talon.write(FIRMWARE, GOOD)
    with pytest.raises(BeamtrackError, match="rolled back to the firmware that it had"):
        put(talon, content, 2)
    assert_settled(talon, GOOD)


def test_the_router_rolls_back_without_the_host(talon):
    talon.add_command("ifconfig", f"{IFCONFIG} && sha256sum /tmp/loaded >> /tmp/history")
    start_trial(talon, GOOD, 2)
    assert_settled(talon, STOCK)
    history = (talon.root / "tmp/history").read_text().split()[::2]
    assert history == [hashlib.sha256(content).hexdigest() for content in (GOOD, STOCK)]


def test_the_timer_does_not_wait_for_a_radio_that_hangs(talon):
    talon.add_command("ifconfig", f"mkdir /tmp/hung && sleep 600; {IFCONFIG}")
    with pytest.raises(BeamtrackError, match="rolled back"):
        put(talon, GOOD, 2)
    assert runs(talon, STOCK)


def test_a_trial_keeps_others_out(talon):
    start_trial(talon, SILENT, 600)
    wait_until(lambda: runs(talon, SILENT))
    with pytest.raises(BeamtrackError, match="another image is on trial"):
        put(talon, GOOD)
    with pytest.raises(BeamtrackError, match="another image is on trial"):
        restore(talon.router, print)
    assert runs(talon, SILENT)


def test_a_reboot_during_the_trial_is_no_success_and_rolls_back(talon):
    with ThreadPoolExecutor(1) as pool:
        said = []
        attempt = pool.submit(install, talon.router, Image.parse(SILENT), 120, said.append)
        wait_until(
            lambda: len(said) == 2 and (talon.root / "tmp/beamtrack-trial/restarted").exists()
        )
        talon.stop()
        shutil.rmtree(talon.root / "tmp/beamtrack-trial")
        talon.start()
        with pytest.raises(BeamtrackError, match=r"reboots.*unconfirmed"):
            attempt.result()
    with Connection(talon.router) as connection:
        assert connection.run(f". {scripts.AT_BOOT}").status == 0
    assert (talon.root / FIRMWARE).read_bytes() == STOCK


@pytest.mark.parametrize("ending", ["end of input", "lost connection"])
def test_a_transfer_cut_half_way_changes_nothing(talon, monkeypatch, ending):
    def half(channel, content):
        if content != GOOD:
            channel.send(content)
            return
        while content[len(GOOD) // 2 :]:
            content = content[channel.send(content) :]
        if ending == "lost connection":
            wait_until(lambda: any(file.stat().st_size for file in talon.root.glob("tmp/*.fw")))
            channel.transport.close()

    with monkeypatch.context() as patched:
        patched.setattr("paramiko.Channel.sendall", half)
        with pytest.raises(BeamtrackError, match=r"nothing was changed|keeps its old firmware"):
            put(talon, GOOD)
    assert_settled(talon, STOCK, ["wil6210.fw"])


def test_a_full_flash_changes_nothing(talon):
    (talon.root / "bin/cp").unlink()
    talon.add_command("cp", 'head -c 1000 "$1" > "$2"')
    with pytest.raises(BeamtrackError, match="nothing was changed"):
        put(talon, GOOD)
    assert_settled(talon, STOCK, ["wil6210.fw"])


def test_the_trial_does_not_read_the_chip_before_a_station_is_associated(talon):
    talon.add_command("iw", "true")
    (talon.root / "bin/cat").unlink()
    talon.add_command("cat", 'echo "$*" >> /tmp/reads; exec /bin/busybox cat "$@"')
    with pytest.raises(BeamtrackError, match=r"rolled back.*no link came up"):
        put(talon, GOOD, 2)
    assert "sweep_dump" not in (talon.root / "tmp/reads").read_text()


def test_a_link_that_is_down_a_wrong_driver_and_an_early_restore_are_refused(talon):
    talon.write(FLAGS, DOWN)
    with pytest.raises(BeamtrackError, match=r"wlan2 is down.*beamtrack setup"):
        put(talon, STOCK)
    talon.write("lib/modules/4.4/wil6210.ko", b"\0snr: %3d qdB\0")
    with pytest.raises(BeamtrackError, match=r"v0\.1.*flash"):
        put(talon, GOOD)
    shutil.rmtree(talon.root / "lib/modules")
    (talon.root / DUMP).unlink()
    with pytest.raises(BeamtrackError, match="flash lede-ad7200"):
        put(talon, GOOD)
    with pytest.raises(BeamtrackError, match="installed nothing here"):
        restore(talon.router, print)
    assert_settled(talon, STOCK, ["wil6210.fw"])


def test_the_commands_ask_first(talon, beamtrack, tmp_path):
    (tmp_path / "ours.fw").write_bytes(OURS)
    command = ["firmware", "install", talon.site, tmp_path / "ours.fw", "--untried"]
    for answer in ("n\n", ""):
        assert "ap (127.0.0.1)" in beamtrack(*command, input=answer, fails=True).stdout
    assert_settled(talon, STOCK, ["wil6210.fw"])
    assert "ap: installed" in beamtrack(*command, input="y\n").stdout
    assert_settled(talon, OURS)
    beamtrack("firmware", "restore", talon.site, "--router", "ap", "--yes")
    assert_settled(talon, STOCK)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (STOCK, "is not patched"),
        (OURS, "--untried"),
        (GOOD.replace(b"firmware", b"firmwarE"), "CRC is wrong"),
        (image_bytes(b"other code", b"4.1.0.55"), "version 4.1.0.55"),
    ],
    ids=range(4),
)
def test_only_a_whole_patched_image_is_installable(tmp_path, content, cause):
    (tmp_path / "a.fw").write_bytes(content)
    with pytest.raises(BeamtrackError, match=cause):
        read_installable(tmp_path / "a.fw", untried=False)


def test_routers_are_chosen_by_name_from_a_real_site(tmp_path):
    site = tmp_path / "site.toml"
    text = 'map = "m"\n[routers]\na.address = "127.0.0.1:1"\nb.address = "127.0.0.1:2"\n'
    site.write_text(text)
    assert [router.name for router in load_site(site).chosen(["b", "b"])] == ["b"]
    with pytest.raises(BeamtrackError, match="choose from a, b"):
        load_site(site).chosen(["c"])
    site.write_text(f"simulated = true\n{text}")
    with pytest.raises(BeamtrackError, match="virtual"):
        load_site(site).chosen([])
