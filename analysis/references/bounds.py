"""Where a variable's transform lets a sampler put it."""

from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import Constant

from conjugauge.analysis.references.flatten import Flattener, NotRecognised
from conjugauge.models.core.arrays import Array

# By name, since pymc.dims has classes of its own for the same transforms.
SUPPORTS = {
    "LogTransform": "positive",
    "LogExpM1": "positive",
    "LogOddsTransform": "unit",
    "SimplexTransform": "simplex",
    "CholeskyCovTransform": "matrix",
}

BOUNDS = {"real": (-np.inf, np.inf), "positive": (0, np.inf), "unit": (0, 1)}


def transform_of(model: pm.Model, rv: Any) -> Any:
    return model.rvs_to_transforms[rv] or transforms._default_transform(rv.owner.op, rv)


def bounds(model: pm.Model, rv: Any) -> tuple[Array, Array]:
    """The variable's fixed lower and upper bounds, infinite where it has none."""
    transform = transform_of(model, rv)
    support = SUPPORTS.get(type(transform).__name__, "real")
    limits = list(BOUNDS.get("unit" if support == "simplex" else support, BOUNDS["real"]))
    if isinstance(transform, IntervalTransform):
        for side, limit in enumerate(transform.get_a_and_b(rv.owner.inputs)[:2]):
            with suppress(NotRecognised):
                [fixed] = Flattener({})([pt.as_tensor(limit)])
                if isinstance(fixed, Constant):
                    limits[side] = fixed.data
    return np.asarray(limits[0], dtype=float), np.asarray(limits[1], dtype=float)
