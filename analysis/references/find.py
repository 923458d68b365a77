"""Turn whatever a user gives into a `Reference`."""

from dataclasses import dataclass
from typing import Any

from conjugauge.models.core.closed_form import posterior_of
from conjugauge.models.core.errors import InputError, UndefinedError
from conjugauge.models.core.validation import checked_seed, is_pymc_model, require_counts

DEFAULT_BUDGET = 2_000_000


def reference(
    source: Any, *, seed: int = 0, budget: int = DEFAULT_BUDGET, progress: bool = True
) -> Any:
    """The posterior of a PyMC model, found without MCMC.

    It is a closed form where the model has one, and otherwise a certified importance sample. If
    neither can be had, this raises `UndefinedError` with the cause.

    Parameters
    ----------
    source
        A PyMC model. A posterior or a fitted classifier is its own reference.
    seed
        The same seed gives the same reference.
    budget
        The most evaluations of the log density and its gradient that the search may use.
    """
    found = as_reference(source, Search(seed, budget, progress))
    if getattr(found, "method", "") is None:
        raise UndefinedError(f"no reference was certified for this model: {found.cause}")
    return found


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
    if is_pymc_model(given):
        return _of_model(given, search)
    if hasattr(given, "pivots") and hasattr(given, "scope"):
        return given
    raise InputError(
        "the reference must be a posterior (call fit on a family), a PyMC model, or a dict of "
        f"scipy.stats distributions by variable; got {type(given).__name__}"
    )


def _of_model(model: Any, search: Search) -> Any:
    # These import PyMC, which a check against a closed form does without.
    from conjugauge.analysis.references.compiled import LogDensity, NoReference
    from conjugauge.analysis.references.conjugate.search import closed_form
    from conjugauge.analysis.references.model import ModelGraphs, cause_of
    from conjugauge.analysis.references.numerical.reference import numerical_reference
    from conjugauge.analysis.references.unreferenced import Unreferenced

    graphs = ModelGraphs(model)
    if (exact := closed_form(graphs)) is not None:
        return exact
    try:
        density = LogDensity(graphs)
    except Exception as error:
        return Unreferenced(
            graphs, None, str(error) if isinstance(error, NoReference) else cause_of(error)
        )
    try:
        return numerical_reference(density, search.seed or 0, search.budget, search.progress)
    except NoReference as cause:
        return Unreferenced(graphs, density, str(cause))
