import configparser
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from beamtrack.cli import app

DEPLOY = Path(__file__).parents[1] / "deploy"
UNITS = sorted((DEPLOY / "systemd").iterdir())


def parsed(command):
    """The options of a `beamtrack` command line, read by the real parser."""
    name, *args = (word for word in shlex.split(command) if not word.startswith("$"))
    return get_command(app).commands[name].make_context(name, args).params


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_units_verify_and_are_hardened(unit, tmp_path):
    installed = tmp_path / unit.name.replace("@", "@8000")
    installed.write_text(
        unit.read_text().replace("/opt/beamtrack/bin", str(Path(sys.executable).parent))
    )
    verified = subprocess.run(
        ["systemd-analyze", "verify", installed], capture_output=True, text=True
    )
    assert (verified.returncode, verified.stderr) == (0, "")
    rating = ["systemd-analyze", "security", "--offline=true", "--threshold=20", installed]
    rated = subprocess.run(rating, capture_output=True, text=True)
    assert rated.returncode == 0, rated.stdout


def test_the_units_stay_on_loopback_and_pin_the_origin():
    options = {}
    for unit in UNITS:
        sections = configparser.ConfigParser(strict=False, interpolation=None)
        sections.read(unit)
        command = sections["Service"]["ExecStart"].replace("%i", "8000").partition(" ")[2]
        options[command.split()[0]] = parsed(command)
    assert (options["serve"]["origin"], options["serve"]["host"]) == ("live", "127.0.0.1")
    assert list(options["serve"]["stream"]) == [options["collect"]["stream"]]


def test_compose_runs_replicas_on_one_encrypted_stream():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    collect, serve = (parsed(services[name]["command"]) for name in ("collector", "service"))
    assert collect["keys"]
    assert serve["keys"]
    assert serve["origin"] == "live"
    assert list(serve["stream"]) == [collect["stream"].replace("0.0.0.0", "collector")]
    assert services["service"]["deploy"]["replicas"] > 1
    assert [name for name in services if "ports" in services[name]] == ["gateway"]


def test_compiled_code_has_a_writable_place_that_outlives_a_start():
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["service"]
    (folder,) = re.findall(r"NUMBA_CACHE_DIR=(\S+)", (DEPLOY / "Dockerfile").read_text())
    assert f"compiled:{folder}" in service["volumes"]
    unit = (DEPLOY / "systemd/beamtrack-serve@.service").read_text()
    (folder,) = re.findall(r"NUMBA_CACHE_DIR=%C/(\S+)", unit)
    assert f"CacheDirectory={folder}\n" in unit


def test_the_image_is_built_from_files_that_exist_and_are_let_in():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    copies = [
        line.split()[1:-1] for line in lines if line.startswith("COPY") and "--from" not in line
    ]
    allowed = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    for name in (name for copy in copies for name in copy):
        assert (DEPLOY.parent / name).exists()
        assert f"!{name}" in allowed
