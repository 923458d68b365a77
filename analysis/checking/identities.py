"""Tests that need only a model's gradient g, on the unconstrained scale.

For a smooth density that vanishes far away, integration by parts gives E[g] = 0 and
E[(x - m) g] = -1 in every coordinate. They hold within any one mode, so they can reject draws, but
never show them right.
"""

from dataclasses import replace
from math import prod

import numpy as np

from conjugauge.analysis.checking.hypotheses import Tests, two_sided
from conjugauge.analysis.draws.diagnostics import ess
from conjugauge.analysis.draws.health import trusted
from conjugauge.analysis.references.compiled import LogDensity
from conjugauge.analysis.references.smoothness import gradient_fault, is_smooth
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import element_labels, quantity_names

MOST_VALUES = 20_000_000
GRADIENT_POINTS = 16
# A mean is far from normal where one draw holds this share of the sum of squares.
MOST_DOMINANCE = 0.1


def identity_tests(density: LogDensity, values: Values) -> tuple[list[Tests], str | None]:
    """The tests, if they apply to this density, and the fault of its gradient, if it has one."""
    step = -(-sum(x.size for x in values.values()) // MOST_VALUES)
    thinned = {name: x[:, ::step] for name, x in values.items()}
    chains, length = next(iter(thinned.values())).shape[:2]
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        points = density.pack({name: np.concatenate(x) for name, x in thinned.items()})
        if not density.has_gradient or density.is_discrete.all() or not np.isfinite(points).all():
            return [], None
        if fault := gradient_fault(
            density, points[rng.integers(len(points), size=GRADIENT_POINTS)], rng
        ):
            return [], fault
        if not is_smooth(density, points, rng):
            return [], None
        gradient = np.vstack(
            [density(points[own]).gradient.copy() for own in density.chunks(len(points))]
        )
    if not np.isfinite(gradient).all():
        return [], None
    smooth = ~density.is_discrete
    names = np.array(_coordinate_names(density))[smooth]
    gradient = gradient.T[smooth].reshape(-1, chains, length)
    centred = (points - points.mean(0)).T[smooth].reshape(gradient.shape)
    # About the draws' own mean, the product falls short by that mean's share of the variance.
    products = centred * gradient + 1 - (1 / ess(centred))[:, None, None]
    owners = np.array([density.name_at(place) for place in np.flatnonzero(smooth)])
    sums = {
        f"{name} as a whole": owners == name
        for name in dict.fromkeys(owners)
        if (owners == name).sum() > 1
    }
    sums |= {"the posterior as a whole": owners == owners} if len(set(owners)) > 1 else {}
    tests = [
        _tests("location", list(names), gradient, 0),
        _tests("spread", list(names), products, 2),
    ]
    if sums:
        pooled = np.array([products[own].sum(0) / np.sqrt(own.sum()) for own in sums.values()])
        tests.append(replace(_tests("spread", list(sums), pooled, 2), pooled=True))
    return tests, None


def _coordinate_names(density: LogDensity) -> list[str]:
    graphs, names = density.graphs, []
    for name, shape in density.shapes.items():
        same = shape == graphs.shapes[name]
        names += (
            quantity_names(name, element_labels(graphs.variables[name]))
            if same
            else [name] * prod(shape)
        )
    return names


def _tests(kind: str, names: list[str], series: Array, least_variance: float) -> Tests:
    """Of means of 0. The variance is the draws' own, and no less than a normal's would be."""
    mean = series.mean((1, 2))
    centred = series - mean[:, None, None]
    squares = centred**2
    variance = np.maximum(squares.mean((1, 2)), least_variance + 1e-300)
    effective = trusted(np.minimum(ess(series), ess(squares)), series[0].size)
    size, skew = mean / np.sqrt(variance), (squares * centred).mean((1, 2)) / variance**1.5
    # Hall's (1992) cubic removes the first-order effect of skewness on a studentised mean.
    corrected = size + skew * size**2 / 3 + skew**2 * size**3 / 27 + skew / (6 * effective)
    deviate = np.sqrt(effective) * np.minimum(abs(size), abs(corrected))
    deviate[squares.max((1, 2)) > MOST_DOMINANCE * squares.sum((1, 2))] = 0
    sides = {"location": ("too high", "too low"), "spread": ("too wide", "too narrow")}[kind]

    def describe(i: int) -> str:
        fault = sides[int(mean[i] > 0)]
        return f"by the model's gradient at the draws, {names[i]} is {fault} given the rest"

    return Tests(kind, names, deviate, two_sided(deviate, effective), describe)
