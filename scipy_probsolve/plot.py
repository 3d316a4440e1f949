"""Pictures of solves and beliefs. They need Matplotlib, which the extra ``plot`` installs."""

from typing import Any, TypeAlias

import numpy as np

from ._arrays import Array, Seed
from ._beliefs.matrix_normal import MatrixNormal
from ._beliefs.normal import Normal
from ._solvers.posterior import Posterior
from .diagnostics import Calibration

__all__ = ["calibration", "convergence", "matrix_belief", "solution"]

Axes: TypeAlias = Any  # one of Matplotlib's, or an array of them; it is not imported until a picture is drawn


def _axes(given: Axes, count: int, size: tuple[float, float]) -> Axes:
    if given is None:
        import matplotlib.pyplot as plt

        return plt.subplots(1, count, figsize=size, layout="constrained")[1]
    if np.size(given) != count:
        raise ValueError(f"this picture needs {count} axes, but it was given {np.size(given)}")
    return given


def _image(ax: Axes, values: np.ndarray, title: str, **style: object) -> None:
    ax.figure.colorbar(ax.imshow(values, **style), ax=ax, shrink=0.8)
    ax.set(title=title, xticks=[], yticks=[])


def convergence(posterior: Posterior, true_errors: Array = None, *, confidence: float = 0.95, ax: Axes = None) -> Axes:
    """Draw the residual, and the estimated energy error with its band, over the iterations.

    Parameters
    ----------
    posterior : Posterior
        Of a solve by conjugate gradients. Of several right-hand sides, the first is drawn.
    true_errors : array, optional
        The true energy error after each step, with or without the one at the start.
    confidence : float, optional
        The probability in the band.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> posterior = ps.cg(np.diag(np.arange(1.0, 101)), np.ones(100))[2]
    >>> ps.plot.convergence(posterior).get_xlabel()
    'iteration'
    """
    residuals = posterior.residual_norms.reshape(posterior.iterations + 1, -1)[:, 0]
    steps = np.arange(len(residuals))
    if true_errors is not None and np.shape(true_errors) not in ((len(steps),), (len(steps) - 1,)):
        raise ValueError(f"true_errors has shape {np.shape(true_errors)}, but the solve took {len(steps) - 1} steps")
    ax = _axes(ax, 1, (6, 4))
    ax.semilogy(steps, residuals, color="0.55", label="residual")
    if not posterior.doubt:
        low, median, high = (part.reshape(len(steps), -1)[:, 0] for part in posterior.error_history(confidence))
        ax.plot(steps, median, color="C0", marker="o", markevery=[-1], label="estimated energy error")
        ax.fill_between(steps, low, high, color="C0", alpha=0.2, linewidth=0, label=f"{confidence:.0%} band")
    if true_errors is not None:
        ax.plot(steps[len(steps) - len(true_errors) :], true_errors, "--", color="C3", label="true energy error")
    ax.set(xlabel="iteration", ylabel="norm")
    ax.legend()
    return ax


def solution(belief: Normal | Posterior, truth: Array = None, *, confidence: float = 0.95, ax: Axes = None) -> Axes:
    """Draw a vector with its interval, or an image beside its standard deviation.

    Parameters
    ----------
    belief : Normal or Posterior
        Over a vector, an image or a volume, which shows the middle slice of its first axis. Of a complex one,
        the real part is drawn.
    truth : array, optional
        The exact vector, to draw with it. For an image, its error is a third panel, on the same colour scale as the
        standard deviation.
    confidence : float, optional
        The probability in the interval.
    ax : axes, optional
        Where to draw: one for a vector, and one for each panel of an image.

    Returns
    -------
    axes
        The axes, or an array of them.

    Examples
    --------
    >>> len(ps.plot.solution(ps.Normal(np.eye(4), 0.01)))
    2
    """
    belief = belief.x if isinstance(belief, Posterior) else belief
    if len(belief.shape) not in (1, 2, 3):
        raise ValueError(f"only a vector, an image or a volume can be drawn, not shape {belief.shape}")
    if len(belief.shape) > 1:
        ax = _axes(ax, panels := 2 + (truth is not None), (4.2 * panels, 3.6))
        mean, errors = belief.mean, {"standard deviation": belief.std}
        if truth is not None:
            if np.shape(truth) not in (belief.shape, (mean.size,)):
                raise ValueError(f"truth has shape {np.shape(truth)}, but the belief has shape {belief.shape}")
            errors["true error"] = abs(mean - np.reshape(truth, belief.shape))
        plane, where = (len(mean) // 2, f" in slice {len(mean) // 2}") if mean.ndim == 3 else (..., "")
        _image(ax[0], mean[plane].real, f"mean{where}", cmap="gray")
        top = max(error[plane].max() for error in errors.values())
        for panel, (title, error) in zip(ax[1:], errors.items(), strict=False):
            _image(panel, error[plane], title, cmap="magma", vmin=0, vmax=top)
        return ax
    ax, (low, high) = _axes(ax, 1, (6, 4)), belief.interval(confidence)
    ax.plot(belief.mean.real, color="C0", label="mean")
    ax.fill_between(
        np.arange(len(low)), low.real, high.real, color="C0", alpha=0.2, lw=0, label=f"{confidence:.0%} interval"
    )
    if truth is not None:
        ax.plot(np.real(truth), "--", color="C3", label="exact")
    ax.set(xlabel="entry")
    ax.legend()
    return ax


def calibration(report: Calibration, *, ax: Axes = None) -> Axes:
    """Draw the coverage of intervals against their confidence. Under the diagonal, they are too narrow.

    Parameters
    ----------
    report : Calibration
        From `check_calibration`.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> report = ps.check_calibration(np.diag(np.arange(1.0, 101)), trials=2, rng=0)
    >>> ps.plot.calibration(report).get_ylabel()
    'share of entries covered'
    """
    ax = _axes(ax, 1, (4.5, 4.5))
    ax.plot([0, 1], [0, 1], "--", color="0.55", label="calibrated")
    ax.plot(list(report.coverage), list(report.coverage.values()), "o-", color="C0", label="measured", clip_on=False)
    ax.set(xlabel="confidence", ylabel="share of entries covered", xlim=(0, 1), ylim=(0, 1), aspect="equal")
    ax.set_title(f"log₁₀(estimated / true error): {report.mean():+.2f} ± {report.spread():.2f}", fontsize="medium")
    ax.legend(loc="lower right")
    return ax


def matrix_belief(belief: MatrixNormal, samples: int = 2, *, rng: Seed = None, ax: Axes = None) -> Axes:
    """Draw the mean, the standard deviation and samples of a belief over a small matrix.

    Parameters
    ----------
    belief : MatrixNormal
        The belief.
    samples : int, optional
        How many samples to draw.
    rng : numpy.random.Generator or seed, optional
        The source of randomness.
    ax : sequence of axes, optional
        Where to draw: two more than `samples`.

    Returns
    -------
    array of axes
        The axes.

    Examples
    --------
    >>> len(ps.plot.matrix_belief(ps.MatrixNormal(np.eye(5), ps.SymmetricKronecker(np.eye(5)))))
    4
    """
    mean, drawn = belief.mean.todense(), belief.sample(samples, rng)
    std = np.sqrt(np.maximum(belief.cov.diagonal(), 0)).reshape(belief.shape)
    limit = abs(drawn).max(initial=0)
    ax = _axes(ax, 2 + samples, (3.1 * (2 + samples), 2.7))
    _image(ax[0], mean, "mean", cmap="RdBu_r", vmin=-abs(mean).max(), vmax=abs(mean).max())
    _image(ax[1], std, "standard deviation", cmap="magma", vmin=0)
    for i, sample in enumerate(drawn):
        _image(ax[2 + i], sample, f"sample {i + 1}", cmap="RdBu_r", vmin=-limit, vmax=limit)
    return ax
