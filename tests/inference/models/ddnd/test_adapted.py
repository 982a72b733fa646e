import numpy as np

from beamtrack_collector.lab.offline import write_recording
from beamtrack_inference.adapting.models import adapt
from beamtrack_inference.adapting.rehearsal import rehearsed
from beamtrack_inference.core.model import Card, Model
from beamtrack_inference.field.parts import fits
from beamtrack_inference.field.samples import Samples
from beamtrack_inference.models.ddnd.training import network_of


def test_the_network_goes_on_from_its_weights_with_the_router_in_its_new_place(
    material, dataset, trained, tmp_path
):
    known = {"inputs": material.inputs, "frame": material.frame, "map": material.map}
    card = Card(kind="ddnd", simulated=True, bounds=None, speed=0.2, **known)
    old = Model.assemble(card, trained("default"), dataset.referee)
    write_recording(tmp_path / "a.beam", 120, seed=2, routers=2, rate=1.0, faults=["moved:ap2=0.5"])
    new = adapt(old, [tmp_path / "a.beam"], effort=0.01).model
    before, after = (network_of(model.weights) for model in (old, new))
    shifts = np.linalg.norm(np.subtract(after.scales.routers, before.scales.routers), axis=1)
    np.testing.assert_allclose(shifts, [0, 0.5], atol=0.2)
    pairs = zip(before.parameters(), after.parameters(), strict=True)
    assert max(float((one - other).abs().max().detach()) for one, other in pairs) < 0.1

    runs = rehearsed(new.referee, rate=0.5, seed=0)
    assert sum(run.end - run.start for run in runs) > 400
    samples = Samples.of(runs, new.referee.origin, heading=True)
    assert fits(new.referee.setup.field, samples)[1].mean() < 0.4
