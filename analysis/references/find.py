"""Turn whatever a user gives into a `Reference`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from conjugauge.analysis.draws.trace import as_trace
from conjugauge.analysis.turns import turn
from conjugauge.models.core.closed_form import posterior_of
from conjugauge.models.core.errors import InputError, UndefinedError
from conjugauge.models.core.validation import checked_seed, is_pymc_model, require_counts

DEFAULT_BUDGET = 2_000_000


@turn()
def reference(
    source: Any,
    *,
    seed: int = 0,
    budget: int = DEFAULT_BUDGET,
    var_names: Sequence[str] | None = None,
    progress: bool = True,
) -> Any:
    """The posterior of a model, found without MCMC; or trusted draws, to check others against.

    A model's is a closed form where it has one, and otherwise a certified importance sample. If
    neither can be had, or if the draws are unhealthy, this raises `UndefinedError` with the cause.

    Parameters
    ----------
    source
        A PyMC or Bambi model, or draws in any form that `check` takes. A posterior or a fitted
        classifier is its own reference.
    seed
        The same seed gives the same reference.
    budget
        The most evaluations of the log density and its gradient that the search may use.
    var_names
        Which variables of trusted draws to keep; by default, all.
    """
    source = posterior_of(source)
    if not (is_model(source) or hasattr(source, "pivots")):
        from conjugauge.analysis.references.trusted import TrustedDraws

        return TrustedDraws(
            as_trace(source), [var_names] if isinstance(var_names, str) else var_names
        )
    if var_names is not None:
        raise InputError(
            "var_names goes with trusted draws; a model's reference has all its variables"
        )
    found = as_reference(source, Search(seed, budget, progress))
    if getattr(found, "method", "") is None:
        raise UndefinedError(f"no reference was certified for this model: {found.cause}")
    return found


def is_model(candidate: Any) -> bool:
    return is_pymc_model(candidate) or _is_bambi_model(candidate)


def _is_bambi_model(candidate: Any) -> bool:
    bambi = sys.modules.get("bambi")
    return bambi is not None and isinstance(candidate, bambi.Model)


@dataclass(frozen=True)
class Search:
    """How a model's reference is searched for."""

    seed: int = 0
    budget: int = DEFAULT_BUDGET
    progress: bool = True

    def __post_init__(self) -> None:
        checked_seed(self.seed)
        require_counts(budget=self.budget)


def as_reference(given: Any, search: Search) -> Any:
    given = posterior_of(given)
    if is_model(given):
        return _of_model(given, search)
    if hasattr(given, "pivots") and hasattr(given, "scope"):
        return given
    raise InputError(
        "the reference must be a posterior (call fit on a family), a PyMC or Bambi model, what "
        f"`reference` returns (which takes trusted draws), or a dict of scipy.stats distributions "
        f"by variable; got {type(given).__name__}"
    )


def _of_model(model: Any, search: Search) -> Any:
    # These import PyMC, which a check against a closed form does without.
    from conjugauge.analysis.references.bambi_model import BambiGraphs
    from conjugauge.analysis.references.compiled import LogDensity, NoReference
    from conjugauge.analysis.references.conjugate.search import closed_form
    from conjugauge.analysis.references.model import ModelGraphs, cause_of
    from conjugauge.analysis.references.numerical.reference import numerical_reference
    from conjugauge.analysis.references.unreferenced import Unreferenced

    graphs = BambiGraphs(model) if _is_bambi_model(model) else ModelGraphs(model)
    if not isinstance(graphs, BambiGraphs) and (exact := closed_form(graphs)) is not None:
        return exact
    try:
        density = LogDensity(graphs)
    except InputError:
        raise
    except Exception as error:
        return Unreferenced(
            graphs, None, str(error) if isinstance(error, NoReference) else cause_of(error)
        )
    try:
        return numerical_reference(density, search.seed or 0, search.budget, search.progress)
    except NoReference as cause:
        return Unreferenced(graphs, density, str(cause))
