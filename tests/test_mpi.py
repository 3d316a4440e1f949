"""Starts real ranks on the tests in ranks/."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="PyPI has no MPI for Windows")


@pytest.mark.parametrize("ranks", [2, 3])
def test_on_ranks(ranks):
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    tests = Path(__file__).parent / "ranks" / "distributed_cg.py"
    pytest_on_each = [sys.executable, "-m", "mpi4py", "-m", "pytest", "-xq", "-p", "no:cacheprovider", "--tb=short"]
    command = [mpiexec, "-n", str(ranks), *pytest_on_each, "--timeout=120", str(tests)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
    assert done.stdout.count(" passed") == ranks
