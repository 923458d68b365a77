import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import xarray as xr

import conjugauge as cg


def outcome(seed):
    x = np.random.default_rng(seed).normal(size=(30, 1 + seed))
    result = cg.verify(cg.NaiveBayes().fit(x, np.arange(30) % 2), seed=seed)
    return result.verdict, result.density_gap, result.trace["posterior"]["mu"].to_numpy().tolist()


def test_threads_get_the_results_of_a_loop():
    settings, interval = (pytensor.config.mode, pytensor.config.cxx), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(outcome, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert found == list(map(outcome, range(8)))
    assert (pytensor.config.mode, pytensor.config.cxx) == settings


def test_a_users_sampler_may_sample_in_threads_of_its_own():
    posterior = cg.BetaBernoulli(2, 2).fit([1, 1, 0])

    def chain(seed):
        return cg.sample(posterior, chains=1, seed=seed)["posterior"].to_dataset()

    def sampler(model, chains, draws, seed):
        pool = ThreadPoolExecutor(2)
        joined = xr.concat(list(pool.map(chain, range(chains), timeout=60)), "chain")
        return {"theta": joined["theta"].to_numpy()}

    assert cg.verify(posterior, sampler=sampler, seed=1).verdict == "agrees"
