import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.simulation import simulate
from beamtrack_collector.records import wrap_angle
from beamtrack_inference.core.estimator import Window
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.models.ddnd.default.bins import LIVE_BINS, SMOOTH_BINS
from beamtrack_inference.models.ddnd.default.network import INPUTS
from beamtrack_inference.models.ddnd.ode import Adaptive
from beamtrack_inference.models.ddnd.onnx_graph import Graph
from beamtrack_inference.models.ddnd.paper.sequences import padded
from beamtrack_inference.models.ddnd.recipe import tensors
from beamtrack_inference.models.ddnd.runtime import load
from beamtrack_inference.models.ddnd.training import network_of
from beamtrack_inference.running.rows import Track
from beamtrack_inference.running.tracks import track
from beamtrack_inference.training import fitting as training


def windows(segment, seconds):
    """From a single sweep to full ones, and one with a long silence."""
    sweeps = segment.sweeps
    parts = [sweeps.between(end - seconds, end) for end in sweeps.time[::15]]
    return [*parts, parts[-1][np.array([0, -1])]]


def forecasts(estimator, parts):
    return estimator.forecast([Window(part, NO_ODOMETRY) for part in parts])


def farthest(ours, theirs, share=1.0):
    distances = np.linalg.norm(ours[..., :2] - theirs[..., :2].detach().numpy(), axis=-1)
    return np.quantile(distances, share)


# Two sweeps with a long silence hardly fix a pose, so there the path fit magnifies any difference.
@pytest.mark.parametrize(
    ("solver", "share", "metres"), [(None, 1.0, 0.001), (Adaptive(1e-6, 1e-7), 0.9, 0.005)]
)
def test_the_default_graphs_agree_with_torch_and_a_tight_solve(
    trained, unseen, solver, share, metres
):
    weights = trained("default")
    network, parts = network_of(weights), windows(unseen, load(weights).context)
    if solver:
        network.encoder_solver = network.latent_solver = solver
    ends, driven = [part.time[-1] for part in parts], [Window(p, unseen.odometry) for p in parts]
    for name, bins in (("live", LIVE_BINS), ("smooth", SMOOTH_BINS)):
        feed = load(weights).feeder.feed(driven, ends, bins)
        rows = getattr(network, name)(*(tensors(feed)[key] for key in INPUTS))
        served = Graph(weights.arrays[name])(feed)[0]
        assert farthest(served, rows if name == "live" else rows[0], share) < metres


@pytest.mark.parametrize(
    ("design", "solver", "metres"),
    [
        ("paper", None, 0.001),
        ("paper", Adaptive(1e-6, 1e-7), 0.01),
        ("rnn-delta", None, 0.001),
        ("rnn-decay", None, 0.001),
    ],
)
def test_the_paper_graphs_agree_with_torch_and_a_tight_solve(
    trained, unseen, design, solver, metres
):
    network = network_of(trained(design))
    if solver:
        network.solver = solver
    feed = {"steps": padded([network.layout.steps(part) for part in windows(unseen, 8)])}
    served = Graph(trained(design).arrays["graph"])(feed)[0]
    assert farthest(served, network(**tensors(feed))[0]) < metres


def test_every_design_follows_a_drive_that_it_has_not_seen(weights, unseen):
    estimator, truth = load(weights), unseen.poses
    guess = np.linalg.norm(truth.xy - truth.xy.mean(axis=0), axis=1).mean()
    smooth = estimator.smooth(unseen.sweeps, NO_ODOMETRY, truth.time)
    assert np.linalg.norm(smooth.xy - truth.xy, axis=1).mean() < guess / 3
    parts = windows(unseen, estimator.context)[1:-1]
    errors = [
        np.hypot(
            *(
                np.interp(p.time[-1], f.time, f.xy[:, k]) - truth.at(p.time).xy[-1, k]
                for k in (0, 1)
            )
        )
        for p, f in zip(parts, forecasts(estimator, parts), strict=True)
    ]
    assert np.mean(errors) < guess / 3


def test_the_default_model_gives_heading_velocity_and_a_look_ahead(trained, unseen):
    estimator, truth = load(trained("default")), unseen.poses
    smooth = estimator.smooth(unseen.sweeps, NO_ODOMETRY, truth.time)
    assert np.abs(wrap_angle(smooth.yaw - truth.yaw)).mean() < 0.4
    velocity = np.gradient(truth.xy, truth.time, axis=0)
    assert np.abs(smooth.velocity - velocity).mean() < np.abs(velocity).mean() * 0.7
    ahead = forecasts(estimator, windows(unseen, estimator.context)[2:-3])
    moved = np.array([f.xy[-1] - f.xy[0] for f in ahead])
    driven = np.array([np.subtract(*truth.at(f.time[[-1, 0]]).xy) for f in ahead])
    assert np.abs(moved - driven).mean() < np.abs(driven).mean() * 0.7


def test_odometry_makes_the_default_model_better_also_on_a_route_it_never_drove(trained, material):
    drive = simulate(150, seed=3, routers=2, rate=1.0, route="awkward")
    sweeps, truth = material.inputs.observe(drive.sweeps), drive.poses["robot1"]
    estimator, ends = load(trained("default")), sweeps.time[60:-5:5]

    def error(odometry):
        found = estimator.forecast([Window(sweeps.between(t - 30, t), odometry) for t in ends])
        return np.median(np.hypot(*([f.xy[0] for f in found] - truth.at(ends).xy).T))

    assert error(drive.odometry["robot1"]) < min(0.8 * error(NO_ODOMETRY), 1.0)


def test_a_forecast_is_whole_and_does_not_depend_on_the_batch(weights, unseen):
    estimator = load(weights)
    parts = windows(unseen, estimator.context) * 5  # more than run at once
    for part, together in zip(parts, forecasts(estimator, parts), strict=True):
        (alone,) = forecasts(estimator, [part])
        np.testing.assert_allclose(together.xy, alone.xy, atol=1e-4, equal_nan=False)
        assert alone.time[0] <= part.time[-1] <= alone.time[-1] - min(estimator.context, 2) + 1e-6
        assert np.linalg.eigvalsh(alone.covariance).min() > 0
    assert estimator.forecast([]) == []


def test_a_single_sweep_gives_a_smooth_answer_and_a_latent_state(weights, unseen):
    estimator, sweeps = load(weights), unseen.sweeps[:1]
    assert np.isfinite(estimator.smooth(sweeps, NO_ODOMETRY, sweeps.time).xy).all()
    assert len(estimator.smooth(sweeps, NO_ODOMETRY, sweeps.time[:0])) == 0
    window = unseen.sweeps.between(unseen.start, unseen.start + 8)
    latent = estimator.latent(window, window.time)
    assert len(latent) == len(window)
    assert np.ptp(latent, axis=0).min() > 0


@pytest.fixture(scope="module")
def model(material):
    return training.fit(material, Options(effort=0.005))


def test_cutting_a_recording_short_changes_no_earlier_live_position(model, unseen):
    whole, cut = (
        Track.concatenate(list(track(model, sweeps))).estimates
        for sweeps in (unseen.sweeps, unseen.sweeps[:100])
    )
    assert len(cut) < len(whole)
    np.testing.assert_allclose(cut.xy, whole.xy[: len(cut)], atol=1e-4)


def test_running_a_model_loads_no_torch(model, tmp_path):
    model.save(tmp_path / "m.model")
    script = (
        "import sys; from beamtrack_inference.core.model import load_model;"
        "load_model(sys.argv[1]); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.model"], check=True)


def with_graph(weights, change):
    model = onnx.load_from_string(weights.arrays["graph"].tobytes())
    change(model.graph)
    content = np.frombuffer(model.SerializeToString(), np.uint8)
    return replace(weights, arrays={"graph": content})


@pytest.mark.parametrize("nested", [False, True])
def test_a_graph_that_refers_to_another_file_is_refused(trained, tmp_path, monkeypatch, nested):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").write_bytes(bytes(4))
    tensor = TensorProto(name="t", data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="other")

    def refer(graph):
        if nested:
            loop = next(node for node in graph.node if node.op_type == "Scan")
            body = helper.get_node_attr_value(loop, "body")
            body.node.append(helper.make_node("Constant", [], ["t"], value=tensor))
        else:
            graph.initializer.append(tensor)

    with pytest.raises(BeamtrackError, match="another file"):
        load(with_graph(trained("paper"), refer))


def test_a_graph_with_a_foreign_operator_or_cut_short_is_refused(trained):
    weights = trained("paper")
    foreign = helper.make_node("EPContext", [], ["t"], domain="com.microsoft")
    with pytest.raises(BeamtrackError, match="foreign operator"):
        load(with_graph(weights, lambda graph: graph.node.append(foreign)))
    with pytest.raises(BeamtrackError, match="damaged"):
        load(replace(weights, arrays={"graph": weights.arrays["graph"][:5000]}))
