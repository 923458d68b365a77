"""One small Metropolis-Hastings sampler, and four copies of it that each have a classic bug.

They take a model with one scalar variable, and walk on PyMC's unconstrained scale.
"""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph

WARM_UP = 400
# Below the usual 0.44, as in samplers that are tuned for many dimensions.
ACCEPTANCE = 0.25
# The mean of a proposed step, in units of its SD, so the proposal is not symmetric.
DRIFT = 0.5


def _functions(model, jacobian):
    """The log density and the natural value, each for all chains at once."""
    [variable], [value] = model.free_RVs, model.value_vars
    [natural] = model.replace_rvs_by_values([variable])
    points = pt.vector()
    graphs = vectorize_graph([model.logp(jacobian=jacobian), natural], {value: points})
    return [pytensor.function([points], graph, mode="FAST_COMPILE") for graph in graphs]


def _walk(model, chains, steps, seed, *, hastings=True, jacobian=True):
    """Every state as (chain, warm-up + steps), and whether it was a move."""
    log_density, natural = _functions(model, jacobian)
    rng = np.random.default_rng(seed)
    here = rng.uniform(-1, 1, chains)
    density, scale = log_density(here), 1.0
    states, moved = np.empty((chains, WARM_UP + steps)), np.empty((chains, WARM_UP + steps), bool)
    for step in range(WARM_UP + steps):
        forward = rng.standard_normal(chains)
        there = here + scale * (DRIFT + forward)
        backward = (here - there) / scale - DRIFT
        with np.errstate(all="ignore"):
            proposed = log_density(there)
            log_ratio = proposed - density + hastings * (forward**2 - backward**2) / 2
        accepted = np.log(rng.random(chains)) < log_ratio
        here, density = np.where(accepted, there, here), np.where(accepted, proposed, density)
        states[:, step], moved[:, step] = here, accepted
        if step < WARM_UP:
            scale *= np.exp((accepted.mean() - ACCEPTANCE) / 10)
    return natural(states.ravel()).reshape(states.shape), moved


def _named(model, draws):
    return {model.free_RVs[0].name: np.asarray(draws)}


def correct(model, chains, draws, seed):
    states, _ = _walk(model, chains, draws, seed)
    return _named(model, states[:, WARM_UP:])


def no_hastings_correction(model, chains, draws, seed):
    states, _ = _walk(model, chains, draws, seed, hastings=False)
    return _named(model, states[:, WARM_UP:])


def no_jacobian(model, chains, draws, seed):
    states, _ = _walk(model, chains, draws, seed, jacobian=False)
    return _named(model, states[:, WARM_UP:])


def rejections_dropped(model, chains, draws, seed):
    states, moved = (x[:, WARM_UP:] for x in _walk(model, chains, draws, seed))
    shortest = moved.sum(1).min()
    return _named(model, [own[mask][:shortest] for own, mask in zip(states, moved, strict=True)])


def adaptation_kept(model, chains, draws, seed):
    states, _ = _walk(model, chains, draws, seed)
    return _named(model, states[:, :draws])
