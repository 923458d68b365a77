"""The values of --model. This module imports nothing slow."""

CLASSIFIERS = {
    "naive-bayes": None,
    "gaussian-full": "full",
    "gaussian-shared": "shared",
    "gaussian-diagonal": "diagonal",
}

FAMILY_MODELS = {
    "regression": "LinearRegression",
    "beta-bernoulli": "BetaBernoulli",
    "discrete-coin": "DiscreteCoin",
    "dirichlet-categorical": "DirichletCategorical",
    "gamma-poisson": "GammaPoisson",
    "normal-known-variance": "NormalKnownVariance",
    "normal-inverse-gamma": "NormalInverseGamma",
}

MODELS = ("auto", *CLASSIFIERS, *FAMILY_MODELS)
