"""The families by name, as files and the command line give them."""

from .beta_bernoulli import BetaBernoulli
from .dirichlet_categorical import DirichletCategorical
from .dirichlet_multinomial import DirichletMultinomial
from .discrete_coin import DiscreteCoin
from .family import Family
from .gamma_poisson import GammaPoisson
from .linear_regression import LinearRegression
from .normal_inverse_gamma import NormalInverseGamma
from .normal_inverse_wishart import NormalInverseWishart
from .normal_known_variance import NormalKnownVariance

FAMILIES: dict[str, type[Family]] = {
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
