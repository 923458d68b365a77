"""The default prior of a covariance matrix."""

import numpy as np

from .statistics import CrossMoments, outer
from .target import Array


def default_covariance(
    statistics: CrossMoments, variances: Array, one_matrix: bool
) -> tuple[float, Array]:
    """How many pseudo-observations the prior has, and their covariance."""
    return 2.0 + len(variances), np.diag(variances)
