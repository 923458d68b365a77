"""Judge draws against a reference."""

from collections.abc import Mapping
from typing import Any

from conjugauge.analysis.checking.judge import judge
from conjugauge.analysis.checking.model_density import SampledModel
from conjugauge.analysis.checking.result import Result
from conjugauge.analysis.checking.verdict import Standards
from conjugauge.analysis.draws.trace import as_trace
from conjugauge.analysis.references.find import DEFAULT_BUDGET, Search, as_reference
from conjugauge.analysis.references.marginals import Marginals
from conjugauge.analysis.turns import turn


@turn()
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
    budget: int = DEFAULT_BUDGET,
    progress: bool = True,
) -> Result:
    """Say whether these draws come from the posterior.

    Parameters
    ----------
    draws
        A DataTree, a dict of (chain, draw, ...) arrays, a DataFrame with chain and draw columns,
        a netCDF file or CmdStan CSV files.
    exact
        A PyMC model, a reference, a posterior, or a dict of scipy.stats distributions by variable.
    alpha
        The chance that any test rejects correct draws.
    location_tolerance, spread_tolerance
        The errors that `agrees` rules out: in SD, and as a share of the SD.
    independent
        The elements of a dict of distributions are independent, which adds pooled and dependence
        tests.
    names
        {name in the reference: name in the draws}, where they differ.
    model
        The PyMC model that was sampled, so that a fault can be laid to it or to the sampler.
    budget
        For the search for a model's reference; see `reference`.
    """
    standards = Standards(alpha, location_tolerance, spread_tolerance)
    trace, names = as_trace(draws), names or {}
    if isinstance(exact, Mapping) and exact:
        reference = Marginals.of(exact, trace["posterior"].to_dataset(), independent, names)
    else:
        reference = as_reference(exact, Search(0, budget, progress))
    result = judge(trace, reference, standards, names)
    return result if model is None else SampledModel(model, reference, names).blame(result)
