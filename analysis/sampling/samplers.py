"""The samplers, each a function from a PyMC model to a trace. This module imports PyMC."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr

from conjugauge.analysis.draws.trace import as_trace
from conjugauge.analysis.turns import turn
from conjugauge.models.core.errors import InputError, require_choice
from conjugauge.models.numerics.threads import cores

type Sampler = str | Callable[[pm.Model, int, int, int], Any]

SAMPLERS = ("nutpie", "pymc", "metropolis", "slice", "advi", "numpyro")
# Steps and learning rate: the first stage finds the posterior, and the others settle in it.
ADVI_STAGES = ((10_000, 0.1), (10_000, 0.005), (10_000, 0.0003))


def sampler_name(sampler: Sampler) -> str:
    if callable(sampler):
        return getattr(sampler, "__name__", type(sampler).__name__)
    require_choice("sampler", sampler, SAMPLERS)
    if sampler == "numpyro" and find_spec("numpyro") is None:
        raise InputError("NumPyro is an optional extra; install conjugauge with [numpyro]")
    return sampler


def run_sampler(
    model: pm.Model,
    sampler: Sampler,
    chains: int,
    draws: int,
    seed: int,
    *,
    target_accept: float | None = None,
    **options: Any,
) -> xr.DataTree:
    """`options` go to `pm.sample`."""
    if callable(sampler):
        with turn(held=False):
            return as_trace(sampler(model, chains, draws, seed))
    with model, quiet(), repeatable(), naming_the_cause():
        if sampler == "advi":
            return _advi(chains, draws, seed)
        if sampler in ("metropolis", "slice"):
            if model.continuous_value_vars:
                step = pm.Metropolis if sampler == "metropolis" else pm.Slice
                options["step"] = step(model.continuous_value_vars)
            sampler = "pymc"
        elif model.discrete_value_vars:
            # No gradient sampler moves a discrete variable, so PyMC assigns its own steps.
            sampler = "pymc"
        elif target_accept is not None:
            options["nuts"] = {"target_accept": target_accept}
        trace = pm.sample(
            draws,
            chains=chains,
            random_seed=seed,
            nuts_sampler=sampler,
            cores=None
            if sampler == "numpyro"
            else min(chains, cores())
            if sampler == "nutpie"
            else 1,
            progressbar=False,
            quiet=True,
            compute_convergence_checks=False,
            **options,
        )
    # PyMC swallows an interrupt and hands back what it has.
    if (trace["posterior"].sizes["chain"], trace["posterior"].sizes["draw"]) != (chains, draws):
        raise KeyboardInterrupt
    return trace


def repeatable() -> Any:
    """Fast maths rounds differently once code is cached, which would change a seed's draws."""
    return pytensor.config.change_flags(numba__fastmath=False)


def double_precision() -> Any:
    """For our own models, whatever the user has chosen for theirs."""
    return pytensor.config.change_flags(floatX="float64")


def _advi(chains: int, draws: int, seed: int) -> xr.DataTree:
    """One mean-field fit, whose independent draws are dealt into chains."""
    inference = pm.ADVI(random_seed=seed)
    for steps, rate in ADVI_STAGES:
        fitted = inference.fit(steps, obj_optimizer=pm.adam(learning_rate=rate), progressbar=False)
    flat = fitted.sample(chains * draws, random_seed=seed)["posterior"].to_dataset()
    rows = xr.DataArray(np.arange(chains * draws).reshape(chains, draws), dims=("chain", "draw"))
    dealt = flat.isel(chain=0, drop=True).drop_vars("draw").rename(draw="row").isel(row=rows)
    return xr.DataTree.from_dict({"posterior": dealt})


@contextmanager
def quiet() -> Iterator[None]:
    """Overflows in warm-up are routine, and the check reports on everything that matters."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def naming_the_cause() -> Iterator[None]:
    """A model that no chain can start in is bad input, whichever sampler finds that out."""
    try:
        yield
    except RuntimeError as error:
        first = " ".join(str(error).split())[:400]
        raise InputError(f"the sampler could not run on this model: {first}") from error
