"""Jacobi's preconditioner: the inverse of the diagonal, or of the blocks on it."""

import numpy as np
import scipy.sparse as sp

from .._arrays import on_device_of
from .._operators import Diagonal, Sparse
from . import structure
from .base import Described, raise_indefinite
from .subject import Subject

SINGULAR_BLOCK = 1e-6  # its eigenvalues over its diagonal are kept above this, since A may be semidefinite


def by_entries(subject: Subject) -> Described:
    return Described(
        Diagonal(on_device_of(subject.like, (1 / subject.diagonal).astype(subject.system.dtype))), "jacobi"
    )


def by_blocks(subject: Subject) -> Described:
    size = structure.block_size(subject.csr) if isinstance(subject.A, Sparse) else 1
    if size == 1:
        return by_entries(subject)
    roots, within = subject.diagonal.reshape(-1, size) ** -0.5, np.arange(size)
    blocks = np.zeros((len(roots), size, size), subject.precise)
    blocks[:, within, within] = 1
    for offset in range(1, size):  # the lower triangle
        entries = np.append(subject.csr.diagonal(-offset), np.zeros(offset)).reshape(-1, size)[:, :-offset]
        blocks[:, within[offset:], within[:-offset]] = entries * roots[:, offset:] * roots[:, :-offset]
    values, vectors = np.linalg.eigh(blocks)
    if values.min() < -SINGULAR_BLOCK:
        raise_indefinite("a block on its diagonal is not")
    halves = roots[:, :, None] * vectors / np.sqrt(np.maximum(values, SINGULAR_BLOCK))[:, None, :]
    inverses, nodes = (halves @ halves.conj().mT).astype(subject.system.dtype), np.arange(len(roots) + 1)
    matrix = sp.bsr_array((inverses, nodes[:-1], nodes), shape=subject.A.shape)
    return Described(Sparse(matrix.tocsr()), f"jacobi, in blocks of {size}")
