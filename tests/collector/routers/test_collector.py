import subprocess
import sys
from math import inf

import pytest
import zmq

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import Event
from beamtrack_collector.routers.collector import collect
from beamtrack_collector.routers.display import Display
from beamtrack_collector.routers.health import Health
from beamtrack_collector.routers.ring import Link, Sweep
from beamtrack_collector.routers.site import load_site
from beamtrack_collector.stream.messages import decode
from tests.collector.routers.rings import ANY_PORT, T0, A, collecting, site_of
from tests.ssh_servers import require_program, unavailable


def test_what_is_published_is_what_is_recorded(site, output):
    with (
        collecting(site, output) as watcher,
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
    ):
        socket.rcvtimeo = 60_000
        socket.subscribe(b"")
        socket.connect(watcher.event("start").detail["stream"])
        latest = {}
        while not latest.keys() >= {"window", "health"}:
            message = decode(socket.recv())
            latest[message.kind] = message
    sent = latest["window"].sweeps()
    assert latest["window"].map == "virtual-room-0"
    assert (latest["window"].origin, len(latest["health"].routers)) == ("simulated", 2)
    with Recording(output) as recording:
        assert recording.metadata["origin"] == "simulated"
        assert recording.metadata["map"] == site.map
        stored = recording.sweeps(sent.station[0], sent.time[0], sent.time[0])
    assert stored.snr_of(sent.sectors)[0] == pytest.approx(sent.snr[0], nan_ok=True)
    assert [path.name for path in output.parent.glob("run.beam*")] == ["run.beam"]


def test_each_fault_is_an_event_and_the_other_router_goes_on(lab, site, output):
    first, second = site.routers
    site = site.model_copy(update={"routers": [first.model_copy(update={"timeout": 1}), second]})
    router = lab.routers["ap1"]
    faults = [
        ("garbled", lambda: router.garble(3), lambda: None),
        ("stalled", lambda: router.stall(inf), router.restore),
        ("disconnected", lambda: router.cut(inf), router.restore),
        ("firmware", lambda: router.load_firmware("unpatched"), router.load_firmware),
        ("down", lambda: router.load_firmware("radio-down"), router.load_firmware),
    ]
    with collecting(site, output) as watcher:
        for kind, cause, mend in faults:
            watcher.until(lambda: [r.state for r in watcher.status.routers] == ["ok", "ok"])
            cause()
            watcher.event(kind)
            watcher.more_sweeps(3)
            mend()
        assert watcher.event("gap").router == "ap1"
    with Recording(output) as recording:
        kinds = {event.kind for event in recording.events() if event.router == "ap1"}
    assert kinds >= {"connected", "gap", *(kind for kind, _, _ in faults)}


def test_unlisted_stations_are_counted_and_not_recorded(lab, site, output):
    listed = {lab.drive.addresses["robot1"]: "bot"}
    with collecting(site.model_copy(update={"stations": listed}), output) as watcher:
        watcher.event("unlisted")
        watcher.more_sweeps()
    with Recording(output) as recording:
        assert recording.stations == ["bot"]
        assert list(recording.metadata["unlisted"]) == [lab.drive.addresses["robot2"]]


def test_an_idle_link_ends_in_an_error_and_not_in_an_empty_recording(lab, tmp_path, output):
    lab.write_site(tmp_path / "site.toml", traffic=False)
    with pytest.raises(BeamtrackError, match="no sweep was recorded"):
        collect(load_site(tmp_path / "site.toml"), output, stream=ANY_PORT, seconds=0.5)
    assert not output.exists()


def test_a_router_that_is_down_throughout_is_one_gap(lab, site, output):
    lab.routers["ap2"].cut(inf)
    with collecting(site, output) as watcher:
        watcher.event("disconnected")
        watcher.more_sweeps()
    gap = watcher.event("gap")
    assert (gap.router, gap.detail["since"]) == ("ap2", watcher.event("start").time)


def test_a_recording_is_never_shared_mixed_or_replaced(site, output):
    def refused(site, cause):
        with pytest.raises(BeamtrackError, match=cause):
            collect(site, output, stream=ANY_PORT, seconds=0.1)

    with collecting(site, output) as watcher:
        watcher.more_sweeps()
        with pytest.raises(BeamtrackError, match="another collector"):
            collect(site, output, stream=ANY_PORT, overwrite=True)
    before = output.read_bytes()
    refused(site.model_copy(update={"map": "attic"}), "not 'attic'")
    refused(site.model_copy(update={"simulated": False}), "not 'live'")
    assert output.read_bytes() == before
    RecordingWriter.create(output, overwrite=True).close()
    refused(site, "not from collect")


def test_a_full_disk_stops_the_run_and_leaves_a_whole_file(lab, tmp_path):
    unshare = [require_program("unshare"), "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        unavailable("mount namespaces are not allowed here; run as root")
    (tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size=8m none disk || exit
        "$0" -m beamtrack collect site.toml -o disk/run.beam --stream '{ANY_PORT}' &
        until grep -qs robot1 disk/run.beam || ! kill -0 $!; do sleep 0.1; done
        cat /dev/zero > disk/ballast 2> /dev/null
        wait $!; echo $?; cp disk/run.beam .
    """
    command = [*unshare, "sh", "-c", script, sys.executable]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "1\n"
    assert "the disk is full" in done.stderr.splitlines()[-1]
    with Recording(tmp_path / "run.beam") as recording:
        assert len(recording.sweeps())


def alarmed(tmp_path):
    health = Health(site_of(tmp_path, 22, f'[stations]\n"{A}" = "bot"'), T0)
    health.add_event(Event(T0, "connected", "ap1"))
    health.add_sweeps(
        "ap1", [(Sweep(T0 + 1, 0.03, T0 + 1, A, 1, {0: 1.0, 4: 2.0}), Link("ap1", "bot"))]
    )
    return health


def test_silence_raises_an_alarm_once_and_slow_reads_another(tmp_path):
    health = alarmed(tmp_path)
    status, events = health.status(T0 + 2)
    (router,) = status.routers
    assert (router.state, router.rate, router.age, router.sectors, events) == ("ok", 0.5, 1, 2, [])
    status, events = health.status(T0 + 7)
    assert (list(status.alarms), len(events)) == (["ap1", "station bot"], 2)
    assert not health.status(T0 + 8)[1]
    health.add_sweeps("ap1", [(Sweep(T0 + 20, 0.5, T0 + 20, A, 1, {0: 1.0}), Link("ap1", "bot"))])
    assert health.status(T0 + 20)[0].routers[0].state == "slow"


@pytest.mark.parametrize("terminal", [True, False])
def test_the_display_is_a_table_on_a_terminal_and_a_log_elsewhere(
    tmp_path, capsys, monkeypatch, terminal
):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    with Display() as display:
        display(Event(T0, "garbled", "ap1", {"cause": "[bold]row"}))
        display(alarmed(tmp_path).status(T0 + 11)[0])
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("ALARM ap1", "10.0 s ago", "ap1 garbled: [bold]row"))
    assert ("Frames lost" in shown) == ("\x1b" in shown) == terminal
