"""The examples in the docstrings and in the manual."""

import doctest
import re
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.sparse.linalg

import scipy_probsolve as ps
import scipy_probsolve.pylops

ROOT = Path(__file__).parent.parent
PUBLIC = {
    name: getattr(module, name) for module in (ps, ps.plot, ps.pylops) for name in module.__all__ if name != "plot"
}
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def somewhere_to_draw_and_write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_that_runs(name):
    names = {"np": np, "ps": ps, "scipy": scipy}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    results = [runner.run(test) for test in doctest.DocTestFinder().find(PUBLIC[name], name, False, names)]
    assert results[0].attempted > 0
    assert sum(result.failed for result in results) == 0
    assert name in ps.plot.__all__ or re.search(rf"[ .]{name}\b", (ROOT / "docs/reference.rst").read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_each_page_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    exec(compile("".join(map(textwrap.dedent, blocks)), page.name, "exec"), {})
