"""The sections on a user's model, by title, in the order of the page."""

from typing import Any

from conjugauge.analysis.report.own_model import description, leave_one_out, predictive, sensitivity
from conjugauge.analysis.report.own_model.context import ModelContext

__all__ = ["FIT", "MODEL", "ModelContext"]

MODEL: Any = {
    "Data and model": description.model_section,
    "Estimates": description.estimates,
    "Prior predictive": predictive.prior_predictive,
}
FIT: Any = {
    "Posterior predictive": predictive.posterior_predictive,
    "Prior sensitivity": sensitivity.prior_sensitivity,
    "Leave-one-out": leave_one_out.leave_one_out,
}
