"""A reference that is a set of weighted points: an importance sample, or trusted draws."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from conjugauge.analysis.references.empirical import Continuous, Discrete, Empirical
from conjugauge.models.core.arrays import Array, Values, per_draw, ratio
from conjugauge.models.core.axes import Axes, element_labels, quantity_names
from conjugauge.models.core.known_posterior import KnownPosterior
from conjugauge.models.core.pivots import marginal_pivot
from conjugauge.models.core.reference import Pivot

COMPONENTS = 3
COMPONENT_POINTS = 400
# In SD. Beyond this, a coordinate counts no further towards the joint directions.
REACH = 4.0


class WeightedPoints(KnownPosterior):
    """Draws are scored through each marginal, and through a few directions of the joint."""

    def __init__(
        self,
        variables: Mapping[str, Axes],
        values: Values,
        weights: Array,
        bounds: Mapping[str, Any],
    ) -> None:
        self._variables, self._values, self._weights, self._bounds = (
            variables,
            values,
            weights,
            bounds,
        )

    @property
    def variables(self) -> Mapping[str, Axes]:
        return self._variables

    def _distribution(self, values: Array, bounds: Any = (-np.inf, np.inf)) -> Empirical:
        return (Continuous if values.dtype.kind == "f" else Discrete)(values, self._weights, bounds)

    @cached_property
    def _marginals(self) -> dict[str, Empirical]:
        with np.errstate(all="ignore"):
            return {
                name: self._distribution(values, self._bounds.get(name, (-np.inf, np.inf)))
                for name, values in self._values.items()
            }

    def marginal(self, variable: str) -> Empirical:
        return self._marginals[variable]

    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]:
        chosen = self._resampled(rng, draws)
        return {name: values[chosen] for name, values in self._values.items()}

    def _resampled(self, rng: np.random.Generator, count: int) -> Array:
        """Systematically, so that a point repeats only if its weight demands it."""
        order = rng.permutation(len(self._weights))
        levels = (np.arange(count) + rng.random()) / count
        chosen = np.searchsorted(np.cumsum(self._weights[order])[:-1], levels, "right")
        return rng.permutation(order[chosen])

    def _coordinates(self, values: Values) -> Array:
        """The continuous elements, standardised by quantiles, which heavy tails do not upset."""
        return np.hstack(
            [
                np.clip(ratio(values[name] - centre, width), -REACH, REACH).reshape(
                    len(values[name]), -1
                )
                for name, (centre, width) in self._units.items()
            ]
        )

    @cached_property
    def _units(self) -> dict[str, tuple[Array, Array]]:
        return {
            name: (own.median(), (own.ppf(0.84) - own.ppf(0.16)) / 2)
            for name, own in self._marginals.items()
            if isinstance(own, Continuous)
        }

    @cached_property
    def _components(self) -> dict[str, Array]:
        chosen = self._resampled(np.random.default_rng(0), COMPONENT_POINTS)
        points = self._coordinates({name: values[chosen] for name, values in self._values.items()})
        directions = np.linalg.svd(points - points.mean(0), full_matrices=False)[2][:COMPONENTS]
        labels = [
            label
            for name in self._units
            for label in quantity_names(name, element_labels(self.variables[name]))
        ]
        named = {}
        for number, direction in enumerate(directions, 1):
            first, second = np.argsort(-abs(direction))[:2]
            named[f"principal component {number} (mostly {labels[first]} and {labels[second]})"] = (
                direction
            )
        return named

    def directions(self, values: Values) -> dict[str, Array]:
        """Functions of several parameters, each of shape (draw,)."""
        if sum(np.size(centre) for centre, _ in self._units.values()) < 2:
            return {}
        points = self._coordinates(values)
        found = {name: points @ direction for name, direction in self._components.items()}
        found["the overall distance from the centre"] = (points**2).sum(1)
        for name, (centre, width) in self._units.items():
            if np.size(centre) > 1:
                found[f"the sum of {name}"] = per_draw(values[name] - centre) / np.max(width)
        return found

    def _own_directions(self) -> dict[str, Array]:
        return self.directions(self._values)

    @cached_property
    def _direction_distributions(self) -> dict[str, Empirical]:
        found = {}
        for name, values in self._own_directions().items():
            distribution = self._distribution(np.nan_to_num(values))
            # A sum that is fixed, as a simplex's, has only rounding to show. Ties have no ranks.
            if np.diff(distribution.ppf(np.linspace(0.01, 0.99, 99))).min() > 1e-5:
                found[name] = distribution
        return found

    def pivots(self, draws: Values) -> Iterator[Pivot]:
        for name, distribution in self._marginals.items():
            yield marginal_pivot(name, draws, distribution, self.variables, independent=False)
        with np.errstate(all="ignore"):
            found, distributions = self.directions(draws), self._direction_distributions
        for name, distribution in distributions.items():
            yield Pivot(name, found[name], distribution, [""], auxiliary=True)
