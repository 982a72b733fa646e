"""Commands in a network of their own: loopback only, with every port free."""

import os
import subprocess

import pytest

PREFIX = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
PREFIX += ["sh", "-c", 'busybox ip link set lo up && "$@"', "-"]


def run_isolated(command, **options):
    """Whatever the command leaves running ends with it."""
    if subprocess.run([*PREFIX, "true"]).returncode and not os.environ.get("CI"):
        pytest.skip("needs busybox and the right to make a network namespace")
    done = subprocess.run(
        [*PREFIX, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == 0, done.stdout
    return done.stdout
