"""The loops over all cells of a table. Compiled, because NumPy would need a copy per step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conjugauge.models.core.arrays import Array
from conjugauge.models.numerics.code_cache import cache_of, cached_jit


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function, and keep the result on disk if there is somewhere to write."""
    # Reordering lets sums use vector instructions. NaN, a missing value, keeps its meaning.
    fastmath = {"reassoc", "contract"}
    return cached_jit(function, cache_of(function), fastmath=fastmath, error_model="numpy")


@kernel
def moments(rows: Array, index: Array, weights: Array, groups: int) -> tuple[Array, Array, Array]:
    """Weighted count, mean and scatter of each column in each group, skipping missing values."""
    shape = (groups, rows.shape[1])
    count, total, scatter = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    # Sums are taken about a value of the group, so a constant column has a scatter of exactly 0.
    origin = np.zeros(shape)
    for i in range(rows.shape[0]):
        group, weight = index[i], weights[i]
        for j in range(shape[1]):
            value = rows[i, j]
            if value == value:
                if count[group, j] == 0:
                    origin[group, j] = value
                count[group, j] += weight
                total[group, j] += weight * (value - origin[group, j])
    mean = origin + total / np.maximum(count, 1e-300)
    for i in range(rows.shape[0]):
        group, weight = index[i], weights[i]
        for j in range(shape[1]):
            deviation = rows[i, j] - mean[group, j]
            if deviation == deviation:
                scatter[group, j] += weight * deviation * deviation
    return count, mean, scatter


@kernel
def student_t(rows: Array, centre: Array, sharpness: Array, power: Array, peak: Array) -> Array:
    """Sum over observed columns of peak - power * log1p(sharpness * (x - centre)^2), by group."""
    result = np.empty((rows.shape[0], centre.shape[0]))
    for i in range(rows.shape[0]):
        for group in range(centre.shape[0]):
            # Columns of one power share a logarithm: `excess` is their product, less 1.
            total, excess, shared = 0.0, 0.0, power[group, 0]
            for j in range(rows.shape[1]):
                deviation = rows[i, j] - centre[group, j]
                if deviation != deviation:
                    continue
                if power[group, j] != shared or excess > 1e100:
                    total -= shared * math.log1p(excess)
                    excess, shared = 0.0, power[group, j]
                term = sharpness[group, j] * deviation * deviation
                excess = excess * (1 + term) + term
                total += peak[group, j]
            result[i, group] = total - shared * math.log1p(excess)
    return result


@kernel
def squared_distances(points: Array, centres: Array) -> Array:
    """Points are (row, group or 1, column), centres are (group, column)."""
    result = np.empty((points.shape[0], centres.shape[0]))
    for i in range(points.shape[0]):
        for group in range(centres.shape[0]):
            own, total = min(group, points.shape[1] - 1), 0.0
            for j in range(centres.shape[1]):
                total += (points[i, own, j] - centres[group, j]) ** 2
            result[i, group] = total
    return result


@kernel
def rising_factorials(starts: Array, columns: Array, counts: Array, alpha: Array) -> Array:
    """Sum of log Gamma(alpha + count) / Gamma(alpha) over each row of a CSR matrix, by group."""
    result = np.zeros((len(starts) - 1, alpha.shape[0]))
    for i in range(len(starts) - 1):
        for group in range(alpha.shape[0]):
            total, product = 0.0, 1.0
            for cell in range(starts[i], starts[i + 1]):
                base, count = alpha[group, columns[cell]], counts[cell]
                if not 1e-100 < product < 1e100:
                    total, product = total + math.log(product), 1.0
                if count == 1:
                    product *= base
                elif count == 2 or count == 3:
                    product *= base * (base + 1) * (base + 2 if count == 3 else 1)
                elif min(base, base + count) > 1e4:
                    # Stirling's series for the difference, since each term would be huge.
                    end = base + count
                    total += (base - 0.5) * math.log1p(count / base) + count * (math.log(end) - 1)
                    total -= count / (12 * base * end)
                else:
                    total += math.lgamma(base + count) - math.lgamma(base)
            result[i, group] = total + math.log(product)
    return result


@kernel
def normalise_rows(scores: Array) -> int:
    """Turn log scores into log probabilities in place. Returns the first impossible row, or -1."""
    for i in range(scores.shape[0]):
        top = scores[i, 0]
        for k in range(1, scores.shape[1]):
            top = max(top, scores[i, k])
        total = 0.0
        for k in range(scores.shape[1]):
            scores[i, k] -= top
            total += math.exp(scores[i, k])
        if total != total:
            return i
        log_total = math.log(total)
        for k in range(scores.shape[1]):
            scores[i, k] -= log_total
    return -1


@kernel
def distinct_columns(starts: Array, columns: Array, width: int) -> bool:
    """Whether no row of a CSR matrix stores a column twice."""
    last_row = np.full(width, -1)
    for i in range(len(starts) - 1):
        for cell in range(starts[i], starts[i + 1]):
            if last_row[columns[cell]] == i:
                return False
            last_row[columns[cell]] = i
    return True
