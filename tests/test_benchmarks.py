"""The commands that write the pages of figures."""

from importlib import import_module

import pytest

from beamtrack_collector.lab.offline import write_recording
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.scoring.evaluation import Evaluation
from benchmarks import __main__ as bench
from benchmarks import faults, pages, results
from benchmarks.sets import DataSet, Entrant


def test_results_pools_the_test_drives_and_trains_only_once(
    beamtrack, training_drive, later_drive, knn_file, tmp_path, monkeypatch
):
    other = tmp_path / "other.beam"
    write_recording(other, 40, seed=3, route="roam")
    for name, drive in {"train": training_drive, "one": later_drive, "two": other}.items():
        beamtrack("export", drive, "-o", tmp_path / name, "--format", "csv")
    lab = DataSet("simulated", "train", ["one", "two"], "A lab.")
    monkeypatch.setattr(results, "SETS", {"lab": lab})
    monkeypatch.setattr(results, "MODELS", {"knn": Entrant(Options("knn"))})
    (tmp_path / "docs").mkdir()
    readme = tmp_path / "README.md"
    readme.write_text(f"Before\n{pages.marked('make results', 'stale')}\nAfter\n")

    results.main(tmp_path, jobs=1, root=tmp_path)
    both = Evaluation.run([knn_file], [later_drive, other])
    pooled, *drives = (
        results.number(each.scores[str(knn_file), "live"]["mean"]) for each in (both, *both.drives)
    )
    assert pooled not in drives
    headline = f"| Model | `lab` (simulated) |\n|---|---|\n| knn | {pooled} |"
    assert readme.read_text() == f"Before\n{pages.marked('make results', headline)}\nAfter\n"
    page = (tmp_path / "docs" / "results.md").read_text()
    assert f"| knn | live | {pooled} |" in page
    assert f"| {', '.join(drives)} |" in page

    monkeypatch.setattr(results, "train", lambda *_: pytest.fail("trained again"))
    (tmp_path / "studies").mkdir()
    (tmp_path / "studies" / "day.md").write_text("A table.\n")
    results.main(tmp_path, jobs=1, studies=tmp_path / "studies", root=tmp_path)
    assert (tmp_path / "docs" / "results.md").read_text() == page + "\n### day\n\nA table.\n"


def test_the_table_of_faults_gives_the_means_over_rooms_and_no_cell_for_what_cannot_be():
    rooms = [{"None": [(0.01, 0.9), (0.0, 1.0)]}, {"None": [(0.02, 1.0), (0.1, 0.5)]}]
    assert faults.cell(rooms, "None") == "1.5 (95) / 5.0 (75)"
    assert faults.cell(rooms, "Two routers swapped") == ""


def test_a_benchmark_rewrites_its_own_section_with_its_method(tmp_path, monkeypatch):
    path = tmp_path / "speed.md"
    path.touch()
    monkeypatch.setattr(bench, "run", lambda name: f"| old {name} |")
    bench.main(["service", "tracker"], path)
    monkeypatch.setattr(bench, "run", lambda name: f"| new {name} |")
    bench.main(["service"], path)
    page = path.read_text()
    order = ["# Speed", "An update takes", "| old tracker |", "wrk asks", "| new service |"]
    assert sorted(order, key=page.index) == order
    assert "old service" not in page
    with pytest.raises(SystemExit, match="no benchmark 'nope'"):
        bench.main(["nope"], path)


@pytest.mark.parametrize("name", [*bench.SECTIONS, "adapting", "faults"])
def test_a_benchmark_imports_only_what_exists(name):
    assert callable(import_module(f"benchmarks.{name}").main)
