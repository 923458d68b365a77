"""What the sections on a user's model share: its posterior draws, and PyMC's groups for them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.draws.alignment import aligned
from conjugauge.analysis.report.content import LeftOut
from conjugauge.analysis.report.pages import plot_label
from conjugauge.analysis.sampling.samplers import quiet
from conjugauge.models.core.arrays import Array, Values

DRAWS = 4_000
FIT_DRAWS, LEAST_FIT_DRAWS = 1_000, 201
FIT_VALUES = 5_000_000
MAX_OBSERVATIONS = 200_000
MOST_OBSERVED_VARIABLES = 6


@dataclass(frozen=True, eq=False)
class ModelContext:
    reference: Any
    result: Result | None
    plots: bool
    seed: int

    @property
    def model(self) -> pm.Model:
        return self.reference.graphs.model

    @property
    def source(self) -> str:
        return "the reference" if self.reference.method else "the sampler's draws"

    @cached_property
    def draws(self) -> Values:
        """In random order, and from the reference, which a faulty sampler cannot disturb."""
        rng = np.random.default_rng(self.seed)
        if self.reference.method:
            return self.reference.random(
                rng, int(np.clip(FIT_VALUES // self.reference.size, LEAST_FIT_DRAWS, DRAWS))
            )
        assert self.result is not None
        sampled = self.result.trace["posterior"].to_dataset()
        values = aligned(sampled, self.reference.variables, self.result.names)
        chain, draw = np.divmod(
            rng.permutation(self.result.chains * self.result.draws)[:DRAWS], self.result.draws
        )
        if len(draw) < LEAST_FIT_DRAWS or any(
            own.kind == "support" for own in self.result.findings
        ):
            raise LeftOut(
                "there is no reference, and the draws are too few or outside the model's support"
            )
        return {name: x[chain, draw] for name, x in values.items()}

    def posterior(self, count: int) -> xr.DataTree:
        """The first draws, in the model's own free variables."""
        graphs = self.reference.graphs
        if graphs.has_changed:
            raise LeftOut("the model or its data have changed since its reference was found")
        values = graphs.unreported({name: x[:count] for name, x in self.draws.items()})
        arrays = {
            name: (
                ("chain", "draw", *(axis.name for axis in axes)),
                values[name][None].astype(self.model[name].dtype),
            )
            for name, axes in graphs.variables.items()
        }
        draws = np.arange(min(count, len(next(iter(values.values())))))
        return xr.DataTree.from_dict(
            {"posterior": xr.Dataset(arrays, {"chain": [0], "draw": draws})}
        )

    @cached_property
    def observed(self) -> dict[str, Array]:
        from pymc.backends.arviz import find_observations

        found = {
            name: np.asarray(x) for name, x in find_observations(self.model).items() if np.size(x)
        }
        if not found:
            raise LeftOut("the model has no observed variable")
        if sum(x.size for x in found.values()) > MAX_OBSERVATIONS:
            raise LeftOut(f"the model has more than {MAX_OBSERVATIONS:,} observations")
        return dict(list(found.items())[:MOST_OBSERVED_VARIABLES])

    @cached_property
    def fit_draws(self) -> xr.DataTree:
        size = sum(x.size for x in self.observed.values())
        return self.posterior(int(np.clip(FIT_VALUES // size, LEAST_FIT_DRAWS, FIT_DRAWS)))

    @cached_property
    def predictive(self) -> xr.Dataset:
        with self.pymc("simulate the observations"):
            return pm.sample_posterior_predictive(
                self.fit_draws,
                self.model,
                var_names=list(self.observed),
                random_seed=self.seed,
                progressbar=False,
                compile_kwargs=self.compiling,
            )["posterior_predictive"].to_dataset()

    @cached_property
    def compiling(self) -> dict[str, Any]:
        """A thousand calls take less time than compiling does, unless the model loops."""
        owners = (
            own.owner.op
            for own in ancestors(self.model.basic_RVs + self.model.potentials)
            if own.owner
        )
        loops = any(type(op).__name__ in ("Scan", "AutoRegressiveRV", "GARCH11RV") for op in owners)
        return {"mode": "NUMBA" if loops else "FAST_COMPILE"}

    @contextmanager
    def pymc(self, task: str) -> Iterator[None]:
        """A model may hold any code, and a section that it breaks must not break the page."""
        # PyMC cannot copy a model that has initial values, which play no part here.
        initial = self.model.rvs_to_initial_values
        self.model.rvs_to_initial_values = dict.fromkeys(initial)
        try:
            with quiet(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except (LeftOut, MemoryError):
            raise
        except Exception as error:
            cause = plot_label(" ".join(str(error).split()), 120)
            raise LeftOut(
                f"PyMC or ArviZ could not {task} ({type(error).__name__}: {cause})"
            ) from error
        finally:
            self.model.rvs_to_initial_values = initial
