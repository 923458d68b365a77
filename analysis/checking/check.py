"""Judge draws against an exact answer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from conjugauge.analysis.checking.judge import judge
from conjugauge.analysis.checking.model_density import SampledModel
from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.checking.verdict import Standards
from conjugauge.analysis.draws.trace import as_trace
from conjugauge.analysis.references.find import as_reference
from conjugauge.models.core.validation import is_pymc_model

AS_WRITTEN = (
    "This shows whether the draws match the model as written, not that the model is the one "
    "intended."
)


def check(
    draws: Any,
    exact: Any,
    *,
    alpha: float = 0.01,
    location_tolerance: float = 0.25,
    spread_tolerance: float = 0.25,
    independent: bool = False,
    names: Mapping[str, str] | None = None,
    model: Any = None,
) -> Result:
    """Say whether these draws come from the exact posterior.

    Parameters
    ----------
    draws
        A DataTree, a dict of (chain, draw, ...) arrays, a DataFrame with chain and draw columns,
        a netCDF file or CmdStan CSV files.
    exact
        A posterior, a PyMC model, or a dict of scipy.stats distributions by variable.
    alpha
        The chance that any test rejects correct draws.
    location_tolerance, spread_tolerance
        The errors that `agrees` rules out: in SD, and as a share of the SD.
    independent
        The elements of a dict of distributions are independent, which adds pooled and dependence
        tests.
    names
        {name in the exact answer: name in the draws}, where they differ.
    model
        The PyMC model that was sampled, so that a fault can be laid to it or to the sampler.
    """
    standards = Standards(alpha, location_tolerance, spread_tolerance)
    trace = as_trace(draws)
    reference = as_reference(exact, trace["posterior"].to_dataset(), independent, names or {})
    result = judge(trace, reference, standards, names or {})
    if is_pymc_model(exact):
        # The exact answer came from the model's own density, which leaves only the sampler.
        return about_own_model(result)
    return result if model is None else SampledModel(model, reference, names or {}).blame(result)


def about_own_model(result: Result) -> Result:
    fault = "sampler" if result.verdict == "disagrees" else None
    return replace(result, caveat=AS_WRITTEN, fault=fault)
