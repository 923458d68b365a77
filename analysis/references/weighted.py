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
from conjugauge.models.core.reference import OutsideSupport, Pivot

COMPONENTS = 3
# The first points choose the joint directions. They would fit those too well to be tested on them.
CHOOSING_SHARE, MOST_CHOOSING_POINTS = 0.25, 800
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
        """Of the last points, as many as there are values."""
        weights = self._weights[-len(values) :]
        return (Continuous if values.dtype.kind == "f" else Discrete)(
            values, weights / weights.sum(), bounds
        )

    @property
    def _choosing(self) -> int:
        return min(int(CHOOSING_SHARE * len(self._weights)), MOST_CHOOSING_POINTS)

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
        units, weights = {}, self._weights[: self._choosing]
        for name, values in self._values.items():
            if values.dtype.kind == "f":
                low, centre, high = np.quantile(
                    values[: self._choosing],
                    [0.16, 0.5, 0.84],
                    axis=0,
                    weights=weights,
                    method="inverted_cdf",
                )
                units[name] = centre, np.where(self._fixed[name], 0, (high - low) / 2)
        return units

    @cached_property
    def _fixed(self) -> dict[str, Array]:
        """The elements that have one value, such as the diagonal of a correlation matrix."""
        return {
            name: (np.ptp(values, axis=0) <= 1e-14 * abs(values).max(0))
            & (values.dtype.kind == "f")
            for name, values in self._values.items()
        }

    @cached_property
    def _components(self) -> dict[str, Array]:
        points = self._coordinates({name: x[: self._choosing] for name, x in self._values.items()})
        weighted = points * np.sqrt(self._weights[: self._choosing, None])
        directions = np.linalg.svd(weighted, full_matrices=False)[2][:COMPONENTS]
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
                found[f"the sum of {name}"] = ratio(per_draw(values[name] - centre), np.max(width))
        return found

    def _own_directions(self) -> dict[str, Array]:
        return self.directions(self._values)

    @cached_property
    def _direction_distributions(self) -> dict[str, Empirical]:
        found = {}
        for name, values in self._own_directions().items():
            distribution = self._distribution(np.nan_to_num(values[self._choosing :]))
            # A sum that is fixed, as a simplex's, has only rounding to show. Ties have no ranks.
            if np.diff(distribution.ppf(np.linspace(0.01, 0.99, 99))).min() > 1e-5:
                found[name] = distribution
        return found

    def _free_elements(self, name: str, drawn: Array) -> Iterator[Pivot]:
        fixed, drawn = self._fixed[name].ravel(), drawn.reshape(len(drawn), -1)
        labels, wanted = (
            np.array(element_labels(self.variables[name])),
            self._values[name][0].ravel(),
        )
        if (wrong := (~np.isclose(drawn, wanted, 1e-5, 1e-9) & fixed).any(0)).any():
            [label] = quantity_names(name, [labels[wrong.argmax()]])
            raise OutsideSupport(
                f"{label} has draws other than {wanted[wrong.argmax()]:.6g}, its one value in the "
                f"reference"
            )
        if len(free := np.flatnonzero(~fixed)):
            distribution = self._marginals[name].pick((), free)
            yield Pivot(name, drawn[:, free], distribution, labels[free].tolist(), marginal=True)

    def pivots(self, draws: Values) -> Iterator[Pivot]:
        for name, distribution in self._marginals.items():
            if not self._fixed[name].any():
                yield marginal_pivot(name, draws, distribution, self.variables, independent=False)
            else:
                yield from self._free_elements(name, draws[name])
        with np.errstate(all="ignore"):
            found, distributions = self.directions(draws), self._direction_distributions
        for name, distribution in distributions.items():
            yield Pivot(name, found[name], distribution, [""], auxiliary=True)
