"""nutpie on the log density that the reference has compiled, so that `verify` compiles once.

The two share the model's code and nothing else. The starts and settings are those of `pm.sample`.
"""

import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, patch_nutpie_idata
from threadpoolctl import threadpool_limits

from conjugauge.analysis.references.compiled import LogDensity
from conjugauge.analysis.references.compiled_deterministics import CompiledDeterministics
from conjugauge.analysis.references.model import ModelGraphs
from conjugauge.analysis.sampling.nuts import nutpie_model, running_nuts
from conjugauge.analysis.sampling.samplers import naming_the_cause, quiet
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.errors import InputError


@dataclass(frozen=True)
class CompiledModel:
    density: LogDensity
    deterministics: CompiledDeterministics | None

    def nutpie_trace(self, *, chains: int, draws: int, **options: Any) -> xr.DataTree:
        density, model, lock = self.density, self.density.graphs.model, threading.Lock()

        def start(seed: int) -> Array:
            with lock, np.errstate(all="ignore"):
                values = density.graphs.draw_start(seed)
                return density.pack({name: np.asarray(x)[None] for name, x in values.items()})[0]

        began, compiled = time.perf_counter(), nutpie_model([density.compiled], start)
        with quiet(), naming_the_cause(), threadpool_limits(1):
            with running_nuts(compiled, chains=chains, draws=draws, **options) as running:
                trace = running.wait()
            seconds, points = time.perf_counter() - began, trace["posterior"]["point"].to_numpy()
            free = density.natural(points.reshape(chains * draws, -1))
            values = free | self.deterministics(free) if self.deterministics else free
        coords, dims = coords_and_dims_for_inferencedata(model)
        by_chain = {name: x.reshape(chains, draws, *x.shape[1:]) for name, x in values.items()}
        trace["posterior"] = dict_to_dataset(
            by_chain, coords=coords, dims=dims, sample_dims=["chain", "draw"]
        )
        patch_nutpie_idata(trace, model, seconds)
        return trace


def for_nutpie(graphs: ModelGraphs, density: LogDensity | None) -> Any:
    """What to sample: the model, compiled where that can stand in for `pm.sample`.

    `density` is used if it is already compiled.
    """
    if graphs.discrete or graphs.angles or graphs.has_changed:
        return graphs.model
    names = list(graphs.deterministics)
    try:
        density = density or LogDensity(graphs)
        deterministics = CompiledDeterministics(graphs, names) if names else None
    except InputError:
        raise
    except Exception:
        # `pm.sample` has its own ways, and its own words for what it cannot do.
        return graphs.model
    return CompiledModel(density, deterministics) if density.has_gradient else graphs.model
