from math import inf

import pytest

from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.routers.doctor import examine
from beamtrack_collector.routers.site import load_site


def failures(checks):
    return {check.name: check.text for check in checks if check.verdict == "failed"}


def test_all_failures_are_reported_together_each_with_its_fix(tmp_path):
    defects = {
        "stock-driver": ("driver", "flash lede-ad7200"),
        "radio-down": ("radio", "`beamtrack setup`"),
        "unpatched": ("firmware", "not patched"),
        "unreadable": ("firmware", "not patched"),
        "v4-firmware": ("firmware", "under the v5 driver"),
    }
    with VirtualLab(routers=6, rate=10, always_busy=True) as lab:
        lab.write_site(tmp_path / "site.toml")
        for router, defect in zip(lab.routers.values(), defects, strict=False):
            router.load_firmware(defect)
        lab.routers["ap6"].cut(inf)
        results = examine(load_site(tmp_path / "site.toml"), 1.5)
    expected = [*defects.values(), ("reachable", "check")]
    for checks, (name, fix) in zip(results.values(), expected, strict=True):
        assert fix in failures(checks)[name]


@pytest.mark.parametrize("defect", ["unpatched", "radio-down"])
def test_the_driver_of_the_first_releases_needs_flashing_and_not_firmware(tmp_path, defect):
    with VirtualLab(dialect="v4") as lab:
        lab.write_site(tmp_path / "site.toml")
        lab.routers["ap1"].load_firmware(defect)
        (fix,) = failures(examine(load_site(tmp_path / "site.toml"), 0.1)["ap1"]).values()
    assert fix.endswith("flash lede-ad7200 v0.2.0 or later")


@pytest.mark.parametrize(
    ("old", "new", "check", "fix"),
    [
        ("traffic", "# traffic", "sweep rate", "set traffic ="),
        ("192.0.2.", "198.51.100.", "traffic", "ping does not reach 198.51.100."),
        ("02:00:00", "06:00:00", "station", "add it to [stations]"),
    ],
)
def test_mistakes_in_the_site_file_are_found(lab, tmp_path, old, new, check, fix):
    path = tmp_path / "site.toml"
    path.write_text(path.read_text().replace(old, new))
    assert fix in failures(examine(load_site(path), 1)["ap1"])[check]


def test_the_command_passes_a_sound_site_and_names_a_broken_router(lab, tmp_path, beamtrack):
    printed = beamtrack("doctor", tmp_path / "site.toml", "--seconds", 2).stdout
    assert printed.count("robot1, robot2") == printed.count("ok      values") == 2
    lab.routers["ap2"].load_firmware("unpatched")
    done = beamtrack("doctor", tmp_path / "site.toml", "--seconds", 2, fails=True)
    assert "not ready: ap2;" in done.stderr
