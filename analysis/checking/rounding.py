"""How finely draws were stored."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugauge.models.core.arrays import Array

# Values within this many rounding steps of an edge of the support count as one value.
EDGE_STEPS = 30
# With few digits, that many steps would cover much of the support.
COARSE_EDGE_STEPS = 3
STORED_DIGITS = range(2, 13)


@dataclass(frozen=True)
class Precision:
    """How finely draws were stored."""

    relative: float = 2.0**-53
    digits: int | None = None
    tiny: float = 1e-100
    absolute: float = 0.0
    """The step of a fixed number of decimals."""

    @classmethod
    def of(cls, values: Array) -> "Precision":
        if not values.size:
            return cls(relative=0)
        sample = values[:, :: max(values.shape[1] // 16, 1)].ravel()
        sample = sample[:: max(len(sample) // 512, 1)].astype(float)
        if (sample == sample.round()).all():
            # Of draws that pile up at 1, only a few may show their digits.
            sample = np.r_[sample, values[values != values.round()][:512]]
        underflowed = ((sample != 0) & (abs(sample) <= 1e-30)).any()
        sample = sample[(abs(sample) > 1e-30) & (abs(sample) < 1e30)]
        # Small whole numbers are exact, unless all are one number, as rounding can leave them.
        whole = ((sample % 1 == 0) & (abs(sample) < 100)).all()
        if values.dtype.kind != "f" or (whole and values.min() < values.max()):
            return cls(relative=0)
        # Draws that are all 0 or all 1 show no digits. The fewest would excuse a stuck sampler.
        stored = STORED_DIGITS[2:] if (sample == 1).all() else STORED_DIGITS
        fixed = (places for places in stored if (sample.round(places) == sample).all())
        absolute = 0 if underflowed else 10.0 ** -next(fixed, np.inf)
        for digits in stored:
            rounded = cls(10.0 ** (1 - digits), digits)
            steps = sample / rounded.step(sample)
            if (abs(steps - steps.round()) < min(1e-3, 10.0 ** (digits - 14))).all():
                return replace(rounded, absolute=absolute)
        return cls(2.0**-24, tiny=1e-36) if (sample.astype("float32") == sample).all() else cls()

    def step(self, values: Any) -> Array:
        """The gap to the next stored value towards 0."""
        if self.digits is None:
            return abs(values) * self.relative
        with np.errstate(divide="ignore"):
            significant = 10.0 ** (np.ceil(np.log10(abs(values))) - self.digits)
        return np.maximum(significant, self.absolute)

    def nudged(self, values: Array, rng: np.random.Generator) -> Array:
        """Each value one step up or down."""
        return (
            values + self.step(values) * rng.choice([-1, 1], values.shape)
            if self.relative
            else values
        )

    def edge(self, bound: Any, inwards: int) -> Array:
        """Where the zone ends in which draws cannot be told from a bound of the support."""
        finite = np.where(np.isfinite(bound), bound, 0)
        steps = COARSE_EDGE_STEPS if max(self.relative, self.absolute) > 2e-5 else EDGE_STEPS
        width = np.maximum(steps * np.maximum(self.step(finite), abs(finite) * 2e-16), self.tiny)
        return np.where(np.isfinite(bound), finite + inwards * width, -inwards / self.tiny)
