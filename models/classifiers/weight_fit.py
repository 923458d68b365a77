"""Multinomial logistic regression on the columns' evidence, with weights of 0 or more."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from conjugauge.models.core.arrays import Array

# Precisions of normal priors: on each weight about the mean weight, on that mean about the weight
# of the textbook model, and on each offset about 0.
TOWARDS_MEAN, TOWARDS_ONE, TOWARDS_NO_OFFSET = 4.0, 1.0, 1.0
MOST_CLASSES_WITH_OFFSETS = 200
MOST_STEPS, SMALL_GAIN = 50, 1e-3


def fit_weights(
    evidence: Array, truth: Array, counts: Array, log_shares: Array
) -> tuple[Array, Array]:
    """The weights and offsets of highest posterior density, by Newton's method within bounds.

    `evidence` is (column, class, row), and `counts` says how often each row counts.
    """
    width, classes, length = evidence.shape
    # Against the true class, whose score is then 0 but for its offset.
    evidence = evidence - evidence[:, truth, np.arange(length)][:, None]
    flat, sizes = evidence.reshape(width, -1), np.bincount(truth, counts, classes)
    free = classes if classes <= MOST_CLASSES_WITH_OFFSETS else 0
    precision = TOWARDS_NO_OFFSET * np.eye(width + free)
    precision[:width, :width] = TOWARDS_MEAN * (np.eye(width) - 1 / width) + TOWARDS_ONE / width**2
    centre = np.append(np.ones(width), np.zeros(free))

    def evaluate(point: Array) -> tuple[float, Array]:
        start = log_shares + point[width:] if free else log_shares
        scores = (point[:width] @ flat).reshape(classes, length) + start[:, None]
        top = scores.max(0)
        proba = np.exp(scores - top)
        total = proba.sum(0)
        penalty = (point - centre) @ precision @ (point - centre) / 2
        return counts @ (top + np.log(total)) - sizes @ start + penalty, proba / total

    def derivatives(proba: Array) -> tuple[Array, Array]:
        mass = proba * counts
        means = np.vstack([np.einsum("jkn,kn->jn", evidence, proba), proba[:free]])
        gradient = means @ counts
        gradient[width:] -= sizes[:free]
        scaled, means = flat * np.sqrt(mass).ravel(), means * np.sqrt(counts)
        cross = np.einsum("jkn,kn->jk", evidence[:, :free], mass[:free])
        squares = np.block([[scaled @ scaled.T, cross], [cross.T, np.diag(mass[:free].sum(1))]])
        return gradient, squares - means @ means.T

    point = centre / np.sqrt(width)
    loss, proba = evaluate(point)
    for _ in range(MOST_STEPS):
        gradient, hessian = derivatives(proba)
        gradient += precision @ (point - centre)
        step = _bounded_step(point, gradient, hessian + precision, width)
        gain = -gradient @ step
        for size in 0.5 ** np.arange(40):
            trial = evaluate(point + size * step)
            if trial[0] <= loss - 1e-4 * size * gain:
                point, (loss, proba) = point + size * step, trial
                break
        else:
            break
        if gain < SMALL_GAIN:
            break
    return np.maximum(point[:width], 0), point[width:] if free else np.zeros(classes)


def _bounded_step(point: Array, gradient: Array, hessian: Array, width: int) -> Array:
    """To the least of the quadratic model, with the first `width` coordinates at 0 or more."""
    # Under huge counts, rounding could outweigh the prior.
    hessian = hessian + 1e-10 * hessian.diagonal().max() * np.eye(len(point))
    # With the offsets first, the triangular system lets them follow the weights exactly.
    order, free = np.roll(np.arange(len(point)), -width), len(point) - width
    root = np.linalg.cholesky(hessian[np.ix_(order, order)]).T
    aim = root @ point[order] - solve_triangular(root, gradient[order], trans="T")
    weights = nnls(root[free:, free:], aim[free:], maxiter=30 * width)[0]
    offsets = solve_triangular(root[:free, :free], aim[:free] - root[:free, free:] @ weights)
    return np.append(weights, offsets) - point
