import numpy as np
import pytest
import scipy.sparse.linalg
from hypothesis import HealthCheck, settings

import scipy_probsolve as ps

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def names_for_docstrings(doctest_namespace):
    doctest_namespace.update(np=np, ps=ps, scipy=scipy)
