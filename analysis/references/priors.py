"""What a model's priors say: draws from them, and whether the joint density is normalised."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from pytensor.graph.traversal import ancestors

from conjugauge.analysis.references.model import ModelGraphs, start_function
from conjugauge.models.core.arrays import Array

IMPROPER = ("FlatRV", "HalfFlatRV", "ICARRV")
# PyMC leaves out the constant of this density.
UNNORMALISED = ("CARRV",)
# These may cut off some of a prior, even as its usual transform.
NARROWING = ("interval", "cholesky-cov-packed")
NARROWING_DRAWS = 500


def prior_draws(graphs: ModelGraphs, count: int, rng: np.random.Generator) -> dict[str, Array]:
    """On the unconstrained scale, with NaN where a transform rules the draw out.

    A variable whose prior cannot be drawn from stays at its usual starting value.
    """
    model = graphs.model
    undrawable = [rv for rv in model.free_RVs if _holds(rv, IMPROPER, model) or _is_custom(rv)]
    strategies: Any = {
        rv: "support_point" if rv in undrawable else "prior" for rv in model.free_RVs
    }
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        draw = start_function(model, overrides=strategies)
        found = []
        for seed in rng.integers(2**30, size=count):
            # A prior can give its child a parameter that NumPy refuses, or have no way to draw.
            with suppress(Exception):
                found.append(list(draw(seed).values()))
    return {
        name: np.array(own)
        for name, own in zip(graphs.shapes, zip(*found, strict=True), strict=False)
    }


def is_hierarchical(model: pm.Model) -> bool:
    return any(parents(rv, model) for rv in model.free_RVs)


def parents(rv: Any, model: pm.Model) -> list[Any]:
    free = set(model.free_RVs)
    return [own for own in ancestors(rv.owner.inputs, blockers=free) if own in free]


def may_be_improper(model: pm.Model) -> str | None:
    """What keeps the priors from guaranteeing a proper posterior, if anything does."""
    for rv in model.basic_RVs:
        if _holds(rv, IMPROPER, model):
            return f"{rv.name} has a flat prior"
        if _is_custom(rv) and rv in model.free_RVs:
            return f"{rv.name} has a custom density, which need not integrate to 1"
    return f"the model has a Potential ({model.potentials[0].name})" if model.potentials else None


def why_unnormalised(graphs: ModelGraphs) -> str | None:
    """Why the integral of the model's density is no evidence, if it is none."""
    model = graphs.model
    if cause := may_be_improper(model):
        return cause
    for rv in model.free_RVs:
        if _holds(rv, UNNORMALISED, model):
            return f"PyMC does not normalise the prior of {rv.name}"
    chosen = [rv.name for rv in model.free_RVs if not _has_its_usual_transform(rv, model)]
    draws = prior_draws(graphs, NARROWING_DRAWS, np.random.default_rng(0)) if chosen else {}
    for name in chosen:
        if name not in draws or np.isnan(draws[name]).any():
            return f"the transform of {name} narrows the support of its prior"
    return None


def _has_its_usual_transform(rv: Any, model: pm.Model) -> bool:
    own, usual = model.rvs_to_transforms[rv], transforms._default_transform(rv.owner.op, rv)
    return own is None or (type(own) is type(usual) and own.name not in NARROWING)


def _holds(rv: Any, operations: Sequence[str], model: pm.Model) -> bool:
    """In its own distribution, or in one that it is built from, such as a time series' start."""
    others = set(model.basic_RVs) - {rv}
    nodes = (
        own.owner for own in ancestors([rv], blockers=others) if own.owner and own not in others
    )
    return any(type(getattr(node.op, "core_op", node.op)).__name__ in operations for node in nodes)


def _is_custom(rv: Any) -> bool:
    """It was given by a log density alone."""
    return "CustomDistRV" in (kind.__name__ for kind in type(rv.owner.op).__mro__)
