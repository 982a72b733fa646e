import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import psutil


def test_the_demo_serves_true_positions_and_ctrl_c_leaves_nothing(tmp_path):
    command = [sys.executable, "-m", "beamtrack", "demo", "--port", "0", "--effort", "0.04"]
    with subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as demo:
        try:
            said = ""
            while said.count("mean so far") < 4:
                line = demo.stdout.readline()
                assert line, said
                said += line
            answer = httpx.get(re.search(r"curl (\S+)", said)[1], trust_env=False).json()
            children = psutil.Process(demo.pid).children(recursive=True)
        finally:
            os.killpg(demo.pid, signal.SIGINT)
        said += demo.stdout.read()
    assert demo.returncode == 0, said
    assert answer["origin"] == "simulated"
    assert min(map(float, re.findall(r"error (\S+) m  mean", said))) < 0.5
    assert "Mean live error" in said
    assert len(children) == 2
    assert not any(child.is_running() for child in children)
    assert not list(tmp_path.glob("beamtrack*"))


def test_a_taken_port_is_refused_before_the_training(beamtrack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = beamtrack("demo", "--port", taken.getsockname()[1], fails=True)
    assert "--port" in refused.stderr
    assert not refused.stdout
