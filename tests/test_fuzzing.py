import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import pytest

from tests.fuzzing import READERS, ROOT


@pytest.mark.parametrize("name", READERS)
def test_damaged_input_is_read_or_refused_within_caps_on_memory_and_time(name):
    # Each thread's stack would count towards the cap, and so would what Arrow only reserves.
    env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    env["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    # In memory, since each round's new recording would wait a tenth of a second for the disk.
    with TemporaryDirectory(dir="/dev/shm") as folder:
        command = [sys.executable, "-m", "tests.fuzzing", name, folder]
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
