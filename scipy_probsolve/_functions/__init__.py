"""Functions of a definite matrix: exact from a factor where that is cheaper, and else from random probes."""

from .._operators import definite
from .readings import Readings

definite.analyse = Readings
