"""Multinomial logistic regression on the columns' evidence, with weights of 0 or more."""

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from conjugauge.models.core.arrays import Array

# Precisions of normal priors: on the mean weight about the textbook's 1, and on an offset about 0.
TOWARDS_ONE, TOWARDS_NO_OFFSET = 1.0, 1.0
MOST_CLASSES_WITH_OFFSETS = 200
MOST_STEPS, SMALL_GAIN = 50, 1e-3


def fit_weights(
    evidence: Array, truth: Array, counts: Array, log_shares: Array
) -> tuple[Array, Array]:
    """The weights and offsets of highest posterior density, by Newton's method within bounds.

    `evidence` is (column, class, row), and `counts` says how often each row counts.
    """
    classes, length = evidence.shape[1:]
    # Each row's other classes, against its true one. For two classes that halves the work.
    rivals, rows = (truth + np.arange(1, classes)[:, None]) % classes, np.arange(length)
    flat = evidence.reshape(len(evidence), -1)
    margins = flat.take(rivals * length + rows, axis=1)
    margins -= flat.take(truth * length + rows, axis=1)[:, None]
    # One weight for all columns is quick to fit, and a near start for the rest.
    start = np.zeros(1 + classes * (classes <= MOST_CLASSES_WITH_OFFSETS))
    point = _newton(margins.sum(0, keepdims=True), rivals, truth, counts, log_shares, start)
    if (width := len(margins)) > 1:
        start = np.append(np.full(width, point[0]), point[1:])
        point = _newton(margins, rivals, truth, counts, log_shares, start)
    offsets = point[width:] if len(point) > width else np.zeros(classes)
    return np.maximum(point[:width], 0), offsets


def towards_mean(common: float) -> float:
    """The precision of each weight about their mean, given the best weight for all columns.

    Where the columns together say little, one that seems to say more is likely to be chance.
    """
    return 2.5 / (0.02 + common)


def _newton(
    margins: Array, rivals: Array, truth: Array, counts: Array, log_shares: Array, point: Array
) -> Array:
    """`point` is the weights and then any offsets. `margins` is (column, rival, row)."""
    width, classes, rows = len(margins), len(log_shares), np.arange(len(truth))
    flat, free = margins.reshape(width, -1), len(point) - width
    sizes, places = np.bincount(truth, counts, classes), rivals * len(rows) + rows
    precision = TOWARDS_NO_OFFSET * np.eye(width + free)
    precision[:width, :width] = (
        towards_mean(point[0]) * (np.eye(width) - 1 / width) + TOWARDS_ONE / width**2
    )
    centre = np.append(np.ones(width), np.zeros(free))
    # The curvature only steers, so single precision will do for it.
    rough, ones = margins.astype(np.float32), np.ones(rivals.size, np.float32)
    indicators = sparse.csr_array(
        (ones, rivals.ravel(), np.arange(rivals.size + 1)), (rivals.size, classes)
    )

    def evaluate(point: Array) -> tuple[float, Array]:
        start = log_shares + point[width:] if free else log_shares
        scores = np.zeros((classes, len(rows)))
        scores.ravel()[places.ravel()] = point[:width] @ flat
        scores += start[:, None]
        top = scores.max(0)
        proba = np.exp(scores - top)
        total = proba.sum(0)
        penalty = (point - centre) @ precision @ (point - centre) / 2
        return counts @ (top + np.log(total)) - sizes @ start + penalty, proba / total

    def derivatives(proba: Array) -> tuple[Array, Array]:
        """The curvature is the covariance of margins and class indicators under `proba`."""
        mass, chances = proba * counts, proba.take(places).astype(np.float32)
        gradient = np.append(flat @ mass.take(places).ravel(), (mass.sum(1) - sizes)[:free])
        root = np.sqrt(counts / (scale := counts.max(initial=1)), dtype=np.float32)
        means = np.einsum("jkn,kn->jn", rough, chances * root)
        roots, shares = np.sqrt(chances) * root, proba[:free].astype(np.float32) * root
        scaled = (rough * roots).reshape(width, -1)
        indicators.data[:] = roots.ravel()
        own = scaled @ (indicators.toarray() if classes <= width else indicators)
        cross = own[:, :free] - means @ shares.T
        of_offsets = np.diag(mass[:free].sum(1)) - mass[:free] @ proba[:free].T
        squares = scaled @ scaled.T
        # Rounding must not make it negative.
        of_weights = squares - means @ means.T + np.diag(1e-5 * squares.diagonal())
        hessian = np.block([[of_weights, cross], [cross.T, of_offsets / scale]]) * scale
        return gradient, hessian + np.diag(np.append(np.zeros(width), 1e-5 * mass[:free].sum(1)))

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
    return point


def _bounded_step(point: Array, gradient: Array, hessian: Array, width: int) -> Array:
    """To the least of the quadratic model, with the first `width` coordinates at 0 or more."""
    # With the offsets first, the triangular system lets them follow the weights exactly.
    order, free = np.roll(np.arange(len(point)), -width), len(point) - width
    root = np.linalg.cholesky(hessian[np.ix_(order, order)]).T
    aim = root @ point[order] - solve_triangular(root, gradient[order], trans="T")
    weights = nnls(root[free:, free:], aim[free:], maxiter=30 * width)[0]
    offsets = solve_triangular(root[:free, :free], aim[:free] - root[:free, free:] @ weights)
    return np.append(weights, offsets) - point
