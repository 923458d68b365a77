import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import conjugauge as cg


def test_cancer_is_decided_above_one_in_1001():
    loss = pd.DataFrame([[0, 1], [1000, 0]], ["well", "cancer"], ["well", "cancer"])
    chance = np.array([1 / 1002, 1 / 1000])
    decision = cg.decide(np.c_[chance, 1 - chance], loss, classes=["cancer", "well"])
    assert decision.choice.tolist() == [1, 0]
    assert decision.mean_loss(["cancer", "well"]) == approx(500.5)


def test_the_least_error_rate_of_two_normals():
    model = cg.GaussianClassifier(prediction="mle").fit([[-1], [1], [1], [3]], [0, 0, 1, 1])
    assert model.predict_proba([[1]])[0] == approx([0.5, 0.5])
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=200_000)
    decision = cg.decide(model.predict_proba(rng.normal(2 * truth)[:, None]))
    assert [decision.error_rate(), decision.error_rate(truth)] == approx([0.1587] * 2, abs=0.003)
    curve = decision.rejection_curve()
    assert curve["error_rate"].iloc[0] == approx(decision.error_rate())
    assert curve["error_rate"].is_monotonic_decreasing


@given(st.integers(0, 999), st.floats(0, 3))
def test_no_action_beats_the_decision(seed, cost):
    rng = np.random.default_rng(seed)
    proba, loss = rng.dirichlet(np.ones(3), 5), rng.uniform(0, 4, (3, 3))
    decision = cg.decide(proba, loss, cost)
    for row, chances in enumerate(proba):
        risks = [
            sum(chances[true] * loss[true, decided] for true in range(3)) for decided in range(3)
        ]
        assert decision.expected_loss[row] == approx(min(*risks, cost))
        assert decision.choice[row] == np.argmin(risks)
        assert decision.rejected[row] == (cost < min(risks))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"proba": [[0.9, 0.9]]}, "summing to 1"),
        ({"loss": np.ones((3, 3))}, "2 x 2"),
        ({"loss": pd.DataFrame(np.eye(2), list("ab"), list("ab"))}, "needs classes="),
        (
            {"loss": pd.DataFrame(np.eye(2), list("ab"), list("ab")), "classes": list("ac")},
            "must name",
        ),
        ({"reject_cost": -1}, "negative"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(cg.InputError, match=message):
        cg.decide(**{"proba": [[0.5, 0.5]], **options})
