"""How often the default priors' 95% intervals hold the simulated truth.

python benchmarks/interval_coverage.py [REPEATS]
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import stats

if __name__ == "coverage":
    # Numba tries to import the package of that name, and beside a benchmark it finds this file.
    raise ImportError("benchmarks/interval_coverage.py is a script")

import conjugauge as cg
from conjugauge.models.families.shared_covariance import SharedCovariance

ROWS = (3, 5, 10, 30, 100, 1000)
COLUMNS = (2, 10, 50)
REGRESSIONS = ((5, 1), (10, 6), (30, 20), (32, 10), (54, 50), (100, 50), (1000, 50))
# The groups' SDs. One is far wider than the rest, and far away.
SPREADS = np.array([1, 1.5, 1000])
MEANS = np.array([10, 12, 50_000])
QUANTITIES = ("mean or slope", "new observation", "contrast", "variance")

type Trial = Iterator[tuple[str, Any]]
"""Each quantity, with the posterior's distribution function at the truth."""


def contrast(posterior: Any, truth: float, rng: np.random.Generator, variable: str) -> Any:
    """By simulation from the first two groups' marginals, which is quicker than quadrature."""
    marginal = posterior[variable]
    draws = marginal.rvs((1000, *np.shape(marginal.support()[0])), random_state=rng)
    return ((draws[:, 0] - draws[:, 1] < truth).sum(0) + 0.5) / 1001


def normal(
    fit: Callable[[Any, Any], Any],
    spreads: Any,
    rows: int,
    columns: int | None,
    rng: np.random.Generator,
) -> Trial:
    """Columns have a correlation of 0.5. One spread means no groups."""
    groups, width = len(spreads), columns or 1
    noise = rng.normal(size=(rows + 1, groups, width)) + rng.normal(size=(rows + 1, groups, 1))
    x = MEANS[:groups, None] + spreads[:, None] * noise / 2**0.5
    table = x[1:].reshape(-1, width)
    by = np.tile(np.arange(groups), rows) if groups > 1 else None
    posterior = fit(table if columns else table[:, 0], by)
    distribution, mu = posterior.factors[-1].posterior, posterior["mu"]
    shape = np.shape(distribution.mean)

    def truth(by_group: Any) -> Any:
        return np.broadcast_to(by_group[:groups, None], (groups, width)).reshape(shape)

    yield "mean or slope", mu.cdf(truth(MEANS))
    new = distribution.predictive()
    if "Sigma" in posterior.variables:
        variance = np.diagonal(new.matrix, axis1=1, axis2=2) * new.stretch[:, None]
        yield "new observation", stats.t.cdf(x[0], new.dof[:, None], new.centre, variance**0.5)
        variances = posterior["Sigma"].variances()
        shared = np.ndim(distribution.scale) < len(shape) + 1
        yield "variance", variances.cdf(spreads[0] ** 2 if shared else truth(spreads**2))
    else:
        levels = stats.t.cdf(x[0].reshape(shape), new.dof, new.centre, new.variance**0.5)
        yield "new observation", levels
        if "sigma2" in posterior.variables:
            yield "variance", posterior["sigma2"].cdf(truth(spreads**2))
    if groups > 1 and not isinstance(distribution, SharedCovariance):
        yield "contrast", contrast(posterior, MEANS[0] - MEANS[1], rng, "mu")


def regression(spreads: Any, rows: int, columns: int, rng: np.random.Generator) -> Trial:
    """An intercept and correlated columns. Slopes run from far below the noise to far above it."""
    groups = len(spreads)
    x = rng.normal(size=(rows + 1, groups, columns + 1)) + rng.normal(size=(rows + 1, groups, 1))
    x[..., 0] = 1
    beta = rng.normal(size=(groups, columns + 1)) * 10 ** rng.uniform(-2, 2)
    y = (x * beta).sum(-1) + spreads * rng.normal(size=(rows + 1, groups))
    by = np.tile(np.arange(groups), rows) if groups > 1 else None
    posterior = cg.LinearRegression().fit(x[1:].reshape(-1, columns + 1), y[1:].ravel(), by=by)
    yield "mean or slope", posterior["beta"].cdf(beta)[:, 1:]
    yield "variance", posterior["sigma2"].cdf(spreads**2)
    new = posterior.law.predictive()
    sd = np.sqrt(new.variance * (1 + np.diag(new.leverage(x[0]))))
    yield "new observation", stats.t.cdf(y[0], new.dof, np.diag(new.fitted(x[0])), sd)
    if groups > 1:
        yield "contrast", contrast(posterior, beta[0] - beta[1], rng, "beta")


def family(prior: Any) -> Callable[[Any, Any], Any]:
    return lambda x, by: prior.fit(x, by=by)


def classifier(covariance: str) -> Callable[[Any, Any], Any]:
    return lambda x, y: cg.GaussianClassifier(covariance).fit(x, y).posterior_


def studies() -> Iterator[tuple[str, list[Callable[[np.random.Generator], Trial]]]]:
    one, equal = SPREADS[:1], np.ones(3)
    for name, fit, spreads, widths in (
        ("`NormalKnownVariance`", family(cg.NormalKnownVariance(noise_sd=1)), one, [None]),
        ("the same, in groups", family(cg.NormalKnownVariance(noise_sd=1)), equal, [None]),
        ("`NormalInverseGamma`", family(cg.NormalInverseGamma()), one, [None]),
        ("the same, in groups", family(cg.NormalInverseGamma()), SPREADS, [None]),
        ("`NormalInverseWishart`", family(cg.NormalInverseWishart()), one, COLUMNS),
        ("the same, in groups", family(cg.NormalInverseWishart()), SPREADS, COLUMNS),
        ("diagonal classifier", classifier("diagonal"), SPREADS, COLUMNS),
        ("shared classifier", classifier("shared"), equal, COLUMNS),
        ("full classifier", classifier("full"), SPREADS, COLUMNS),
    ):
        yield name, [partial(normal, fit, spreads, *size) for size in product(ROWS, widths)]
    for name, spreads in (("`LinearRegression`", one), ("the same, in groups", SPREADS)):
        yield name, [partial(regression, spreads, *size) for size in REGRESSIONS]


def coverage(trial: Any, repeats: int, rng: np.random.Generator) -> dict[str, float]:
    covered = defaultdict(list)
    for _ in range(repeats):
        for quantity, level in trial(rng):
            covered[quantity].append(np.mean(abs(level - 0.5) < 0.475))
    return {quantity: float(np.mean(shares)) for quantity, shares in covered.items()}


def main(repeats: int) -> None:
    print(f"| model | {' | '.join(QUANTITIES)} |\n{'|---' * (len(QUANTITIES) + 1)}|")
    rng = np.random.default_rng(1)
    for name, trials in studies():
        # A wide covariance is slow, and gives many intervals from each data set.
        fewer = (5 if t.func is normal and (t.args[-1] or 1) >= 20 else 1 for t in trials)
        found = [coverage(t, repeats // n, rng) for t, n in zip(trials, fewer, strict=True)]
        shares = ([100 * cell[q] for cell in found if q in cell] for q in QUANTITIES)
        cells = (f"{min(own):.1f} to {max(own):.1f}" if own else "" for own in shares)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
