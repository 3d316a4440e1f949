"""The vectors of a solve with a dense NumPy matrix."""

from .._arrays import Array
from .blas import BlasBackend
from .dense_matrix import DenseMatrix


class DenseBackend(BlasBackend):
    def expect(self, steps: float) -> bool:
        A, memo = self.system.A, self.system.memo
        assert isinstance(A, DenseMatrix)
        if memo.converted is None and self.system.cost.conversion_repays(steps + memo.steps):
            memo.converted = A.fastest_product()
        return memo.converted is None

    def multiply(self, product: Array = None) -> complex:
        if product is None:
            product = (self.system.memo.converted or self.system.A._apply_vector)(self.p)
        self.q = product
        return self.dot(self.p, product)
