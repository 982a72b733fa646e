import numpy as np
import pytest

from beamtrack_inference.models.label_free.anchors import Chart, register

CLOCK = np.arange(400.0)
TRUTH = np.random.default_rng(0).uniform(0, 8, (400, 2))


def registered(charts, count, truth=TRUTH):
    return register(charts, CLOCK, CLOCK[:count], truth[:count])


def error(found, truth=TRUTH):
    return np.linalg.norm(found.xy - truth, axis=1).mean()


def test_three_anchors_turn_and_shift_a_metric_chart_even_far_from_the_origin():
    turned = TRUTH @ [[0.6, 0.8], [-0.8, 0.6]] - 3
    assert error(registered([Chart(turned, metric=True)], 3, TRUTH + 5e6), TRUTH + 5e6) < 0.05


def test_the_anchors_undo_a_mirror_and_a_warp_and_ignore_a_wrong_chart():
    warped = TRUTH[:, ::-1] + np.sin(TRUTH / 2)
    found = registered([Chart(warped), Chart(TRUTH[::-1], metric=True)], 30)
    assert error(found) < 0.1
    assert found.metric_share < 1e-6


def test_a_miss_is_the_error_of_a_fit_without_that_anchor():
    noisy = [Chart(TRUTH + np.random.default_rng(1).normal(0, 0.3, TRUTH.shape)), Chart(TRUTH**2)]
    without = np.linalg.norm(registered(noisy, 9).xy[9] - TRUTH[9])
    assert registered(noisy, 10).misses[9] == pytest.approx(without, rel=0.2)


def test_the_variance_grows_away_from_the_anchors():
    truth = TRUTH[np.argsort(TRUTH[:, 0])]
    found = registered([Chart(truth + np.sin(truth))], 60, truth)
    assert found.variance[-50:].mean() > 5 * found.variance[:50].mean()
