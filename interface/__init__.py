"""Conjugate Bayesian models in PyMC, with MCMC draws checked against the exact posterior."""

import lazy_loader

# PyMC and scikit-learn take seconds to import, so each name loads on first use.
# The names stand in __init__.pyi, where editors and type checkers read them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
