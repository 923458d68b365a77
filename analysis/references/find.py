"""Turn whatever a user gives as the exact answer into a `Reference`."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from conjugauge.analysis.references.marginals import Marginals
from conjugauge.models.core.closed_form import ClosedForm, posterior_of
from conjugauge.models.core.errors import InputError
from conjugauge.models.core.reference import Reference
from conjugauge.models.core.validation import is_pymc_model


def as_reference(
    exact: Any, dataset: xr.Dataset | None, independent: bool, names: Mapping[str, str]
) -> Reference:
    exact = posterior_of(exact)
    if is_pymc_model(exact):
        from conjugauge.analysis.references.conjugate import recognise

        return recognise(exact)
    if isinstance(exact, Mapping) and exact and dataset is not None:
        return Marginals.of(exact, dataset, independent, names)
    if isinstance(exact, ClosedForm) or (hasattr(exact, "pivots") and hasattr(exact, "scope")):
        return exact
    raise InputError(
        "the exact answer must be a posterior (call fit on a family), a PyMC model, or a dict of "
        f"scipy.stats distributions by variable; got {type(exact).__name__}"
    )
