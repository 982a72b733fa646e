import math

import pytest
import torch

from beamtrack_inference.models.ddnd.ode import (
    DORMAND_PRINCE_5,
    HEUN_3,
    RUNGE_KUTTA_4,
    Adaptive,
    ClockedDynamics,
    Field,
    FixedSteps,
)

EXACT = Adaptive(1e-12, 1e-12)


@pytest.fixture
def problem():
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    return Field(normal(4, 8) / 2, normal(8), normal(8, 4) / 3), normal(3, 4)


@pytest.mark.parametrize(
    ("tableau", "order"), [(HEUN_3, 3), (RUNGE_KUTTA_4, 4), (DORMAND_PRINCE_5, 5)]
)
def test_each_method_has_its_order(problem, tableau, order):
    field, start = problem
    coarse, fine = (
        (FixedSteps(tableau).tick(field, step)(start) - EXACT.tick(field, step)(start)).norm()
        for step in (1 / 8, 1 / 16)
    )
    assert math.log2(coarse / fine) == pytest.approx(order + 1, abs=0.4)


def test_each_sample_flows_for_its_own_time_in_either_direction(problem):
    field, start = problem
    durations = torch.tensor([[0.25], [0.0], [-0.125]], dtype=torch.float64)
    ends = FixedSteps(DORMAND_PRINCE_5).flow(field)(start, durations)
    torch.testing.assert_close(ends, EXACT.flow(field)(start, durations), atol=1e-5, rtol=0)
    assert torch.equal(ends[1], start[1])


def test_a_path_is_right_between_its_steps_and_at_repeated_times(problem):
    field, start = problem
    times = torch.tensor([[0, 0.33, 1], [0.9, 0.07, 0.07], [0.5, 0.51, 0.2]], dtype=torch.float64)
    path = FixedSteps(DORMAND_PRINCE_5).path(field, start, times, 1 / 8, 8)
    torch.testing.assert_close(path, EXACT.path(field, start, times, 1 / 8, 8), atol=1e-4, rtol=0)


def test_the_clock_of_a_clocked_field_keeps_time():
    tick = FixedSteps(DORMAND_PRINCE_5).tick(ClockedDynamics(3, 5).field(), 0.25)
    assert tick(torch.ones(2, 4))[:, -1].tolist() == pytest.approx([1.25, 1.25])
