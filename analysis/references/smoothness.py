"""Whether a model's gradient is right, and its density free of walls and jumps."""

import numpy as np

from conjugauge.analysis.references.compiled import LogDensity
from conjugauge.models.core.arrays import Array

STEPS = (1e-3, 1e-5, 1e-7)
MOST_GRADIENT_ERROR = 0.01
LINES, STOPS = 24, 17
# In the log density.
LEAST_JUMP = 0.02
BISECTIONS = 24


def gradient_fault(density: LogDensity, points: Array, rng: np.random.Generator) -> str | None:
    """Where the gradient differs from finite differences of every step, at most of the points."""
    if not density.has_gradient:
        return None
    here, sd = density(points), points.std(0)
    sd = np.where(sd > 0, sd, 1) * ~density.is_discrete
    for name, places in density.places.items():
        direction = np.zeros(points.shape)
        direction[:, places] = rng.choice([-1, 1], (len(points), len(places))) * sd[places]
        claimed = (here.gradient * direction).sum(1)
        wrong, found = np.isfinite(claimed) & np.isfinite(here.value), claimed
        for step in STEPS:
            if wrong.mean() <= 0.5:
                break
            ahead, behind = (density(points + sign * step * direction).value for sign in (1, -1))
            slope = (ahead - behind) / (2 * step)
            found = slope if step == STEPS[0] else found
            rounding = 1e-13 * (1 + abs(here.value)) / step
            allowed = MOST_GRADIENT_ERROR * (abs(slope) + abs(claimed)) + rounding
            wrong &= np.isfinite(slope) & (abs(slope - claimed) > allowed)
        if wrong.mean() > 0.5:
            row = wrong.argmax()
            return (
                f"the model's gradient in {name} differs from finite differences of its log "
                f"density ({claimed[row]:.3g} against {found[row]:.3g} along one direction)"
            )
    return None


def is_smooth(density: LogDensity, points: Array, rng: np.random.Generator) -> bool:
    """Along lines through the draws and beyond, each change must be the gradient's integral."""
    origins = points[rng.integers(len(points), size=LINES)]
    ends = points[rng.integers(len(points), size=LINES)]
    # Half of the lines run to where a single coordinate is most extreme, as a wall would be.
    columns = rng.integers(density.size, size=LINES // 2)
    ends[::2] = points[(points[:, columns] * rng.choice([-1, 1], len(columns))).argmax(0)]
    lines = np.where(density.is_discrete, 0, ends - origins)

    def at(shares: Array) -> tuple[Array, Array]:
        found = density(
            (origins[:, None] + shares[..., None] * lines[:, None]).reshape(-1, density.size)
        )
        slopes = (found.gradient.reshape(LINES, -1, density.size) * lines[:, None]).sum(-1)
        return found.value.reshape(LINES, -1), slopes

    shares = np.tile(np.linspace(-0.3, 1.3, STOPS), (LINES, 1))
    for _ in range(BISECTIONS):
        values, slopes = at(shares)
        if not (np.isfinite(values).all() and np.isfinite(slopes).all()):
            return False
        misfit = abs(np.diff(values) - np.diff(shares) * (slopes[:, 1:] + slopes[:, :-1]) / 2)
        if misfit.max() < LEAST_JUMP:
            return True
        # A curve's misfit shrinks with the stretch, and a jump's does not.
        worst = misfit.argmax(1)[:, None] + np.arange(2)
        low, high = np.take_along_axis(shares, worst, 1).T
        shares = np.linspace(low, high, 3, axis=1)
    return False
