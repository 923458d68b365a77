"""Whether a model allows its draws at all."""

import numpy as np

from conjugauge.analysis.references.compiled import LogDensity
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.reference import OutsideSupport

ROUNDING_TRIALS = 24
# Of the size of a value: what a file with six digits, or single precision, can do to a constraint.
SLACK = 1e-5


def log_density_of(density: LogDensity, draws: Values) -> Array:
    """On the unconstrained scale. It is NaN for a draw that has rounded onto a limit, or past one.

    Raises `OutsideSupport` for a draw that breaks a constraint by more than rounding.
    """
    with np.errstate(all="ignore"):
        points = density.pack(draws)
        found = density(points)
        for name, values in density.natural(points, found.constrained).items():
            if name in density.transformed:
                _require_unchanged(name, draws[name], values, np.isfinite(found.value))
        ruled_out = np.flatnonzero(~np.isfinite(found.value) & ~np.isinf(points).any(1))
        if len(ruled_out):
            _require_near_support(density, {name: x[ruled_out[:50]] for name, x in draws.items()})
    return np.where(np.isfinite(found.value), found.value, np.nan)


def _require_unchanged(name: str, drawn: Array, restored: Array, usable: Array) -> None:
    """A transform drops what its constraint fixes, such as the last share of a simplex."""
    if not (usable.any() and drawn.size):
        return
    drawn, restored = (x[usable].reshape(usable.sum(), -1) for x in (drawn, restored))
    excess = abs(drawn - restored).max(1) / np.maximum(abs(drawn).sum(1), 1e-6)
    if excess.max() > 10 * SLACK:
        shown = np.array2string(
            drawn[excess.argmax()], precision=4, threshold=6, max_line_width=200
        )
        raise OutsideSupport(f"{name} has a draw that breaks its constraint: {shown}", excess.max())


def _require_near_support(density: LogDensity, draws: Values) -> None:
    rng = np.random.default_rng(0)

    def rescued(slack: float) -> Array:
        nudged = {name: x.repeat(ROUNDING_TRIALS, axis=0) for name, x in draws.items()}
        for name, x in nudged.items():
            if name not in density.graphs.discrete:
                nudged[name] = x + (slack * abs(x) + 1e-300) * rng.uniform(-1, 1, x.shape)
        return np.isfinite(density(density.pack(nudged)).value).reshape(-1, ROUNDING_TRIALS).any(1)

    if (near := rescued(SLACK)).all():
        return
    excess = next(
        (slack / 10 for slack in (1e-4, 1e-3, 1e-2, 1e-1) if rescued(slack).all()), np.inf
    )
    draw = {name: x[[near.argmin()]] for name, x in draws.items()}
    free = density.graphs.unconstrained(draw)
    shown = {
        name: np.array2string(x[0], precision=6, threshold=6, max_line_width=200)
        for name, x in draw.items()
    }
    for name, values in free.items():
        if np.isnan(values).any():
            kind = density.graphs.model.rvs_to_transforms[density.graphs.model[name]].name
            rule = "its ordering" if "order" in kind else "its prior"
            raise OutsideSupport(
                f"{name} has a draw of {shown[name]}, which {rule} rules out", excess
            )
    where = ", ".join(f"{name} = {text}" for name, text in list(shown.items())[:4])
    raise OutsideSupport(f"the model has a density of zero at a draw ({where})", excess)
