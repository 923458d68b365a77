import numpy as np
import pytest
from scipy.signal import lfilter

import conjugauge as cg


def run(seed, draws=1000, memory=0.3):
    """A correct Markov chain on a skewed scalar, a correlated pair and a count."""
    noise = np.random.default_rng(seed).normal(size=(4, draws + 200, 4))
    z = lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=1)[:, 200:]
    return {
        "scale": np.exp(z[..., 0]),
        "pair": z[..., 1:3] @ [[1, 0.8], [0, 0.6]],
        "count": np.digitize(z[..., 3], [-1, 0, 1]),
    }


def test_two_correct_runs_agree_as_far_as_the_trusted_one_goes():
    result = cg.check(run(1), cg.reference(run(2)))
    assert (result.verdict, result.method) == ("agrees", "draws")
    assert "only as good as" in str(result)


def test_a_short_trusted_run_has_its_own_error_counted():
    verdicts = [
        cg.check(run(seed, 4000), cg.reference(run(100 + seed, 500))).verdict for seed in range(20)
    ]
    assert verdicts.count("disagrees") <= 1


def test_a_wrong_margin_and_a_wrong_correlation_disagree():
    draws, reference = run(1), cg.reference(run(2))
    assert "scale" in cg.check(draws | {"scale": 1.3 * draws["scale"]}, reference).reason
    unpaired = np.stack([draws["pair"][..., 0], run(3)["pair"][..., 1]], -1)
    assert cg.check(draws | {"pair": unpaired}, reference).verdict == "disagrees"


@pytest.mark.parametrize(
    ("scale", "cause"),
    [
        (run(1, memory=0.99)["scale"], "have not mixed"),
        (run(1)["scale"] * np.array([[1], [1], [1], [9]]), "different regions"),
        (np.ones((4, 1000)) * 0.3, "never moves"),
        (np.tile(run(1)["scale"][0], (4, 1)), "repeat each other"),
    ],
)
def test_unhealthy_trusted_draws_are_refused(scale, cause):
    with pytest.raises(cg.UndefinedError, match=cause):
        cg.reference({"scale": scale})
