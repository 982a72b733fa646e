"""A single pair of Talons, whose access point is turned: no other router can outvote it."""

import numpy as np
import pytest

from beamtrack_inference.models.tracker.storage import load
from tests.inference.models.tracker.drives import drive, follow, misses, trained

ROOM = {"furnished": True, "room_seed": 1, "both_ends": True, "route": "roam", "rate": 1.5}


@pytest.fixture(scope="module")
def tracker():
    return load(trained(*drive(900, seed=1, **ROOM), effort=0.3))


def test_a_turned_router_is_named_and_allowed_for(tracker):
    errors = []
    for seed in range(2, 6):
        segment = drive(150, seed=seed, faults=["turned:ap1=25@30"], **ROOM)[1]
        named = [a for a in follow(tracker, segment) if a.verdict.faults == (("ap1", "misfit"),)]
        errors += [np.median(misses(named, segment))] if named else []
    assert len(errors) >= 2
    assert np.median(errors) < 1  # the turn alone puts the robot about 2 m off


def test_another_day_does_not_pass_for_a_moved_router(tracker):
    segment = drive(150, seed=4, day=1, **ROOM)[1]
    answers = follow(tracker, segment)
    assert not any(answer.verdict.faults for answer in answers)
    assert np.median(misses(answers, segment)) < 0.3
