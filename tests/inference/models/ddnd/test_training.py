from dataclasses import replace

import numpy as np
import pytest
import torch
from torchdiffeq import odeint

from beamtrack_api.errors import BeamtrackError
from beamtrack_inference.core.dataset import split
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.models.ddnd import ode
from beamtrack_inference.models.ddnd.default.recipe import DefaultRecipe
from beamtrack_inference.models.ddnd.paper.recipe import PaperRecipe
from beamtrack_inference.models.ddnd.runtime import load
from beamtrack_inference.models.ddnd.training import fit, refit

BRIEF = Options(effort=0.002)
PAPER = replace(BRIEF, recipe="paper")


def quietly(dataset, options):
    return fit(dataset, options, lambda *_: None)


def smooth(weights, segment):
    return load(weights).smooth(segment.sweeps, segment.odometry, segment.poses.time)


def error(weights, segments):
    return np.mean(
        [np.linalg.norm(smooth(weights, s).xy - s.poses.xy, axis=1).mean() for s in segments]
    )


def same(first, second):
    return all(np.array_equal(array, second.arrays[name]) for name, array in first.arrays.items())


@pytest.fixture
def changed(dataset, refereed):
    return lambda change: refereed(
        split(dataset.inputs, [replace(s, poses=change(s.poses)) for s in dataset.whole])
    )


@pytest.mark.parametrize("options", [BRIEF, PAPER])
def test_a_seed_gives_the_same_model_again(dataset, options):
    first = quietly(dataset, options)
    assert same(first, quietly(dataset, options))
    assert not same(first, quietly(dataset, replace(options, seed=1)))


def test_an_interrupted_training_gives_its_best_weights(dataset):
    notes = []

    def interrupt(done, note):
        notes.append(note)
        if len(notes) == 150:
            raise KeyboardInterrupt

    weights = fit(dataset, replace(PAPER, kind="rnn-delta", effort=1), interrupt)
    assert weights.findings == {"steps": 150, "interrupted": True}
    assert error(weights, dataset.validation) < float(notes[0].split()[-2]) / 3


def test_training_goes_on_from_a_model(trained, dataset, unseen):
    earlier = trained("default")
    new_day = replace(split(dataset.inputs, [unseen]), referee=dataset.referee)
    later = quietly(new_day, replace(BRIEF, start_from=earlier))
    assert later.settings == earlier.settings
    assert error(later, dataset.validation) < error(quietly(new_day, BRIEF), dataset.validation) / 2
    with pytest.raises(BeamtrackError, match="only the default recipe"):
        quietly(dataset, replace(BRIEF, start_from=trained("paper")))


def test_a_refit_learns_the_validation_part(trained, dataset, monkeypatch):
    monkeypatch.setattr("beamtrack_inference.models.ddnd.training.REFIT_EFFORT", 0.02)
    before = trained("default")
    after = refit(before, dataset, Options(), lambda *_: None)
    assert error(after, dataset.validation) < error(before, dataset.validation)
    stopped = replace(before, findings={"interrupted": True})
    assert refit(stopped, dataset, Options(), lambda *_: None) is stopped


@pytest.mark.parametrize(
    ("part", "layers"),
    [
        ("encoder ODE", "forwards.dynamics"),
        ("latent ODE", "dynamics"),
        ("waveform decoder", "snr_decoder"),
    ],
)
def test_each_part_learns_unless_a_study_leaves_it_out(dataset, part, layers):
    for without in (None, part):
        recipe = DefaultRecipe(dataset, replace(BRIEF, without=without))
        recipe.loss().backward()
        gradients = [p.grad for p in recipe.network.get_submodule(layers).parameters()]
        assert any(each is not None and each.any() for each in gradients) == (without is None)


@pytest.mark.parametrize("part", ["encoder ODE", "latent ODE"])
def test_a_model_without_an_ode_runs(dataset, unseen, part):
    assert np.isfinite(error(quietly(dataset, replace(BRIEF, without=part)), [unseen]))


@pytest.mark.parametrize("device", ["cuda:99", "abacus", "meta"])
def test_a_device_that_is_not_there_is_refused(dataset, device):
    with pytest.raises(BeamtrackError, match=f"device '{device}'"):
        quietly(dataset, replace(BRIEF, device=device))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("options", [BRIEF, PAPER])
def test_a_model_trained_on_a_gpu_runs_on_the_cpu(dataset, unseen, options):
    assert np.isfinite(error(quietly(dataset, replace(options, device="cuda")), [unseen]))


@pytest.mark.parametrize("options", [BRIEF, PAPER])
def test_poses_far_from_the_origin_with_holes_and_no_heading(changed, unseen, options):
    def roughen(poses, shift):
        poses = poses[poses.time % 40 < 25]
        return replace(poses, xy=poses.xy + shift, yaw=poses.yaw * np.nan)

    near, far = (
        smooth(quietly(changed(lambda p, by=shift: roughen(p, by)), options), unseen)
        for shift in (0.0, 5e6)
    )
    np.testing.assert_allclose(far.xy - 5e6, near.xy, atol=0.02, equal_nan=False)
    assert np.isnan(far.yaw).all()


def test_a_station_that_never_moves_and_no_validation_still_give_a_model(changed, unseen):
    still = changed(lambda poses: replace(poses, xy=poses.xy * 0 + 2))
    weights = quietly(replace(still, validation=[]), BRIEF)
    np.testing.assert_allclose(smooth(weights, unseen).xy, 2, atol=0.2)


@pytest.mark.parametrize(
    "change", [{"window": 2.0}, {"supervision": "regular"}, {"kl": True}, {"task": "extrapolation"}]
)
def test_each_option_of_the_paper_changes_what_is_learnt(dataset, unseen, change):
    plain, other = (smooth(quietly(dataset, o), unseen) for o in (PAPER, replace(PAPER, **change)))
    assert np.isfinite(other.xy).all()
    assert not np.allclose(plain.xy, other.xy)


def test_torchdiffeq_trains_the_model_that_fixed_steps_train(dataset, unseen, monkeypatch):
    solves = []
    monkeypatch.setattr(
        ode, "odeint", lambda *a, **k: solves.append(k["method"]) or odeint(*a, **k)
    )
    fixed = quietly(dataset, PAPER)
    assert not solves
    adaptive = quietly(dataset, replace(PAPER, solver="dopri5"))
    assert set(solves) == {"dopri5"}
    assert adaptive.findings["steps"] > 3
    np.testing.assert_allclose(smooth(adaptive, unseen).xy, smooth(fixed, unseen).xy, atol=0.02)


@pytest.mark.parametrize("options", [Options(), Options(recipe="paper")])
def test_an_export_that_would_fail_is_found_before_training(dataset, options, monkeypatch):
    def export(*_, **__):
        raise RuntimeError("the tracer is gone\nand a long story")

    monkeypatch.setattr(torch.onnx, "export", export)
    with pytest.raises(BeamtrackError, match=r"cannot export .* \(the tracer is gone\)"):
        fit(dataset, options, lambda *_: pytest.fail("training began"))


def test_the_waveform_is_the_snrs_without_the_routers_flags(dataset):
    recipe = PaperRecipe(dataset, PAPER)
    assert recipe.layout.channels > 1
    assert recipe.examples[0].sweeps.shape[1] == 1 + len(dataset.inputs.sectors)


def test_extrapolation_is_supervised_over_the_window_after_the_last_sweep(dataset):
    for example in PaperRecipe(dataset, replace(PAPER, task="extrapolation", window=5.0)).examples:
        after = example.labels[:, 0] - example.sweeps[-1, 0]
        assert [after[0], after[-1]] == pytest.approx([0, 1], abs=0.021)


def test_the_loss_has_the_weights_of_the_papers_example(dataset):
    """Five sweeps and five labels give lambda 10 and eta 25 (section V-A)."""
    recipe = PaperRecipe(dataset, PAPER)
    for parameter in recipe.network.parameters():
        torch.nn.init.zeros_(parameter)
    width = recipe.layout.width
    sweeps, labels = torch.zeros(1, 5, 1 + recipe.layout.sectors), torch.zeros(1, 5, 3)
    sweeps[0, 2, 3], labels[0, 0, 1], labels[0, 3, 2] = 7, 100, -1000
    assert recipe.loss_on(torch.zeros(1, 5, width + 2), sweeps, labels) == 7 + 25 * 100 + 10 * 1000
