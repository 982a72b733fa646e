from dataclasses import replace
from functools import cache

import pytest

from beamtrack_collector.lab.offline import write_recording
from beamtrack_inference.core.dataset import split
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.models.ddnd.training import fit
from beamtrack_inference.models.tracker.training import fit_both
from beamtrack_inference.training.gathering import gather

OPTIONS = {
    "default": Options(effort=0.06),
    "paper": Options(recipe="paper", effort=0.07),
    "rnn-delta": Options("rnn-delta", effort=0.07),
    "rnn-decay": Options("rnn-decay", effort=0.07),
}


@pytest.fixture(scope="session")
def material(tmp_path_factory):
    path = tmp_path_factory.mktemp("ddnd") / "two-routers.beam"
    write_recording(path, 600, seed=1, routers=2, rate=1.0)
    return gather([path])


@pytest.fixture(scope="session")
def refereed():
    def give(dataset, effort=0.02):
        referee = fit_both(dataset, Options("tracker", effort=effort), lambda *_: None)[0]
        return replace(dataset, referee=referee)

    return give


@pytest.fixture(scope="session")
def dataset(material, refereed):
    return refereed(split(material.inputs, material.segments), effort=0.2)


@pytest.fixture(scope="session")
def unseen(material, tmp_path_factory):
    """A later drive through the same room, as one segment."""
    path = tmp_path_factory.mktemp("ddnd") / "later.beam"
    write_recording(path, 120, seed=2, routers=2, rate=1.0, start=1_700_100_000.0)
    return gather([path], like=material).segments[0]


@pytest.fixture(scope="session")
def trained(dataset):
    """The weights of each design, trained when first asked for."""
    return cache(lambda design: fit(dataset, OPTIONS[design], lambda *_: None))


@pytest.fixture(params=OPTIONS)
def weights(request, trained):
    return trained(request.param)
