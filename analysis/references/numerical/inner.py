"""The contract of a proposal for the inner variables, given the outer ones."""

from collections.abc import Sequence

import numpy as np

from conjugauge.analysis.references.compiled import LogDensity, NoReference
from conjugauge.models.core.arrays import Array


class Inner:
    """This one has no inner variables. Points are whole, with shape (point, size of the model).

    The weights come from the model's own density, so a poor proposal costs only efficiency.
    """

    description = "no variable integrated out"

    def __init__(self, density: LogDensity, places: Sequence[int] | Array = ()) -> None:
        self.density, self.places = density, np.array(places, dtype=np.intp)
        self.outer = np.setdiff1d(np.arange(density.size), self.places)

    def profile(self, points: Array) -> tuple[Array, Array]:
        """The points with their inner part at its mode, and about log p(outer part, data)."""
        return points, self.density(points).value

    def propose(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The points with a drawn inner part, and the log density of that draw."""
        return points, np.zeros(len(points))

    def settle(self, modes: Array) -> None:
        """Take scales and ranges from points where the posterior is high."""

    def scattered(self, mode: Array, rng: np.random.Generator) -> Array:
        """Copies of one profiled point, with the inner part thrown far from its mode."""
        return mode[None][:0]

    def beyond_reach(self, modes: Array, others: Array) -> Array:
        """Whether each of `others`, profiled too, is a mode that the proposal at `modes` lacks."""
        return np.zeros(len(others), bool)

    def with_outer(self, points: Array, outer: Array) -> Array:
        points = np.array(np.broadcast_to(points, (len(outer), self.density.size)))
        points[:, self.outer] = outer
        return points

    def require_one_mode(self, points: Array, others: Array) -> None:
        """From the inner parts of `others`, the outer parts of `points` must lead to one mode."""
        if not len(self.places) or not len(points):
            return
        modes = self.profile(points)[0]
        ends, value = self.profile(self.with_outer(others, points[:, self.outer]))
        if (apart := self.beyond_reach(modes, ends) & np.isfinite(value)).any():
            place = self.places[abs(ends - modes)[apart.argmax(), self.places].argmax()]
            raise NoReference(
                f"{self.density.name_at(place)} has several modes given the other variables"
            )
