"""The families by name, as files and the command line give them."""

from conjugauge.models.core.prior import Prior
from conjugauge.models.families.beta_bernoulli import BetaBernoulli
from conjugauge.models.families.dirichlet_categorical import DirichletCategorical
from conjugauge.models.families.dirichlet_multinomial import DirichletMultinomial
from conjugauge.models.families.discrete_coin import DiscreteCoin
from conjugauge.models.families.gamma_poisson import GammaPoisson
from conjugauge.models.families.linear_regression import LinearRegression
from conjugauge.models.families.normal_inverse_gamma import NormalInverseGamma
from conjugauge.models.families.normal_inverse_wishart import NormalInverseWishart
from conjugauge.models.families.normal_known_variance import NormalKnownVariance

FAMILIES: dict[str, type[Prior]] = {
    family.__name__: family  # type: ignore[type-abstract]
    for family in (
        BetaBernoulli,
        DiscreteCoin,
        DirichletCategorical,
        DirichletMultinomial,
        GammaPoisson,
        NormalKnownVariance,
        NormalInverseGamma,
        NormalInverseWishart,
        LinearRegression,
    )
}
