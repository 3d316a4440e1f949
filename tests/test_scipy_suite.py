"""The cg cases of SciPy's own test file, run on ours."""

import subprocess
import sys
from pathlib import Path

import scipy

# The tests look their solvers up by identity, so the function stays and its body is replaced.
SWAP = """
import scipy_probsolve
cg.__globals__["ours"] = scipy_probsolve.scipy_style(scipy_probsolve.cg)
cg.__code__ = (lambda *arguments, **keywords: ours(*arguments, **keywords)).__code__
_SOLVERS = ["""


def test_scipys_cases_pass(tmp_path):
    (source,) = Path(scipy.__file__).parent.glob("sparse/linalg/**/test_iterative.py")
    text = source.read_text()
    assert text.count("\n_SOLVERS = [") == 1
    (tmp_path / "test_iterative.py").write_text(text.replace("\n_SOLVERS = [", SWAP))
    chosen = "(cg and not bicg and not cgs) or test_precond_inverse"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "scipy.conftest", "-k", chosen]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
    assert int(done.stdout.rsplit(" passed", 1)[0].split()[-1]) > 30
