import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, settings
from systems import Counted, dense

from scipy_probsolve import _backends

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def repeatable_pyamg():
    np.random.seed(0)  # noqa: NPY002 - its setup draws from the global generator


@pytest.fixture(autouse=True)
def product_seconds(monkeypatch):
    """Set what the clock says of an operator's product, by the first entry of this list."""
    seconds, now = [1.0], [0.0]

    def clock():
        now[0] += seconds[0]
        return now[0]

    monkeypatch.setattr(_backends.system, "perf_counter", clock)
    return seconds


@pytest.fixture(params=["blas", "compiled"])
def backend(request, monkeypatch):
    monkeypatch.setattr(_backends, "_numba_repays", lambda *_: request.param == "compiled")


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(_backends, "_numba_repays", lambda *_: True)


@pytest.fixture(params=["sparse", "sparse compiled", "dense", "operator", "operator compiled"])
def form(request, monkeypatch):
    """Put a matrix in one of the forms that take different ways through the backends."""
    monkeypatch.setattr(_backends, "_numba_repays", lambda *_: "compiled" in request.param)
    return {"sparse": sp.csr_array, "dense": dense, "operator": Counted}[request.param.split()[0]]


@pytest.fixture
def fresh_python(monkeypatch):
    """Run code in a new interpreter, and return what it prints."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))

    def run(code):
        header = "import sys, numpy as np, scipy_probsolve as ps\nfrom systems import *\n"
        done = subprocess.run([sys.executable, "-c", header + textwrap.dedent(code)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
