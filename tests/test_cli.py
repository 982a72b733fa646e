from importlib.metadata import version

import pytest


def test_the_version_is_the_packages(beamtrack):
    assert beamtrack("--version").stdout == f"beamtrack {version('beamtrack')}\n"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("train run.beam -o a.model --model knn --model svr", "--model"),
        ("train run.beam -o a.model --output=b.model", "--output or -o"),
        ("predict a b -o c --odometry --no-odometry", "--odometry or --no-odometry"),
        ("import table a.csv -o a.beam --poses b.csv --poses c.csv", "--poses"),
    ],
)
def test_a_repeated_option_is_refused(beamtrack, line, named, tmp_path):
    refused = beamtrack(*line.split(), cwd=tmp_path, fails=True)
    assert f"{named} is given 2 times" in refused.stderr
