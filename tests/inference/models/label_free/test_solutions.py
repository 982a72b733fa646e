import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from beamtrack_api.errors import BeamtrackError
from beamtrack_inference.experiments.label_free import scenes
from beamtrack_inference.experiments.label_free.inverse import learn_inverse
from beamtrack_inference.experiments.label_free.likelihood import Likelihood, tangents
from beamtrack_inference.experiments.label_free.relaxation import relax
from beamtrack_inference.experiments.label_free.rivals import registration_error
from beamtrack_inference.models.label_free.kernel import BLOCK, Kernel, pick_landmarks
from beamtrack_inference.models.label_free.prior import Motion, Prior
from beamtrack_inference.models.label_free.spectral import spectral

MOTION = Motion.wandering(20, jitter=0.01)
PENALTY = 1e-4


def small_problem(seed, count=150, landmarks=12):
    rng = np.random.default_rng(seed)
    scene = scenes.rolled_walk(rng, count)
    return scene, Kernel.on(pick_landmarks(scene.rows, landmarks, rng))


def test_the_bandwidth_makes_the_smallest_entry_a_tenth():
    _, kernel = small_problem(0)
    assert kernel(kernel.landmarks).min() == pytest.approx(0.1)


def test_the_spectral_outputs_are_white_and_no_white_map_costs_less():
    scene, kernel = small_problem(0)
    mapping, costs = spectral(scene.time, scene.rows, kernel, MOTION, PENALTY)
    xy = mapping(scene.rows)
    np.testing.assert_allclose(xy.mean(axis=0), 0, atol=1e-8)
    np.testing.assert_allclose(np.cov(xy.T, bias=True), np.eye(2), atol=1e-8)

    def cost(coefficients):
        values = kernel(scene.rows) @ coefficients
        values -= values.mean(axis=0)
        moved = np.vdot(values, Prior(MOTION, scene.time).precision_times(values)) / len(values)
        rough = np.vdot(coefficients, kernel(kernel.landmarks) @ coefficients)
        return (moved + PENALTY * rough) / values.var()

    best = mapping.coefficients[:, :1]
    assert cost(best) == pytest.approx(costs[0])
    for nudge in np.random.default_rng(0).normal(0, 0.1, (20, *best.shape)):
        assert cost(best + nudge) > costs[0]


def test_the_spectral_steps_memory_does_not_grow_with_the_samples():
    def peak(count):
        scene, kernel = small_problem(0, count, landmarks=50)
        tracemalloc.start()
        spectral(scene.time, scene.rows, kernel, MOTION, PENALTY)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(8 * BLOCK) < 1.1 * peak(2 * BLOCK)


def test_the_exact_likelihood_is_the_change_of_variables_formula():
    scene, kernel = small_problem(1, count=40)
    likelihood = Likelihood(Prior(MOTION, scene.time), scene.rows, kernel, PENALTY)
    mapping = spectral(scene.time, scene.rows, kernel, MOTION, PENALTY)[0]
    nudges = 1e-5 * np.eye(3)
    slopes = np.stack([mapping(scene.rows + h) - mapping(scene.rows - h) for h in nudges], 1) / 2e-5
    precision = Prior(MOTION, scene.time).precision_times(np.eye(40))
    density = multivariate_normal(cov=np.linalg.inv(precision)).logpdf(mapping(scene.rows).T).sum()
    density += np.linalg.slogdet(slopes.mT @ slopes)[1].sum() / 2
    assert likelihood.exact(likelihood.weights_of(mapping)) == pytest.approx(density, abs=1e-3)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.booleans())
def test_the_bound_is_at_least_the_objective_of_every_solution(seed, along_surface):
    pytest.importorskip("cvxpy")
    scene, kernel = small_problem(seed)
    directions = tangents(scene.rows) if along_surface else None
    likelihood = Likelihood(Prior(MOTION, scene.time), scene.rows, kernel, PENALTY, directions)
    relaxed = relax(likelihood)
    first = likelihood.weights_of(spectral(scene.time, scene.rows, kernel, MOTION, PENALTY)[0])
    random = np.random.default_rng(seed).standard_normal((4, *first.shape))
    starts = [first, relaxed.weights, likelihood.weights_for(scene.xy), *random]
    scaled = np.array([likelihood.penalised(likelihood.rescaled(each)) for each in starts])
    refined = np.array([likelihood.penalised(likelihood.refine(each)) for each in starts])
    assert (np.array([likelihood.penalised(each) for each in starts]) <= scaled + 1e-6).all()
    assert (scaled < refined).all()
    assert refined.max() <= relaxed.bound


def test_the_bound_is_the_optimum_of_the_papers_relaxation_over_both_outputs():
    cvxpy = pytest.importorskip("cvxpy")
    scene, kernel = small_problem(2, count=25, landmarks=5)
    likelihood = Likelihood(Prior(MOTION, scene.time), scene.rows, kernel, 0.01)
    z = cvxpy.Variable((10, 10), PSD=True)
    parts = [[z[k : k + 5, m : m + 5] for m in (0, 5)] for k in (0, 5)]
    stretch = sum(
        cvxpy.log_det(cvxpy.bmat([[cvxpy.trace(j @ part) for part in row] for row in parts]))
        for j in likelihood.slopes.mT @ likelihood.slopes
    )
    cost = cvxpy.trace(np.kron(np.eye(2), likelihood.cost) @ z)
    optimum = cvxpy.Problem(cvxpy.Maximize((stretch - cost) / 2)).solve(cvxpy.CLARABEL)
    assert relax(likelihood).bound == pytest.approx(optimum + likelihood.constant, abs=0.2)


def test_the_relaxation_names_its_extra_and_refuses_large_problems(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    for size, cause in (((150, 12), r"\[sdp\]"), ((3000, 100), "too many")):
        scene, kernel = small_problem(0, *size)
        with pytest.raises(BeamtrackError, match=cause):
            relax(Likelihood(Prior(MOTION, scene.time), scene.rows, kernel, PENALTY))


def test_refining_recovers_the_sensor_field_and_a_new_zigzag():
    rng = np.random.default_rng(7)
    scene = scenes.sensor_field(rng)
    inverse = learn_inverse(scene.time, scene.rows, MOTION, 200, rng)
    first = registration_error(inverse.spectral(scene.rows), scene.xy)
    assert registration_error(inverse.refined(scene.rows), scene.xy) < 0.7 * first < 0.7
    zigzag = scenes.FIELD * scenes.zigzag()
    assert registration_error(inverse.refined(scene.measure(zigzag)), zigzag) < 0.3
