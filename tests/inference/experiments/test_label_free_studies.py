import numpy as np
import pytest
from sklearn.manifold import Isomap

from beamtrack_inference.experiments.label_free import rivals, scenes
from beamtrack_inference.experiments.label_free.inverse import learn_inverse
from beamtrack_inference.experiments.label_free.studies import MOTION, STUDIES


def test_the_registration_error_ignores_only_affine_maps():
    truth = np.random.default_rng(0).random((100, 2))
    assert rivals.registration_error(truth @ [[0, 2], [-1, 3]] + 7, truth) < 1e-9
    assert rivals.registration_error(truth**3, truth) > 0.05


def test_isomap_agrees_with_scikit_learns():
    scene = scenes.sensor_field(np.random.default_rng(0), 300)
    new = scene.measure(scene.xy[::10] + 0.1)
    ours, theirs = rivals.geodesic(scene.rows, 20, None), Isomap(n_neighbors=20).fit(scene.rows)
    np.testing.assert_allclose(np.abs(ours.xy), np.abs(theirs.embedding_), atol=1e-6)
    np.testing.assert_allclose(np.abs(ours.extend(new)), np.abs(theirs.transform(new)), atol=1e-6)


@pytest.mark.parametrize("name", ["rolled-walk", "sensor-field", "antenna-table"])
def test_a_study_sets_the_method_beside_its_rivals(name, tmp_path):
    rows = {row.pop("method"): row for row in STUDIES[name](tmp_path, 0, True)}
    assert {"spectral", "spectral, refined", "KPCA", "Isomap", "LLE", "ST-Isomap"} <= set(rows)
    assert all(np.isfinite([*row.values()]).all() for row in rows.values())
    assert min(rows[rival]["of best rival"] for rival in rivals.RIVALS) == 1
    assert (tmp_path / f"{name}-0.png").read_bytes().startswith(b"\x89PNG")


def test_on_the_rolled_walk_the_refined_map_beats_the_best_rival_at_its_best():
    rng = np.random.default_rng(0)
    scene = scenes.rolled_walk(rng, 600)
    ours = learn_inverse(scene.time, scene.rows, MOTION, 240, rng).refined(scene.rows)
    others = rivals.tuned(scene.rows, scene.xy, quick=False).values()
    best = min(rivals.registration_error(rival.xy, scene.xy) for rival in others)
    assert rivals.registration_error(ours, scene.xy) < best


def test_perturbed_priors_give_a_spread_of_errors(tmp_path):
    for row in STUDIES["perturbed-priors"](tmp_path, 0, True):
        assert 0 < row["least error (cm)"] < row["median error (cm)"]
    assert (tmp_path / "perturbed-priors-0.png").exists()
