"""
Deblurring, with a map of the remaining error
=============================================

A small residual says little when a blur hides the error. The posterior tells how far the image still is from the
exact regularised solution, and where. It does not describe the noise in the data.

The photograph is by danielbuechele (CC BY 2.0), as scikit-learn ships it.
"""

import matplotlib.pyplot as plt
import numpy as np
import pylops
from scipy.ndimage import convolve1d
from sklearn.datasets import load_sample_image

import scipy_probsolve as ps

image = load_sample_image("china.jpg").mean(axis=2)[60:316, 100:356]
taps = np.exp(-(np.arange(-7, 8) ** 2) / 8)
taps /= taps.sum()
blur = pylops.signalprocessing.Convolve2D(image.shape, np.outer(taps, taps), offset=(7, 7))
data, damping = blur @ image + np.random.default_rng(0).normal(0, 0.3, image.shape), 0.01

# The blur is one symmetric matrix along each axis, so its eigenvectors give the exact minimiser.
values, vectors = np.linalg.eigh(convolve1d(np.eye(256), taps, mode="constant"))
gains = np.outer(values, values)
exact = vectors @ (vectors.T @ data @ vectors * gains / (gains**2 + damping**2)) @ vectors.T

true_errors = []


def measure(x):
    true_errors.append(np.hypot(np.linalg.norm(blur @ (x - exact)), damping * np.linalg.norm(x - exact)))


x, info, posterior = ps.least_squares(blur, data, epsI=damping, rtol=1e-5, callback=measure)
low, high = posterior.x.interval(0.95)
coverage = np.mean((low <= exact) & (exact <= high))
print(posterior)
print(f"rms error: {posterior.error() / 256:.1f} grey levels estimated, {np.linalg.norm(x - exact) / 256:.1f} true")
print(f"the worst pixel is {abs(x - exact).max():.0f} levels off; 95% intervals cover {coverage:.0%}")
assert 1 / 3 < posterior.error() / np.linalg.norm(x - exact) < 3 and coverage > 0.95

fig, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
ps.plot.solution(posterior, exact, ax=axes)
ps.plot.convergence(posterior, true_errors)
plt.show()
