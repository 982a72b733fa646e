import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_collector.records import Poses, Sweeps
from beamtrack_inference.core.dataset import segments, split
from beamtrack_inference.core.observations import Inputs


def sweeps_at(time, **more):
    return Sweeps.build(time, [0], np.ones(len(time)), station="s", **{"router": "ap"} | more)


@given(st.lists(st.integers(3, 900), min_size=1, max_size=30).filter(lambda n: sum(n) > 130))
def test_each_sweep_is_on_one_side_and_no_segment_spans_a_break(counts):
    time = np.concatenate([1000.0 * run + np.arange(n) / 2 for run, n in enumerate(counts)])
    sweeps, none = sweeps_at(time), Poses.from_rows([])
    inputs = Inputs.heard_in([sweeps])
    dataset = split(inputs, segments(inputs.observe(sweeps), none, none))
    parts = sorted(dataset.train + dataset.validation, key=lambda part: part.start)
    assert np.concatenate([part.sweeps.time for part in parts]).tolist() == time.tolist()
    assert all(
        np.diff(part.sweeps.time).max(initial=0) == 0.5 for part in parts if part.end > part.start
    )
    assert 0.04 < sum(len(part.sweeps) for part in dataset.validation) / len(time) < 0.3


def test_directions_are_kept_apart_but_a_table_without_them_still_matches():
    both = Inputs.heard_in([sweeps_at([1, 2], direction=[0, 1])])
    one = Inputs.heard_in([sweeps_at([1], direction=1)])
    later = sweeps_at([1, 2, 3], direction=[0, 1, -1])
    assert both.channels_of(later).tolist() == [0, 1, -1]
    assert one.channels_of(later).tolist() == [-1, 0, 0]


def test_badly_dated_sweeps_are_never_observed():
    sweeps = sweeps_at([1, 2, 3], time_error=[0.2, 0.21, 0])
    assert Inputs.heard_in([sweeps]).observe(sweeps).time.tolist() == [1, 3]


def test_the_two_ends_of_a_link_are_channels_of_one_router():
    both = sweeps_at([1, 2], direction=[0, 1], sender=["router", "station"])
    inputs = Inputs.heard_in([both])
    assert [channel[1:] for channel in inputs.channels] == [(0, "router"), (1, "station")]
    assert (inputs.routers, inputs.router_of) == ([both.router[0]], [0, 0])
    undirected = sweeps_at([1, 2], sender=["station", "router"])
    assert inputs.channels_of(undirected).tolist() == [1, 0]
    assert Inputs.heard_in([both[1:]]).channels_of(undirected).tolist() == [0, -1]
