"""The commands and the code that the README and the docs show."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from beamtrack.cli import app
from tests.collector.test_captures import exchange, pcap
from tests.isolation import run_isolated
from tests.ssh_servers import require_program

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|sh manual|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHORT_TRAININGS = """
beamtrack() { command beamtrack "$@" $([ $1 != train ] || echo --effort 0.01); }
"""
DRIVES = f"""{SHORT_TRAININGS}
beamtrack lab -o run.beam --seconds 300 --seed 1
beamtrack lab -o later.beam --seconds 30 --seed 2
"""
# What each page takes its reader to have already.
GIVEN = {
    "collecting.md": """
        beamtrack lab --both-ends --site site.toml &
        until [ -f site.toml ]; do sleep 1; done
    """,
    "datasets.md": """
        beamtrack lab -o lab.beam --bag robot.mcap --seconds 600 --seed 1
        beamtrack align lab.beam robot.mcap
        beamtrack export lab.beam -o . --format csv
        row=' [%d src: 02:00:00:00:00:01 sec: 1 cdown: 0 dir: 1 snr: 1.00 dB (0x0010)]\\n'
        for n in 1 2; do printf "$row" $n > dump-$n.txt; done
    """,
    "label-free.md": DRIVES
    + """
        beamtrack export run.beam -o tables --format csv
        awk 'NR % 300 == 1' tables/poses.csv > points.csv
    """,
    "models.md": DRIVES,
    "ddnd.md": DRIVES + "cp run.beam tuesday.beam\n",
    "robots.md": SHORT_TRAININGS,
    "tracker.md": DRIVES,
}


def script(page):
    return "".join(
        code if language == "sh" else f"python - <<'END'\n{code}END\n"
        for language, code in BLOCK.findall(page.read_text())
        if language != "sh manual"
    )


@pytest.mark.parametrize("page", [page for page in PAGES if script(page)], ids=lambda p: p.name)
def test_a_page_runs_from_top_to_bottom(page, tmp_path):
    require_program("curl")
    (tmp_path / "capture.pcap").write_bytes(pcap(exchange(0)))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    commands = GIVEN.get(page.name, "") + script(page)
    run_isolated(["bash", "-exc", commands], cwd=tmp_path, env={"PATH": path, "HOME": tmp_path})


def manual_commands():
    for page in PAGES:
        for language, code in BLOCK.findall(page.read_text()):
            if language == "sh manual":
                lines = code.replace("\\\n", " ")
                yield from re.findall(r"^\s*beamtrack ([^#&;|>\n]*)", lines, re.MULTILINE)


@pytest.mark.parametrize("line", dict.fromkeys(manual_commands()))
def test_a_command_that_cannot_run_here_has_valid_options(line):
    command, words = get_command(app), shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert command.make_context("beamtrack", words).params


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
