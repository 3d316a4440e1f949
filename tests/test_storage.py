"""Saved and pickled posteriors."""

import contextlib
import gzip
import io
import json
import os
import pickle
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest
import scipy.sparse.linalg as sla
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from saved import CASES, DATA, EYE, A, B, learnt, stored
from systems import distance, exact, gram, jacobi, noise, residual, spd, tridiagonal

import scipy_probsolve as ps


def opaque(matrix):
    return sla.LinearOperator(matrix.shape, lambda v: matrix @ v, lambda v: matrix @ v)  # lambdas do not pickle


SOLVES = {
    "plain": lambda: (ps.cg, A, B, {}),
    "preconditioned": lambda: (ps.cg, opaque(A), B, {"M": jacobi(A), "lookahead": 2}),
    "complex": lambda: (ps.cg, A.astype("F"), noise(36, dtype="F"), {}),
    "block": lambda: (ps.cg, gram(300), noise((300, 2)), {}),
    "reused": lambda: (ps.cg, opaque(A), B, {"prior": ps.cg(A, B + 1)[2]}),
    "direct": lambda: (ps.problinsolve, A, B, {"policy": "random", "rng": 0}),
    "kronecker": lambda: (ps.problinsolve, A, B, {"prior": ps.MatrixNormal(EYE, ps.Kronecker(opaque(A), EYE))}),
    "on A": lambda: (ps.problinsolve, A, B, {"prior": ps.MatrixNormal(EYE, ps.SymmetricKronecker(A)), "model": "A"}),
    "learnt prior": lambda: (ps.problinsolve, A, B, {"prior": learnt()}),
    "on x": lambda: (ps.bayescg, A, B, {"prior": ps.Normal(0 * B, spd(36))}),
    "on x, learnt": lambda: (ps.bayescg, A, B, {"prior": learnt() @ B + B}),
}


def readings(posterior):
    belief = posterior.x
    values = [belief.mean, belief.std, *belief.interval(0.9), posterior.error("energy"), posterior.error_bound(1e-3)]
    values += [*posterior.observations, posterior.residual_norms, posterior.iterations, posterior.matvecs]
    if not np.iscomplexobj(belief.mean):
        v = noise(belief.shape[0], 5)
        values += [part for image in (posterior.Ainv @ v, posterior.A @ v) for part in (image.mean, image.std)]
    return values


@pytest.mark.parametrize("name", SOLVES)
def test_both_forms_keep_every_belief(name, tmp_path):
    solver, matrix, b, options = SOLVES[name]()
    posterior = solver(matrix, b, maxiter=6, **options)[2]
    posterior.save(tmp_path / "posterior")
    loaded = ps.Posterior.load(tmp_path / "posterior", matrix, options.get("M"))
    for copy in (loaded, pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(posterior))))):
        assert repr(copy) == repr(posterior)
        for ours, theirs in zip(readings(copy), readings(posterior), strict=True):
            assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
        assert copy.x.sample(2).shape == (2, *b.shape)
    assert_allclose(loaded.resume(maxiter=3)[0], posterior.resume(maxiter=3)[0], rtol=1e-7)
    with pytest.raises(ValueError, match="resume needs A"):
        copy.resume()


def test_resume_asks_for_what_was_not_saved(tmp_path):
    path = tmp_path / "posterior.npz"
    ps.cg(A, B, M=jacobi(A), maxiter=3, xtol=1e-6, quantity=np.ones(36))[2].save(path)
    for arguments, options, why in [
        ((A, jacobi(A)), {}, "quantity"),
        ((A,), {"rtol": 1e-6}, "had an M"),
        ((2 * A, jacobi(A)), {"rtol": 1e-6}, "not the matrix"),
        ((np.eye(3),), {}, "shape"),
    ]:
        with pytest.raises(ValueError, match=why):
            ps.Posterior.load(path, *arguments).resume(**options)
    assert ps.Posterior.load(path, A, jacobi(A)).resume(quantity=np.ones(36))[1] == 0


def test_beliefs_pickle_on_their_own():
    posterior = ps.cg(A, B, maxiter=6)[2]
    for belief in (posterior.x, posterior.Ainv, np.ones((2, 36)) @ (posterior.Ainv @ B)):
        assert_array_equal(pickle.loads(pickle.dumps(belief)).sample(rng=0), belief.sample(rng=0))


def test_meaningless_beliefs_stay_so():
    posterior = pickle.loads(pickle.dumps(ps.cg(tridiagonal(8, 0.5), np.arange(8.0))[2]))
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        posterior.error()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, posterior = tmp_path / "posterior.npz", ps.cg(A, B)[2]
    posterior.save(path)
    before = path.read_bytes()

    def disk_full(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(OSError, match="No space"):
        posterior.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_bad_files_get_a_clear_error(tmp_path):
    path = tmp_path / "posterior.npz"
    ps.cg(A, B)[2].save(path)
    whole = path.read_bytes()
    with np.load(path) as archive:
        contents = dict(archive)
    for write, why in [
        (lambda: path.write_bytes(whole[: len(whole) // 2]), "truncated"),
        (lambda: path.write_bytes(b""), "truncated"),
        (lambda: path.write_bytes(pickle.dumps(B)), "not a saved posterior"),
        (lambda: np.savez(path, x=B), "not a saved posterior"),
        (lambda: np.savez(path, **{**contents, "array_0": np.array([print])}), "damaged"),
        (lambda: np.savez(path, **{**contents, "format_version": 99}), "format 99, newer"),
    ]:
        write()
        with pytest.raises(ValueError, match=why):
            ps.Posterior.load(path)


def saved_bytes(name):
    solver, matrix, b, options = SOLVES[name]()
    file = io.BytesIO()
    solver(matrix, b, maxiter=6, **options)[2].save(file)
    return file.getvalue()


def packed(contents):
    file = io.BytesIO()
    np.savez(file, **contents)
    file.seek(0)
    return file


FILES = {name: lambda name=name: saved_bytes(name) for name in SOLVES} | {
    f"format 1 {name}": (DATA / "format_1" / f"{name}.npz").read_bytes for name in ("reused", "every_step", "on_x")
}


@pytest.mark.parametrize("name", FILES)
def test_an_array_of_the_wrong_shape_or_type_is_refused(name):
    contents = dict(np.load(io.BytesIO(FILES[name]())))
    for key, array in contents.items():
        if not key.startswith("array_") or not array.size:
            continue
        damaged = [array[..., :-1], np.stack([array, array]), array.astype(str)]
        if "format" in name or SOLVES[name]()[0] is ps.cg:  # the parts of a caller's prior may have any dtype
            damaged += [] if name.endswith("on_x") else [array.real.astype(np.float16), np.ones(array.shape, int)]
        for wrong in damaged:
            with pytest.raises(ValueError, match="damaged"):
                ps.Posterior.load(packed(contents | {key: wrong}))


def leaves(node, path=()):
    if not isinstance(node, dict | list) or not node:
        return [path]
    keys = node if isinstance(node, dict) else range(len(node))
    return [path, *(leaf for key in keys for leaf in leaves(node[key], (*path, key)))]


@settings(max_examples=300)
@given(st.sampled_from(list(FILES)), st.data(), st.sampled_from([None, -1, 0, 10**30, 2.5, "x", [], {}, {"array": 0}]))
def test_a_changed_entry_is_refused_or_harmless(compiled, name, data, value):
    contents = dict(np.load(io.BytesIO(FILES[name]())))
    tree = node = json.loads(contents["scipy_probsolve"].tobytes())
    *parents, last = data.draw(st.sampled_from(leaves(tree)[1:]))
    for key in parents:
        node = node[key]
    node[last] = value
    contents["scipy_probsolve"] = np.frombuffer(json.dumps(tree).encode(), np.uint8)
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        posterior = ps.Posterior.load(packed(contents), gram(300) if name == "block" else A)
        assert posterior.observations[0].shape[0] == len(posterior.resume(maxiter=2)[0])


def test_a_flipped_bit_is_refused_or_changes_nothing():
    whole = saved_bytes("preconditioned")
    expected, refused = stored(ps.Posterior.load(io.BytesIO(whole))), 0
    for bit in range(0, 8 * len(whole), 41):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            posterior = ps.Posterior.load(io.BytesIO(damaged))
        except ValueError:
            refused += 1
        else:
            assert_equal(stored(posterior), expected)
    assert refused > 0.7 * 8 * len(whole) / 41


def test_huge_declarations_and_deep_trees_are_refused_at_once():
    contents = dict(np.load(io.BytesIO(saved_bytes("plain"))))
    huge, inflated = packed({key: value for key, value in contents.items() if key != "array_0"}), io.BytesIO()
    with zipfile.ZipFile(huge, "a") as archive, archive.open("array_0.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    np.savez_compressed(inflated, **contents | {"array_0": np.zeros(10**7)})
    deep = packed(contents | {"scipy_probsolve": np.frombuffer(b"[" * 10**5 + b"]" * 10**5, np.uint8)})
    tracemalloc.start()
    for file in (huge, inflated, deep):
        file.seek(0)
        with pytest.raises(ValueError, match="damaged"):
            ps.Posterior.load(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


@pytest.mark.parametrize(("opener", "mode"), [(open, "wb"), (open, "ab"), (gzip.open, "wb")])
def test_files_may_be_open_already(tmp_path, opener, mode):
    posterior = ps.cg(A, B)[2]
    with opener(tmp_path / "posterior", mode) as file:
        posterior.save(file)
    with opener(tmp_path / "posterior", "rb") as file:
        assert_equal(stored(ps.Posterior.load(file)), stored(posterior))
    with pytest.raises(ValueError, match="another posterior"):
        ps.Posterior.load(io.BytesIO(saved_bytes("plain") + saved_bytes("reused")))
    for request in (posterior.save, ps.Posterior.load):
        with pytest.raises(TypeError, match="binary mode"):
            request(io.StringIO())


@pytest.mark.skipif(os.name != "posix", reason="no modes")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_keeps_permissions_and_links(tmp_path, mode):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch()
    target.chmod(mode)
    link.symlink_to(target)
    ps.cg(A, B)[2].save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, mode)
    assert ps.Posterior.load(target).info == 0


FORMATS = sorted(folder.name for folder in DATA.iterdir())


def assert_stored(posterior, name, format):
    with np.load(DATA / format / "expected.npz") as expected:
        for key, value in stored(posterior).items():
            assert_array_equal(value, expected[f"{name} {key}"], strict=True)


@pytest.mark.parametrize(
    ("format", "name"),
    [(path.parent.name, path.stem) for path in sorted(DATA.glob("*/*.npz")) if path.stem != "expected"],
)
def test_released_files_open_whole_and_resume(format, name):
    matrix, b, M, _ = CASES[name]
    posterior = ps.Posterior.load(DATA / format / f"{name}.npz", matrix, M)
    assert_stored(posterior, name, format)
    matrix, rtol = getattr(matrix, "matrix", matrix), float(np.finfo(b.dtype).eps) ** 0.6
    with np.load(DATA / format / "expected.npz") as expected:
        assert distance(posterior.resume(maxiter=3)[0], expected[f"{name} resumed"]) < rtol
    x, info, _ = posterior.resume(rtol=rtol)
    assert info == 0
    assert residual(matrix, x, b) <= rtol

    truth, (low, high) = exact(matrix, b).real, posterior.x.interval(0.99)
    assert np.mean((low.real <= truth) & (truth <= high.real)) > 0.7


@pytest.mark.parametrize("format", FORMATS)
def test_released_pickles_open_whole(format):
    posteriors = pickle.loads((DATA / format / "posteriors.pickle").read_bytes())
    assert len(posteriors) == 3
    for name, posterior in posteriors.items():
        assert_stored(posterior, name, format)
