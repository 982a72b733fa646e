import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import multivariate_normal

from beamtrack_inference.models.label_free.prior import Motion, Prior

scales = st.floats(0.05, 20)
motions = st.builds(Motion, scales, scales, scales, st.floats(0.01, 1))
intervals = st.lists(st.just(0.0) | st.floats(1e-3, 50), min_size=1, max_size=12)


def dense_covariance(motion, time):
    dynamics = np.array([[0, 1], [-motion.spring, -motion.friction]])
    lags = np.abs(time[:, None] - time)[..., None, None]
    return (expm(dynamics * lags) @ motion.stationary)[..., 0, 0] + motion.jitter * np.eye(
        len(time)
    )


@given(motions | st.builds(Motion.wandering, scales, st.just(0.1)), intervals)
def test_the_banded_prior_is_the_gaussian_of_newtonian_motion_at_any_times(motion, gaps):
    time = np.cumsum([0, *gaps])
    values = np.random.default_rng(0).standard_normal((len(time), 1))
    covariance, prior = dense_covariance(motion, time), Prior(motion, time)
    pulled = prior.precision_times(values)
    np.testing.assert_allclose(covariance @ pulled, values, atol=0.01)
    density = multivariate_normal(cov=covariance).logpdf(values[:, 0])
    assert prior.log_normaliser - np.vdot(values, pulled) / 2 == pytest.approx(density, 0.01, 0.01)


def test_steady_motion_is_likely_only_at_its_real_times():
    time = np.cumsum(np.random.default_rng(0).exponential(1, 200))
    steady, motion = np.sin(time / 30)[:, None], Motion.wandering(30, 1e-6)
    real, even = (Prior(motion, t) for t in (time, np.linspace(time[0], time[-1], 200)))
    cost = [np.vdot(steady, prior.precision_times(steady)) for prior in (real, even)]
    assert cost[0] < cost[1] / 100
    np.testing.assert_allclose(
        real.smooth(steady)[1][9:-9, 0], np.cos(time / 30)[9:-9] / 30, atol=1e-3
    )


def test_a_bounce_is_a_large_innovation_that_more_noise_excuses():
    time = np.arange(41.0)
    bounce, motion = np.abs(time - 20)[:, None] / 20, Motion.wandering(20, 1e-6)
    prior = Prior(motion, time)
    assert prior.squared_innovations(bounce).argmax() in (19, 20)
    excused = Prior(motion, time, noise_factors=np.where(np.abs(time[1:] - 20.5) < 1, 100.0, 1.0))
    cost = [np.vdot(bounce, each.precision_times(bounce)) for each in (prior, excused)]
    assert cost[1] < cost[0] / 3
