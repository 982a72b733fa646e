import os
import subprocess
import sys

import pytest

from tests.fuzzing import READERS, ROOT


@pytest.mark.parametrize("name", READERS)
def test_damaged_input_is_read_or_refused_within_caps_on_memory_and_time(name, tmp_path):
    # Each thread's stack would count towards the cap, and so would what Arrow only reserves.
    env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    env["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    command = [sys.executable, "-m", "tests.fuzzing", name, tmp_path]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
