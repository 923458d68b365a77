"""What holds for every family in the registry."""

import numpy as np
import pytest
from cases import CASES, GROUPS, ROWS, WEIGHTS
from densities import assert_three_densities_match, row_density
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import conjugauge as cg
from conjugauge.testing import assert_agrees

pytestmark = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def assert_same_posterior(first, second):
    for name in first.variables:
        assert_allclose(first[name].mean(), second[name].mean(), rtol=1e-9)
        assert_allclose(first[name].std(), second[name].std(), rtol=1e-9)
    assert first.log_evidence == pytest.approx(second.log_evidence, rel=1e-9)


def test_mcmc_agrees(case):
    result = assert_agrees(case.fit(), seed=1)
    assert result.scope == "joint"
    assert result.density_gap < 1e-6


def test_exact_draws_agree_and_have_the_marginal_moments(case):
    posterior = case.fit(by=GROUPS)
    trace = posterior.draw(draws=2000, seed=1)
    assert_agrees(trace, posterior)
    for name in posterior.variables:
        draws, distribution = trace["posterior"][name].to_numpy(), posterior[name]
        assert (
            abs(draws.mean((0, 1)) - distribution.mean()) < 4.5 * distribution.std() / 8000**0.5
        ).all()


def test_row_fast_and_exact_densities_match_after_merging(case):
    posterior = case.fit(slice(7)).update(*case.rows(slice(7, None)))
    assert_three_densities_match(posterior, case.data)


def test_densities_match_with_groups_and_weights(case):
    options = {"by": GROUPS, "weights": WEIGHTS}
    assert_three_densities_match(case.fit(**options), case.data, **options)


@given(
    cuts=st.lists(st.integers(1, ROWS - 1), min_size=1, max_size=4, unique=True),
    grouped=st.booleans(),
)
def test_batches_equal_one_fit(case, cuts, grouped):
    def groups(chosen):
        return {"by": GROUPS[chosen]} if grouped else {}

    first, *rest = np.split(np.arange(ROWS), sorted(cuts))
    posterior = case.fit(first, **groups(first))
    for batch in rest:
        posterior = posterior.update(*case.rows(batch), **groups(batch))
    assert_same_posterior(posterior, case.fit(**groups(slice(None))))


def test_weights_are_repeated_rows(case):
    assert_same_posterior(case.fit(weights=WEIGHTS), case.fit(np.repeat(np.arange(ROWS), WEIGHTS)))


def test_a_group_is_its_own_fit(case):
    assert_same_posterior(case.fit(by=GROUPS).group("b"), case.fit(GROUPS == "b"))


def test_evidence_is_the_product_of_sequential_predictives(case):
    steps = [case.fit(slice(i)).log_predictive(*case.rows(slice(i, i + 1))) for i in range(ROWS)]
    assert np.sum(steps) == pytest.approx(case.fit().log_evidence, rel=1e-10)


def test_evidence_normalises_the_textbook_model(case):
    posterior = case.fit()
    values = posterior.random(np.random.default_rng(0), 2)
    joint = row_density(posterior.to_pymc(data=case.data), values)
    if isinstance(case.family, cg.DirichletMultinomial):
        from scipy.special import gammaln

        joint -= np.sum(gammaln(np.nansum(case.x, 1) + 1)) - np.nansum(gammaln(case.x + 1))
    assert_allclose(joint - posterior.log_density(values), posterior.log_evidence, rtol=1e-7)


def _maximum(objective, like):
    """Search freely, with each variable mapped into its support."""
    edges = np.cumsum([np.size(x) for x in like.values()])

    def values(vector):
        found = {}
        for (name, x), part in zip(like.items(), np.split(vector, edges[:-1]), strict=True):
            part = part.reshape(np.shape(x))
            if name == "Sigma":
                part = (np.eye(len(part)) + np.tril(part)) @ (np.eye(len(part)) + np.tril(part)).T
            elif name in ("theta", "p", "rate", "sigma2"):
                part = np.exp(part)
                part = part / {"theta": 1 + part, "p": part.sum()}.get(name, 1)
            found[name] = np.asarray(part)
        return found

    return values(
        optimize.minimize(lambda v: -objective(values(v)), np.zeros(edges[-1]), tol=1e-9).x
    )


def test_map_is_the_numerical_optimum(case):
    posterior = case.fit()
    mode = posterior.map()
    if case.family.discrete:
        points = np.array([0.5, 0.75])
        assert mode["theta"] == points[posterior.log_density({"theta": points}).argmax()]
        return
    found = _maximum(
        lambda own: posterior.log_density({k: x[None] for k, x in own.items()})[0], mode
    )
    for name, value in mode.items():
        assert_allclose(found[name], value, rtol=1e-3, atol=1e-4)


def test_ml_is_the_numerical_optimum(case):
    posterior = case.fit()
    [(factor, rows, _)] = posterior.observations(case.data)
    found = _maximum(
        lambda own: factor.posterior.likelihood(own).log_prob(rows).sum(), posterior.mle()
    )
    for name, value in posterior.mle().items():
        assert_allclose(found[name], value, rtol=1e-3, atol=1e-4)


def test_leave_one_out_equals_refits(case):
    refits = [
        case.fit(np.arange(ROWS) != i, by=np.delete(GROUPS, i)).log_predictive(
            *case.rows([i]), by=GROUPS[[i]]
        )[0]
        for i in range(ROWS)
    ]
    found = cg.leave_one_out(case.fit(by=GROUPS), case.data, by=GROUPS)
    assert_allclose(found.log_predictive, refits, atol=1e-9)


def test_a_saved_posterior_loads_whole(case, tmp_path):
    for posterior in (case.fit(), case.fit(by=GROUPS)):
        assert_same_posterior(cg.load(cg.save(posterior, tmp_path / "model.json")), posterior)
