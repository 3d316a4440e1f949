"""The cg cases of SciPy's own test file, run on ours."""

import subprocess
import sys
from pathlib import Path

import scipy


def test_scipys_cases_pass(tmp_path):
    (source,) = Path(scipy.__file__).parent.glob("sparse/linalg/**/test_iterative.py")
    swap = "import scipy_probsolve\ncg = scipy_probsolve.scipy_style(scipy_probsolve.cg)\n_SOLVERS = ["
    text = source.read_text()
    assert text.count("\n_SOLVERS = [") == 1
    (tmp_path / "test_iterative.py").write_text(text.replace("\n_SOLVERS = [", "\n" + swap))
    chosen = "(cg and not bicg and not cgs) or test_precond_inverse"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "scipy.conftest", "-k", chosen]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
    assert int(done.stdout.rsplit(" passed", 1)[0].split()[-1]) > 30
