import pytest

from beamtrack_collector.lab.live import VirtualLab


@pytest.fixture
def lab(tmp_path):
    """Two virtual routers and two stations, with site.toml. Links are idle without traffic."""
    with VirtualLab(routers=2, stations=2, rate=8) as lab:
        lab.write_site(tmp_path / "site.toml")
        yield lab
