"""The shape of the package, as the manual describes it."""

import ast
import re
from pathlib import Path

import numpy as np
import pylops
import pytest
import scipy.sparse.linalg as sla

import scipy_probsolve as ps
from scipy_probsolve.pylops import CG

PACKAGE, DOCS = Path(ps.__file__).parent, Path(__file__).parent.parent / "docs"


def test_imports_point_down_the_manuals_list():
    rows = re.findall(r"^\| (`.*?) \|", (DOCS / "contributing.md").read_text("utf-8").split("## ")[2], re.MULTILINE)
    level = {name: i for i, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                for name in [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]:
                    assert level[name] >= level[parts[0]], f"{path} imports {name}"


def seen_by(solver, keyword):
    seen = []

    def watch(intermediate_result):
        seen.append(intermediate_result)
        return np.ones(2)

    solver(np.diag([1.0, 2.0]), np.ones(2), **{keyword: watch})
    return seen[0]


def stepped():
    solver = CG(pylops.Identity(2))
    solver.solve(np.ones(2))
    return solver


EYE = np.eye(2)
INSTANCES = {
    "Posterior": lambda: ps.cg(EYE, np.ones(2))[2],
    "Normal": lambda: ps.Normal(np.ones(2), 1.0),
    "Normal over columns": lambda: ps.cg(EYE, EYE)[2].x,
    "MatrixNormal": lambda: ps.MatrixNormal(EYE, ps.Kronecker(EYE, EYE)),
    "Kronecker": lambda: ps.Kronecker(EYE, EYE),
    "SymmetricKronecker": lambda: ps.SymmetricKronecker(EYE),
    "SkewKronecker": lambda: ps.SkewKronecker(EYE),
    "SymmetricProjection": lambda: ps.SymmetricProjection(2),
    "LowRankUpdate": lambda: ps.LowRankUpdate(EYE, EYE),
    "InverseOperator": lambda: ps.InverseOperator(EYE),
    "IntermediateResult": lambda: seen_by(ps.cg, "callback"),
    "PolicyState": lambda: seen_by(ps.problinsolve, "policy"),
    "Calibration": lambda: ps.check_calibration(np.diag(np.arange(1.0, 99)), trials=2, rng=0),
    "CG": stepped,
}


def documented(cls):
    """Return the members that the reference lists for a class, and the attributes that its docstring does."""
    pattern = rf"autoclass:: [\w.]*\b{cls.__name__}\b.*\n((?: +.*\n)*)"
    entry = re.search(pattern, (DOCS / "reference.rst").read_text("utf-8"))
    if entry is None:
        return set()
    names = set(re.findall(r"\w+", entry[1]))
    if ":members:\n" in entry[1]:
        names |= {name for name, member in vars(cls).items() if member.__doc__}
    section = re.search(r"Attributes\n +-+\n(.*?)\n\n", cls.__doc__, re.DOTALL)
    return names | set(
        re.findall(r"\w+", " ".join(re.findall(r"^ {0,4}(\w[\w, ]*)", section[1] if section else "", re.M)))
    )


@pytest.mark.parametrize("name", INSTANCES)
def test_public_classes_show_only_what_is_documented(name):
    instance = INSTANCES[name]()
    theirs = {*dir(sla.LinearOperator), "shape", "dtype"} if isinstance(instance, ps.Operator) else set()
    if name == "CG":
        original = pylops.optimization.cls_basic.CG(pylops.Identity(2))
        original.solve(np.ones(2))
        theirs = set(dir(original))
    shown = {member for member in dir(instance) if not member.startswith("_")}
    assert shown - theirs - set().union(*map(documented, type(instance).__mro__)) == set()
