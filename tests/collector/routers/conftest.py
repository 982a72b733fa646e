import pytest

from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.routers.site import load_site


@pytest.fixture
def lab(tmp_path):
    """Two virtual routers and two stations, with site.toml. Links are idle without traffic."""
    with VirtualLab(routers=2, stations=2, rate=8) as lab:
        lab.write_site(tmp_path / "site.toml")
        yield lab


@pytest.fixture
def site(lab, tmp_path):
    return load_site(tmp_path / "site.toml")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "run.beam"
