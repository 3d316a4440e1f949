"""The belief over the solution."""

from dataclasses import dataclass

import numpy as np

from .._arrays import namespace, stack
from .._backends.space import Space
from .._beliefs.normal import Normal
from .._iteration.record import ConjugateRecord
from .._operators import Diagonal, LowRankUpdate
from .error_size import error_size


class ErrorModel:
    def __init__(self, record: ConjugateRecord, space: Space) -> None:
        self.record, self.space = record, space
        size = error_size(record)
        self.energy = size.energy * record.unit
        self.l2 = size.along * space.norm(record.direction) / record.gain * record.unit
        self.dof = size.dof

    def belief(self, mean):
        record, space = self.record, self.space
        xp = namespace(mean)
        rows = stack([record.direction * (1 / (space.norm(record.direction) or 1))], mean)
        cov = LowRankUpdate(Diagonal(xp.ones_like(xp.abs(mean)) * (0.3 / max(space.size, 1))), rows.T, weights=[0.7])
        return Normal.unchecked(mean, cov, self.l2, self.dof)
