"""
The variances of a Markov random field
======================================

A field on a grid of 10⁵ cells has been measured at a few hundred places. Its posterior precision is sparse, but its
covariance would take 75 GiB. The diagonal of that covariance shows where the field is still unknown.
"""

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp

import scipy_probsolve as ps

side, rng = 316, np.random.default_rng(0)
step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
prior = sp.kronsum(step.T @ step, step.T @ step, format="csr") + 1e-3 * sp.eye_array(side**2)

rows, columns = np.clip(rng.normal([110, 200], 45, (600, 2)), 0, side - 1).astype(int).T
precision = prior + sp.diags_array(100.0 * np.bincount(rows * side + columns, minlength=side**2))

variances = ps.inverse_diagonal(precision)
sample = ps.Normal(np.zeros(side**2), ps.InverseOperator(precision)).sample(rng=rng)

corner = ps.cg(precision, np.eye(1, side**2)[0], M="auto", rtol=1e-8)[0][0]
print(f"variance in the corner: {variances.mean[0]:.4f}, and {corner:.4f} by a solve")
assert abs(variances.mean[0] - corner) < 0.3 * corner

fig, axes = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
images = {"standard deviation": np.sqrt(variances.mean), "a sample, less the mean": sample}
for ax, (title, image) in zip(axes, images.items(), strict=True):
    fig.colorbar(ax.imshow(image.reshape(side, side)))
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
