"""The families on a bounded support, each solved from a model's gradient at two points.

An exponential family's gradient is linear in its natural parameters, so two gradients fix them.
Every distribution has a leading batch axis, one entry for each value of the other variables, and
takes flat points of shape (probe, batch, size).
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import scipy
from scipy.special import betaln, expit, gammaln, softmax

from conjugauge.analysis.references.terms import Conditional
from conjugauge.models.core.arrays import Array, diagonal
from conjugauge.models.core.pivots import bartlett_factors, dirichlet_draws

HUGE = 2.0**160
"""So far out that one coefficient's term leaves no trace of the other, whatever the units."""
NEAR_EDGE = 27.0
"""In logits. Any closer to 1, and a model's own 1 - p is mostly rounding."""


class Distribution(Protocol):
    @property
    def proper(self) -> Array:
        """Whether the coefficients make a distribution, for each entry of the batch."""

    def kernel(self, x: Array) -> Array:
        """The log density, up to a constant."""

    def gradient(self, x: Array) -> Array: ...

    @property
    def log_normaliser(self) -> Array:
        """The log integral of the kernel, for each entry of the batch."""

    def random(self, rng: np.random.Generator, draws: int) -> Array:
        """Shape (draw, batch, size)."""

    def per_sd(self, x: Array, gradient: Array) -> Array:
        """A gradient in units of the distribution's own spread, and along the support."""

    def probe(self, steps: Array, edge: bool = False) -> Array:
        """Points about `steps` SDs from the centre. With `edge`, as far out as floats allow."""


def _positive(*arrays: Array) -> Array:
    flat = np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)
    return np.all(np.isfinite(flat) & (flat > 0), axis=1)


def _are_shapes(*arrays: Array) -> Array:
    """A shape of 0 may be solved as 1e-16. And a term that the family lacks may be solved as a
    shape so large that no probe could leave the mode to refute it."""
    return _positive(*(np.minimum(array - 1e-9, 1e18 - array) for array in arrays))


def _gradients_at(density: Conditional, *points: float | Array) -> Array:
    size = density.density.size
    return density(np.stack([np.broadcast_to(point, (1, size)) for point in points]))[1]


@dataclass(frozen=True)
class Beta:
    a: Array
    b: Array

    @classmethod
    def solve(cls, density: Conditional) -> Self:
        # x (1 - x) gradient = (a - 1) (1 - x) - (b - 1) x
        low = 2.0**-10
        high = 1 - low
        at_low, at_high = low * high * _gradients_at(density, low, high)
        gap = high - low
        return cls(
            1 + (high * at_low - low * at_high) / gap, 1 + (low * at_low - high * at_high) / gap
        )

    @property
    def proper(self) -> Array:
        return _are_shapes(self.a, self.b)

    def kernel(self, x: Array) -> Array:
        return np.sum((self.a - 1) * np.log(x) + (self.b - 1) * np.log1p(-x), axis=-1)

    def gradient(self, x: Array) -> Array:
        return (self.a - 1) / x - (self.b - 1) / (1 - x)

    @property
    def log_normaliser(self) -> Array:
        return betaln(self.a, self.b).sum(-1)

    def random(self, rng: np.random.Generator, draws: int) -> Array:
        return rng.beta(self.a, self.b, (draws, *self.a.shape))

    def per_sd(self, x: Array, gradient: Array) -> Array:
        return gradient * x * (1 - x) * self._logit_sd

    def probe(self, steps: Array, edge: bool = False) -> Array:
        centre = np.log(self.a / self.b)
        lowest, highest = (-230, 36) if edge else (np.minimum(-NEAR_EDGE, centre - 3), NEAR_EDGE)
        return expit(np.clip(centre + steps * self._logit_sd, lowest, highest))

    @property
    def _logit_sd(self) -> Array:
        return np.sqrt(1 / self.a + 1 / self.b)


@dataclass(frozen=True)
class Gamma:
    """x ** power ~ Gamma(shape, rate): 1 for a rate, -1 for a variance and -2 for an SD."""

    shape: Array
    rate: Array
    power: int

    @classmethod
    def solve(cls, density: Conditional, power: int) -> Self:
        # x gradient = power shape - 1 - power rate x ** power
        small, large = HUGE ** (-1 / power), HUGE ** (1 / power)
        at_small, at_large = _gradients_at(density, small, large)
        rate = (small * at_small - large * at_large) / (power * HUGE)
        return cls((small * at_small + 1) / power + rate / HUGE, rate, power)

    @property
    def proper(self) -> Array:
        # A true rate of 0 is solved as rounding error divided by HUGE.
        return _are_shapes(self.shape) & _positive(self.rate - 1e6 * self.shape / HUGE)

    def kernel(self, x: Array) -> Array:
        terms = (self.power * self.shape - 1) * np.log(x) - self.rate * x**self.power
        return terms.sum(axis=-1)

    def gradient(self, x: Array) -> Array:
        return (self.power * (self.shape - self.rate * x**self.power) - 1) / x

    @property
    def log_normaliser(self) -> Array:
        return np.sum(
            gammaln(self.shape) - self.shape * np.log(self.rate) - np.log(abs(self.power)), -1
        )

    def random(self, rng: np.random.Generator, draws: int) -> Array:
        return (rng.gamma(self.shape, size=(draws, *self.shape.shape)) / self.rate) ** (
            1 / self.power
        )

    def per_sd(self, x: Array, gradient: Array) -> Array:
        return gradient * x / np.sqrt(self.shape)

    def probe(self, steps: Array, edge: bool = False) -> Array:
        reach = 230 if edge else 69
        factor = np.exp(np.clip(steps / np.sqrt(self.shape), -reach, reach))
        return (self.shape / self.rate * factor) ** (1 / self.power)

    def variances(self, x: Array) -> Array:
        """What may scale a normal's variance. `variance_distributions` has the marginals."""
        return x**-self.power

    @property
    def variance_distributions(self) -> tuple[Array, Array]:
        """The shape and scale of each variance's inverse gamma distribution."""
        return self.shape, self.rate

    def log_det(self, x: Array) -> Array:
        """How much each normal element scaled by a variance adds to the log of det(precision)."""
        return self.power * np.log(x)

    def without(self, scaled: Array) -> "Gamma":
        """The distribution once `scaled` normal elements for each variance are integrated out."""
        return Gamma(self.shape - scaled / 2, self.rate, self.power)


@dataclass(frozen=True)
class Dirichlet:
    alpha: Array
    """Shape (batch, group, level)."""

    @classmethod
    def solve(cls, density: Conditional) -> Self:
        # p gradient = alpha - 1 + pull p, where the pull off the simplex differs at each point.
        [shape] = density.density.shapes.values()
        even = np.full(shape, 1 / shape[-1]).reshape(-1, shape[-1])
        tilted = even * [0.5, 1.5, *[1] * (shape[-1] - 2)]
        gradients = _gradients_at(density, even.ravel(), tilted.ravel())
        at_even, at_tilted = gradients.reshape(2, -1, *even.shape)
        change = (even * at_even - tilted * at_tilted) / even
        pull = 1.5 * change[..., :1] - 0.5 * change[..., 1:2]
        return cls(1 + even * (at_even - pull))

    @property
    def proper(self) -> Array:
        return _are_shapes(self.alpha)

    def kernel(self, x: Array) -> Array:
        return np.sum((self.alpha - 1) * np.log(self._grouped(x)), axis=(-2, -1))

    def gradient(self, x: Array) -> Array:
        return _flat((self.alpha - 1) / self._grouped(x))

    @property
    def log_normaliser(self) -> Array:
        return np.sum(gammaln(self.alpha).sum(-1) - gammaln(self.alpha.sum(-1)), -1)

    def random(self, rng: np.random.Generator, draws: int) -> Array:
        return _flat(dirichlet_draws(self.alpha, rng, draws))

    def per_sd(self, x: Array, gradient: Array) -> Array:
        p = self._grouped(x)
        weighted = p * self._grouped(gradient)
        return _flat((weighted - p * weighted.sum(axis=-1, keepdims=True)) / np.sqrt(self.alpha))

    def probe(self, steps: Array, edge: bool = False) -> Array:
        moved = np.clip(self._grouped(steps) / np.sqrt(self.alpha), -200, 200)
        logits = np.log(self.alpha) + moved
        lowest = logits.max(axis=-1, keepdims=True) - (230 if edge else NEAR_EDGE)
        return _flat(softmax(np.maximum(logits, lowest), axis=-1))

    def _grouped(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], *self.alpha.shape[1:])


def _flat(x: Array) -> Array:
    return x.reshape(*x.shape[:2], -1)


@dataclass(frozen=True)
class Wishart:
    """A precision matrix, whose inverse is `scipy.stats.invwishart(dof, scatter)`."""

    dof: Array
    """Shape (batch, group)."""
    scatter: Array
    """Shape (batch, group, order, order)."""

    @classmethod
    def solve(cls, density: Conditional) -> Self:
        # The symmetric part of the gradient is ((dof - order - 1) inverse(x) - scatter) / 2.
        [shape] = density.density.shapes.values()
        order = shape[-1]
        identity = np.broadcast_to(np.eye(order), shape).ravel()
        gradients = _gradients_at(density, identity / HUGE, identity * HUGE)
        at_small, at_large = gradients.reshape(*gradients.shape[:2], -1, order, order)
        return cls(order + 1 + 2 * at_small[..., 0, 0] / HUGE, -(at_large + at_large.mT))

    @property
    def order(self) -> int:
        return self.scatter.shape[-1]

    @property
    def proper(self) -> Array:
        root = np.sqrt(diagonal(self.scatter))
        correlation = self.scatter / (root[..., None] * root[..., None, :])
        least = np.linalg.eigvalsh(np.nan_to_num(correlation, posinf=0, neginf=0))[..., 0]
        return _are_shapes(self.dof - self.order + 1) & _positive(least - 1e-14)

    def kernel(self, x: Array) -> Array:
        matrix = self._grouped(x)
        trace = np.sum(self.scatter * matrix, axis=(-2, -1))
        log_det = np.linalg.slogdet(matrix)[1]
        return np.sum((self.dof - self.order - 1) * log_det - trace, axis=-1) / 2

    def gradient(self, x: Array) -> Array:
        weight = (self.dof - self.order - 1)[..., None, None]
        return _flat(weight * np.linalg.inv(self._grouped(x)) - self.scatter) / 2

    @property
    def log_normaliser(self) -> Array:
        volume = self.dof / 2 * np.linalg.slogdet(self.scatter / 2)[1]
        return np.sum(scipy.special.multigammaln(self.dof / 2, self.order) - volume, -1)

    def random(self, rng: np.random.Generator, draws: int) -> Array:
        bartlett = bartlett_factors(self.dof[..., None] - np.arange(self.order), rng, draws)
        half = np.linalg.inv(np.linalg.cholesky(self.scatter)).mT @ bartlett
        return _flat(half @ half.mT)

    def per_sd(self, x: Array, gradient: Array) -> Array:
        root, slope = cholesky(self._grouped(x)), self._grouped(gradient)
        return _flat(root.mT @ (slope + slope.mT) @ root / np.sqrt(self.dof)[..., None, None])

    def probe(self, steps: Array, edge: bool = False) -> Array:
        # The size may be extreme, but a model must still be able to factor the matrix.
        moved = self._grouped(steps) / np.sqrt(self.dof)[..., None, None]
        rotation = np.linalg.qr(moved)[0]
        unevenness, reach = (8, 100) if edge else (2, 69)
        spectrum = np.exp(
            unevenness * np.tanh(moved[..., -1, :] / unevenness)
            + np.clip(moved[..., 0, :1], -reach, reach)
        )
        scatter = self.scatter * np.eye(self.order) if edge else self.scatter
        root = np.linalg.inv(np.nan_to_num(cholesky(scatter), nan=1) * np.tri(self.order))
        half = root.mT @ rotation * np.sqrt(self.dof[..., None] * spectrum)[..., None, :]
        return _flat(half @ half.mT)

    def variances(self, x: Array) -> Array:
        return _flat(diagonal(np.linalg.inv(self._grouped(x))))

    @property
    def variance_distributions(self) -> tuple[Array, Array]:
        shape = np.repeat(self.dof - self.order + 1, self.order, axis=-1) / 2
        return shape, diagonal(self.scatter).reshape(shape.shape) / 2

    def log_det(self, x: Array) -> Array:
        return np.repeat(np.linalg.slogdet(self._grouped(x))[1], self.order, axis=-1) / self.order

    def without(self, scaled: Array) -> "Wishart":
        return Wishart(self.dof - scaled.reshape(-1, self.order).mean(axis=-1), self.scatter)

    def _grouped(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], *self.scatter.shape[1:])


def cholesky(matrices: Array) -> Array:
    """Lower factors, with NaN for each matrix that is not positive definite."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.stack([cholesky(matrix) for matrix in matrices])
