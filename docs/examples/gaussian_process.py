"""
Fitting a Gaussian process
==========================

The marginal likelihood needs a solve and a log-determinant, and its gradient needs traces of the inverse. This fits a
kernel's length scale, signal and noise with those three, and compares the result with a fit by Cholesky.

At this size the library would use an exact factor too. Naming a method as ``M`` asks for the random probes that a
larger problem gets by itself.
"""

import matplotlib.pyplot as plt
import numpy as np
import scipy.linalg
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

import scipy_probsolve as ps

rng, n = np.random.default_rng(0), 800
train, test = rng.uniform(size=(n, 2)), np.column_stack([np.linspace(-0.2, 1.2, 100), np.full(100, 0.5)])
y = np.sin(9 * train[:, 0]) * np.cos(5 * train[:, 1] - 2) + 0.2 * rng.standard_normal(n)
distances = cdist(train, train)


def matern(distances, length, signal):
    """Return the kernel, and its derivative by the logarithm of the length scale."""
    r = np.sqrt(3) * distances / length
    decay = signal * np.exp(-r)
    return (1 + r) * decay, r * r * decay


def with_probes(K, derivatives):
    weights = ps.cg(K, y, M="sparse_inverse", rtol=1e-8)[0]
    traces = ps.inverse_trace(K, derivatives, M="sparse_inverse")
    return weights, ps.logdet(K, M="sparse_inverse", atol=1).mean, traces.mean


def with_cholesky(K, derivatives):
    factor = scipy.linalg.cho_factor(K)
    inverse = scipy.linalg.cho_solve(factor, np.eye(n))
    return inverse @ y, 2 * np.log(factor[0].diagonal()).sum(), [np.sum(inverse * B) for B in derivatives]


def loss(logarithms, algebra):
    """Return minus the log marginal likelihood, up to a constant, and its gradient."""
    length, signal, noise = np.exp(logarithms)
    kernel, by_length = matern(distances, length, signal)
    derivatives = [by_length, kernel, noise * np.eye(n)]
    weights, logdet, traces = algebra(kernel + derivatives[2], derivatives)
    fits = np.array([weights @ B @ weights for B in derivatives])
    return (y @ weights + logdet) / 2, (traces - fits) / 2


start, options = np.log([0.2, 1.0, 0.1]), {"maxfun": 15, "ftol": 1e-4}
ours, exact = (minimize(loss, start, a, "L-BFGS-B", True, options=options).x for a in (with_probes, with_cholesky))
lost = loss(ours, with_cholesky)[0] - loss(exact, with_cholesky)[0]
print("length, signal and noise:", np.exp(ours).round(3), "and by Cholesky", np.exp(exact).round(3))
print(f"the fit is {lost:.2f} nats from the exact one")
assert lost < 1

# %%
# One solve gives the mean along a line through the data. Its preconditioner has seen enough for the variance too, which
# is never below the exact one.

length, signal, noise = np.exp(ours)
K, cross = matern(distances, length, signal)[0] + noise * np.eye(n), matern(cdist(test, train), length, signal)[0]
weights, _, posterior = ps.cg(K, y, M=ps.preconditioner(K, "sparse_inverse", rank=300))
mean, std = cross @ weights, np.sqrt(posterior.predictive_variance(cross, signal))

solved = np.linalg.solve(K, cross.T)
exact_mean, exact_std = solved.T @ y, np.sqrt(signal - np.sum(cross.T * solved, axis=0))
assert np.allclose(mean, exact_mean, atol=1e-3) and np.all(std >= exact_std) and np.median(std / exact_std) < 1.5

fig, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
ax.fill_between(test[:, 0], mean - 1.96 * std, mean + 1.96 * std, alpha=0.2, lw=0, label="95% interval")
ax.plot(test[:, 0], mean, label="mean")
ax.plot(
    test[:, 0], exact_mean[:, None] + np.outer(exact_std, [-1.96, 1.96]), "--", color="C3", lw=1, label=["exact", ""]
)
ax.set(xlabel="position along the line", ylabel="prediction")
ax.legend()
plt.show()
