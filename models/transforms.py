"""Sampler coordinates that PyMC does not have. This module imports PyMC."""

from typing import Any

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform


class SinhLogOdds(Transform):
    """logit(theta) = sinh(u), which pulls in the long tails of a Beta with tiny shapes."""

    name = "sinh_logodds"

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.arcsinh(pt.log(value / (1 - value)))

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.sigmoid(pt.sinh(value))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        log_odds = pt.sinh(value)
        return pt.log(pt.cosh(value)) - pt.softplus(log_odds) - pt.softplus(-log_odds)
