"""What a product with A costs, and every choice that follows from that. Work is counted in stored entries."""

import math
from typing import Literal, NamedTuple, Self

from .._operators import Operator, Stored
from .space import BLAS_CHUNK, Space

NUMBA_SECONDS = 0.5  # to load it and its cached kernels
ENTRIES_THAT_REPAY_NUMBA = 1.5e9  # BLAS and SciPy get through them in about that time
ENTRIES_PER_CALL = 15_000  # Python's overhead in one iteration
STEPS_WITH_A_GOOD_M = 20  # what a multigrid cycle or an incomplete factor usually needs
STEPS_PER_M = 5  # that an M which is not diagonal is taken to cost
STEPS_THAT_REPAY_A_PROGRAM = 3  # with short vectors, what laying out the compiled tasks costs

STEPS_THAT_REPAY_CONVERSION = 20  # of a sparse matrix, which takes about five products and saves a quarter of each
ENTRIES_THAT_REPAY_CONVERSION = 2_000_000  # Python's own share of a conversion, whose code is seldom in cache
STEPS_THAT_REPAY_RENUMBERING = 150  # which takes about sixty, and saves a third to a half of each
FEWEST_RENUMBERED = 30_000  # rows; a shorter vector sits in cache in any order
STEPS_THAT_REPAY_A_SYMMETRY_CHECK = 50  # on a GPU, where it reads entries out of order
STEPS_THAT_REPAY_A_PROBE = 8  # of a dense matrix for symmetry, which takes two products and saves half of each
SMALLEST_CHECKED_DENSE = 256  # rows; a smaller matrix sits in cache, where a triangle gains nothing
SMALLEST_CHECKED_ON_A_GPU = 2**21  # entries; a smaller product waits on the host, not on memory
MOST_BAND_PADDING = 1.5  # stored zeros beyond this cost more than the indices that bands save
SPARE_ENTRIES_PER_ROW = 10  # a second copy of the matrix may take as much memory as 16 vectors

REORTHOGONALISE_FROM = 300  # unknowns; a smaller dense product costs less than the calls that it would save
ENTRIES_PER_DEFLATED = 64  # in a row; they pay for the two passes over one more deflated vector
FEWEST_WORTH_DEFLATING = 8  # fewer vectors save no steps to speak of
# What deflating adds to a step, over the share of the steps that it saves. An operator's product must take longer.
DEFLATION_SECONDS, DEFLATION_SECONDS_PER_ROW, LEAST_DEFLATED_SECONDS = 2e-4, 4e-8, 3e-5
DENSE_SECONDS = 2e-11  # for each entry: no dense product is quicker
BLOCK_ENTRIES, FEWEST_TO_SHARE = 2**24, 64  # of an operator's shared directions; fewer than those fill up at once
SHARED_SECONDS_PER_ROW = 1.5e-8  # a few times what a sparse product takes
ALWAYS_IN_BLOCKS = 700  # unknowns; with fewer, the clock cannot tell a dense product from a sparse one
# A dear operator deflates fewer vectors as N grows, so that they hold about this many entries.
MOST_DEFLATED, FEWEST_DEFLATED, DEFLATED_ENTRIES = 128, 32, 2**25


class Cost(NamedTuple):
    storage: Literal["dense", "sparse", "opaque"]
    entries: int  # 0 for an opaque operator
    rows: int  # held by this process
    size: int  # the unknowns in all
    seconds: float = math.inf  # of an operator's product, if it has been timed

    @classmethod
    def of(cls, A: Operator, space: Space) -> Self:
        if isinstance(A, Stored):
            return cls("dense" if A.is_dense else "sparse", A.stored_entries, A.shape[0], space.size)
        return cls("opaque", 0, A.shape[0], space.size)

    # Which code runs the products.

    @property
    def compilable_work(self) -> int:
        """The work in a step that compiled kernels would speed up."""
        if self.storage == "sparse":
            return self.entries + 6 * self.rows + ENTRIES_PER_CALL
        return 0 if self.storage == "dense" else 2 * self.rows

    def fusing_repays(self, step_limit: float) -> bool:
        """Short vectors are in cache already, so beside a product that is not ours fusing gains nothing."""
        return self.rows > BLAS_CHUNK or (self.storage == "sparse" and step_limit > STEPS_THAT_REPAY_A_PROGRAM)

    def numba_repays(self, work_so_far: float, step_limit: float, columns: int, has_good_M: bool) -> bool:
        # An ordinary discretisation in two dimensions needs a small multiple of √N steps.
        steps = min(step_limit, STEPS_WITH_A_GOOD_M if has_good_M else 2 * math.sqrt(self.size))
        return work_so_far + self.compilable_work * steps * columns > ENTRIES_THAT_REPAY_NUMBA

    def conversion_repays(self, steps: float, on_gpu: bool = False) -> bool:
        """Tell whether so many further products repay a faster form of A."""
        if on_gpu:
            return steps > STEPS_THAT_REPAY_A_SYMMETRY_CHECK and self.entries > SMALLEST_CHECKED_ON_A_GPU
        if self.storage == "dense":
            return steps > STEPS_THAT_REPAY_A_PROBE and self.rows >= SMALLEST_CHECKED_DENSE
        return steps >= STEPS_THAT_REPAY_CONVERSION + ENTRIES_THAT_REPAY_CONVERSION / (self.entries + 2 * self.rows + 1)

    @property
    def may_be_renumbered(self) -> bool:
        return self.storage == "sparse" and self.rows >= FEWEST_RENUMBERED

    def renumbering_repays(self, steps: float, earlier_steps: int) -> bool:
        """Each solve must also repay moving its own vectors, which takes about as long as a conversion."""
        return steps >= STEPS_THAT_REPAY_CONVERSION and steps + earlier_steps >= STEPS_THAT_REPAY_RENUMBERING

    @property
    def has_room_for_a_second_copy(self) -> bool:
        return self.entries <= SPARE_ENTRIES_PER_ROW * self.rows

    # What is worth keeping, to save products.

    @property
    def directions_to_reorthogonalise(self) -> int:
        """Up to N/4 directions, projecting reads no more entries than half of a dense matrix."""
        return self.size // 4 if self.storage == "dense" and self.size >= REORTHOGONALISE_FROM else 0

    @property
    def vectors_to_deflate(self) -> int:
        """How many vectors a solve takes over from an earlier one."""
        n = max(self.size, 1)
        if self.storage == "dense":
            return self.directions_to_reorthogonalise
        if self.storage == "sparse":
            vectors = min(self.entries // (n * ENTRIES_PER_DEFLATED), MOST_DEFLATED)
            return vectors if vectors >= FEWEST_WORTH_DEFLATING else 0
        return min(n // 2, max(FEWEST_DEFLATED, min(MOST_DEFLATED, DEFLATED_ENTRIES // n))) * self.repays_deflation

    @property
    def repays_deflation(self) -> bool:
        """For an operator. One that costs as much as a dense matrix saves more steps than others, and so needs less."""
        as_if_dense = LEAST_DEFLATED_SECONDS + DENSE_SECONDS * self.size**2
        return self.seconds > min(DEFLATION_SECONDS + DEFLATION_SECONDS_PER_ROW * self.size, as_if_dense)

    @property
    def directions_to_share(self) -> int:
        """How many the columns of a block keep conjugate. Projecting on them must cost less than the products."""
        if self.storage != "opaque":
            return self.directions_to_reorthogonalise
        count = min(self.size // 4, BLOCK_ENTRIES // max(self.size, 1))
        is_repaid = self.size < ALWAYS_IN_BLOCKS or self.seconds > DENSE_SECONDS * 4 * count * self.size
        return count if is_repaid and self.size >= REORTHOGONALISE_FROM and count >= FEWEST_TO_SHARE else 0

    @property
    def is_dear(self) -> bool:
        """Whether a product costs far more than a pass over a vector. Then whole directions are worth keeping."""
        return self.storage != "sparse"

    @property
    def repays_sharing(self) -> bool:
        """Whether several columns gain from one product. A quick one cannot repay the cache that they lose."""
        return self.is_dear and (self.rows <= BLAS_CHUNK or self.seconds > SHARED_SECONDS_PER_ROW * self.rows)

    @property
    def is_known(self) -> bool:
        """Whether saved products can be weighed against the work that saves them."""
        return self.storage != "opaque"
