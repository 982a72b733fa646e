"""The Talon that rides on the robot, read through its access point."""

from math import inf

import numpy as np
import pytest

from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.recording import Recording
from beamtrack_collector.routers.doctor import examine
from beamtrack_collector.routers.site import load_site
from tests.collector.routers.rings import collecting
from tests.collector.routers.test_fault_run import times_recorded


@pytest.fixture
def lab(tmp_path):
    with VirtualLab(routers=2, stations=2, rate=4, both_ends=True, account=True) as lab:
        lab.write_site(tmp_path / "site.toml")
        yield lab


def edited(folder, edit):
    path = folder / "site.toml"
    path.write_text(edit(path.read_text()))
    return load_site(path)


def all_heard(watcher):
    return all(r.state == "ok" and r.age is not None and r.age < 1 for r in watcher.status.routers)


def test_each_sweep_names_its_link_and_a_lost_link_is_ridden_out(lab, tmp_path):
    site = edited(tmp_path, lambda text: text.partition("[stations]")[0])
    talon = lab.routers["talon1"]
    with collecting(site, tmp_path / "run.beam") as watcher:
        watcher.until(lambda: all_heard(watcher))
        talon.lose_link(inf)
        assert watcher.event("disconnected").router == "talon1"
        watcher.until(lambda: "ap1 cannot reach" in watcher.status.alarms.get("talon1", ""))
        watcher.more_sweeps(5)
        talon.restore()
        returned = lab.now()
        watcher.until(
            lambda: all_heard(watcher) and watcher.status.routers[2].age < lab.now() - returned
        )
    assert "unlisted" not in {event.kind for event in watcher.events}
    with Recording(tmp_path / "run.beam") as recording:
        sweeps, frames = recording.sweeps(), recording.metadata["frames"]
    assert (set(sweeps.router), set(sweeps.station)) == ({"ap1", "ap2"}, {"robot1", "robot2"})
    assert not any(counts.get("unlisted") for counts in frames.values())
    for name, router in lab.routers.items():
        if name.startswith("talon"):
            own = sweeps[(sweeps.sender == "router") & (sweeps.station == router.station)]
            sources = [lab.routers[point].address for point in own.router]
        else:
            own = sweeps[(sweeps.sender == "station") & (sweeps.router == name)]
            sources = [lab.drive.addresses[station] for station in own.station]
        counts = times_recorded(router.sent(), own, sources)
        assert (counts.max(), counts.sum()) == (1, frames[name]["recorded"])
    assert np.any(
        sweeps.time[(sweeps.sender == "router") & (sweeps.station == "robot1")] > returned
    )


def test_sweeps_wait_for_their_sender_to_tell_its_address(lab, tmp_path):
    site = edited(tmp_path, lambda text: text.partition("[stations]")[0])
    ap, talon = lab.routers["ap1"], lab.routers["talon1"]
    talon.cut(inf)
    with collecting(site, tmp_path / "run.beam") as watcher:
        watcher.until(lambda: watcher.status.routers[0].rate)
        since = lab.now()
        watcher.until(lambda: any(f.address == talon.address for f in ap.sent() if f.time > since))
        watcher.more_sweeps(5)
        known = lab.now()
        talon.restore()
        watcher.until(lambda: all_heard(watcher))
    with Recording(tmp_path / "run.beam") as recording:
        early = recording.sweeps("robot1", end=known)
        assert recording.stations == ["robot1", "robot2"]
    assert early.arrival.min() >= known - 0.05
    assert "ap1" in early.router[early.sender == "station"]


def test_doctor_checks_both_ends_and_finds_a_router_on_the_wrong_robot(lab, tmp_path):
    results = examine(load_site(tmp_path / "site.toml"), 2)
    checks = {check.name: check for check in results["talon2"]}
    assert checks["joined"][1:] == ("ok", "ap1, ap2")
    assert checks["values"].verdict == "ok"
    site = edited(tmp_path, lambda text: text.replace('rides_on = "robot1"', 'rides_on = "cart"'))
    lab.routers["talon2"].lose_link(inf)
    results = examine(site, 0.1)
    assert "rides on cart, but [stations] gives" in results["talon1"][-1].text
    assert "ap1 cannot reach 192.0.2.2" in results["talon2"][-1].text
