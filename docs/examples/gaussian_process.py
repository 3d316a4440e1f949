"""
Gaussian-process regression on a budget
=======================================

A few products give a rough predictive mean. Pairing it with the exact variance claims too much; the variance from
the posterior grows by what the solver has left undone.

The data are the diabetes measurements of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships them.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.gaussian_process.kernels import Matern
from sklearn.preprocessing import scale

import scipy_probsolve as ps

features, target = map(scale, load_diabetes(return_X_y=True))
train, test, y = features[:350], features[350:], target[:350]
kernel, signal, noise = Matern(length_scale=10.0, nu=2.5), 2.0, 0.45
K, cross = signal * kernel(train) + noise * np.eye(len(train)), signal * kernel(test, train)

exact_mean = cross @ np.linalg.solve(K, y)
exact_variance = signal - np.sum(cross.T * np.linalg.solve(K, cross.T), axis=0)
latent = np.random.default_rng(0).normal(exact_mean, np.sqrt(exact_variance), (200, len(test)))

# %%
# Coverage is that of 95% intervals, over draws of the function from the exact posterior. The variance is never below
# the exact one, but after very few steps the mean can be further off than even it allows.

fig, axes = plt.subplots(1, 3, figsize=(11, 3.4), sharey=True, layout="constrained")
order = np.argsort(exact_mean)
for budget, ax in zip((4, 6, 20), axes, strict=True):
    weights, _, posterior = ps.cg(K, y, rtol=0, maxiter=budget, memory="all")
    mean, variance = cross @ weights, posterior.predictive_variance(cross, signal)
    naive, ours = (np.mean(abs(latent - mean) < 1.96 * np.sqrt(v)) for v in (exact_variance, variance))
    print(f"{budget:2} steps: coverage {naive:.0%} with the exact variance, {ours:.0%} with the posterior's")
    assert np.all(variance >= exact_variance) and ours > naive

    half = 1.96 * np.sqrt(variance[order])
    ax.fill_between(np.arange(len(test)), mean[order] - half, mean[order] + half, alpha=0.2, lw=0, label="95% interval")
    ax.plot(mean[order], label="mean")
    ax.plot(exact_mean[order], "--", color="C3", label="exact mean")
    ax.set(title=f"{budget} steps", xlabel="test patient, by exact mean")
axes[0].set_ylabel("disease progression (standardised)")
axes[-1].legend()
plt.show()
