"""Against dropbear and busybox."""

import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_collector.routers.doctor import examine
from beamtrack_collector.routers.site import load_site
from beamtrack_collector.routers.ssh import Connection
from beamtrack_collector.setup import scripts
from beamtrack_collector.setup.changes import apply, plan
from tests.collector.firmware.images import other_patch
from tests.collector.routers.rings import collecting
from tests.ssh_servers import DOWN, FLAGS, wait_until
from tests.talons import HOSTAPD_CONF, LINGER, content, reboot, talon_pair


@pytest.fixture
def pair(tmp_path):
    with talon_pair(tmp_path) as pair:
        yield pair


@pytest.fixture
def site(pair, tmp_path):
    return load_site(tmp_path / "site.toml")


def set_up(site, name, server, undo=False):
    (change,) = plan(site, [name], f"127.0.0.1:{server.port}", undo=undo)
    if change.script:
        apply(change)
    return change.description


def stored_files(server):
    folders = ("etc", "lib/firmware", "root")
    return {path for folder in folders for path in (server.root / folder).rglob("*")}


def test_from_flashing_to_sweeps_at_both_ends_with_a_reboot(pair, site, tmp_path, beamtrack):
    ap, rider = pair
    checks = {check.name: check for check in examine(site, 0.1)["ap1"]}
    assert (checks["password"].verdict, checks["radio"].verdict) == ("warning", "failed")
    assert "firmware" not in checks

    def run(*args, **options):
        return beamtrack(*args, cwd=tmp_path, **options).stdout

    first = ["setup", "site.toml", "--router", "talon", "--at", f"127.0.0.1:{rider.port}"]
    assert "will become a station" in run(*first, input="n\n", fails=True)
    assert not content(rider, "tmp/ifconfig")
    run(*first, input="y\n")
    shown = run("setup", "site.toml", "--yes")
    assert "iperf3 to 198.51.100.2" in shown
    assert "The link is up. Next: `beamtrack firmware install" in shown
    assert b"wlan2 198.51.100.2 netmask 255.255.255.0 up" in content(rider, "tmp/ifconfig")
    (tmp_path / "wil6210.fw").write_bytes(other_patch())
    run("firmware", "install", "site.toml", "wil6210.fw", "--yes", "--trial-seconds", 300)

    with collecting(site, tmp_path / "run.beam") as watcher:
        watcher.until(lambda: all(router.rate for router in watcher.status.routers))
        reboot(ap), reboot(rider)
        rebooted = watcher.event("gap", 2).time
        watcher.until(lambda: all(r.state == "ok" and r.age < 0.5 for r in watcher.status.routers))
        watcher.more_sweeps(20)
    assert watcher.event("sending").detail["tool"] == "iperf3"
    with Recording(tmp_path / "run.beam") as recording:
        sweeps = recording.sweeps(start=rebooted)
    links = set(zip(sweeps.router, sweeps.station, sweeps.sender, sweeps.direction, strict=True))
    assert links == {("ap1", "bot", "station", 1), ("ap1", "bot", "router", 0)}


def test_it_can_be_repeated_and_undone_and_spares_the_other_radios(pair, site):
    ap, _ = pair
    before = stored_files(ap)
    ap.add_command("other/wpa_supplicant", LINGER.format("/tmp/nothing"))
    with Connection(site.routers[0]) as connection:
        other = "/usr/bin/other/wpa_supplicant -iwlan0 </dev/null >/dev/null 2>&1 &"
        connection.output(f"hostapd -B /etc/hostapd.conf; {other}")
    set_up(site, "ap1", ap)
    assert not any("/etc/hostapd.conf" in command for command in ap.commands())
    config = content(ap, scripts.CONFIG[1:]).decode()
    assert config == HOSTAPD_CONF.replace("AD7200", "198.51.100.1")
    assert set_up(site, "ap1", ap) == ["is set up already"]

    ap.write(FLAGS, DOWN)
    wait_until(lambda: content(ap, FLAGS).decode() != DOWN)

    set_up(site, "ap1", ap, undo=True)
    wait_until(lambda: not any("hostapd" in c or "beamtrack" in c for c in ap.commands()))
    assert any("wlan0" in command for command in ap.commands())
    assert (stored_files(ap), content(ap, FLAGS).decode()) == (before, DOWN)
    assert set_up(site, "ap1", ap, undo=True) == ["has nothing to undo"]


def test_a_lost_link_renews_the_iperf3_server_and_the_wrong_talon_is_noticed(pair, site):
    ap, rider = pair
    set_up(site, "talon", rider)
    with pytest.raises(BeamtrackError, match="is set up as talon; move the cable"):
        set_up(site, "ap1", rider)
    set_up(site, "ap1", ap)
    server = wait_until(lambda: content(ap, "tmp/peer-serves"))

    def renewed():
        ap.in_sight = not ap.in_sight
        return content(rider, "tmp/serving") not in (b"", server)

    wait_until(renewed)


def test_nothing_is_changed_where_it_would_cut_the_login_or_cannot_work(pair, site, tmp_path):
    ap, rider = pair
    before = stored_files(ap)

    def refused(cause, site=site):
        with pytest.raises(BeamtrackError, match=cause):
            plan(site, ["ap1"], None, undo=False)

    with pytest.raises(BeamtrackError, match="over its own 60 GHz link"):
        plan(site, ["talon"], None, undo=True)
    path = tmp_path / "site.toml"
    text = path.read_text()
    for old, new, cause in [
        ("198.51.100", "127.0.0", "would take over this login's"),
        ("100.2", "100.1", "another router's too"),
        ("100.2", "101.2", "not in the /24 network"),
    ]:
        path.write_text(text.replace(old, new))
        refused(cause, load_site(path))
    ap.add_command("ip", "echo 127.0.0.1 dev wlan2 src 127.0.0.1")
    refused("may run over wlan2")
    ap.write("lib/modules/4.4/wil6210.ko", b"\0snr: %3d qdB\0")
    refused("v0.1.*flash lede-ad7200 v0.2.0")
    assert (stored_files(ap), content(ap, "tmp/ifconfig")) == (before, b"")

    rider.add_command("wpa_supplicant", "echo no such driver; exit 1")
    with pytest.raises(BeamtrackError, match=r"talon: wlan2 did not come up \(no such driver\)"):
        set_up(site, "talon", rider)
