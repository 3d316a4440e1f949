"""The recurrence of preconditioned conjugate gradients, and nothing else."""

import math
from typing import Protocol

from .._arrays import Array
from .lanczos import Lanczos
from .method import Breakdown


class Vectors(Protocol):
    """Whoever holds x, r, z, p and q: a backend, or a deflation of one."""

    def precondition(self) -> complex: ...
    def turn(self, beta: complex) -> None: ...
    def multiply(self, product: Array = None) -> complex: ...
    def advance(self, alpha: complex) -> None: ...


class Recurrence:
    """One step is `turn`, then `advance`. They are apart so that M need not be applied to the last residual."""

    def __init__(self, vectors: Vectors, alphas: list[complex], rhos: list[complex]) -> None:
        self.vectors, self.alphas, self.rhos = vectors, alphas, rhos

    def turn(self) -> None:
        rho = self.vectors.precondition()  # z = M r,  ρ = rᴴz
        beta = rho / self.rhos[-1] if self.rhos else 0.0  # β = ρ / ρ_old
        self.vectors.turn(beta)  # p = z + β p
        self.rhos.append(rho)

    def advance(self, product: Array = None) -> None:
        rho = self.rhos[-1]
        curvature = self.vectors.multiply(product)  # q = A p,  pᴴq
        alpha = rho / curvature if curvature else 0.0  # α = ρ / pᴴq
        if not 0 < abs(alpha) < math.inf:
            raise _breakdown(rho, curvature)
        self.vectors.advance(alpha)  # x += α p,  r −= α q
        self.alphas.append(alpha)

    def frozen(self) -> Lanczos:
        return Lanczos(tuple(self.alphas), tuple(self.rhos))


def _breakdown(rho: complex, curvature: complex) -> Breakdown:
    if not abs(rho) < math.inf:
        return Breakdown("a product with M is not finite")
    if not abs(curvature) < math.inf:
        return Breakdown("a product with A is not finite")
    if rho == 0:
        return Breakdown("M is singular or not positive definite", finite=True)
    return Breakdown(
        "a direction has no curvature, so A is indefinite, or singular and in need of nullspace=", finite=True
    )
