"""The numerical reference against closed forms, quadrature and posteriors built to mislead it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import CASES
from hard_posteriors import outcome
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytensor.graph.op import Op
from scipy import sparse, special, stats

import conjugauge as cg
from conjugauge.analysis.references.compiled import LogDensity
from conjugauge.analysis.references.empirical import Continuous
from conjugauge.analysis.references.model import ModelGraphs
from conjugauge.analysis.references.numerical.hessian import Envelope
from conjugauge.analysis.references.numerical.modes import ModeSearch
from conjugauge.analysis.references.numerical.reference import numerical_reference
from conjugauge.testing import assert_agrees

SHAPE = (4, 1000)
DOSES, DEATHS = np.array([-0.86, -0.3, -0.05, 0.73]), np.array([0, 1, 3, 5])


@pytest.fixture(scope="module")
def bioassay():
    """Gelman et al., BDA3, section 3.7, with normal priors."""
    with pm.Model() as model:
        eta = pm.Normal("alpha", 0, 5) + pm.Normal("beta", 0, 10) * pm.Data("dose", DOSES)
        pm.Binomial("deaths", 5, logit_p=eta, observed=DEATHS)
    return model


def test_a_logistic_regression_matches_quadrature(bioassay):
    alpha, beta = np.meshgrid(np.linspace(-6, 8, 400), np.linspace(-10, 50, 400))
    chance = special.expit(alpha[..., None] + beta[..., None] * DOSES)
    density = (
        stats.binom.pmf(DEATHS, 5, chance).prod(-1)
        * stats.norm.pdf(alpha, 0, 5)
        * stats.norm.pdf(beta, 0, 10)
    )
    weights, reference = density / density.sum(), cg.reference(bioassay, seed=1)
    assert reference.log_evidence == pytest.approx(
        np.log(density.sum() * 14 * 60 / 399**2), abs=0.02
    )
    assert 0 < reference.log_evidence_error < 0.01
    for name, grid in (("alpha", alpha), ("beta", beta)):
        row, mean = reference.summary().loc[name], (weights * grid).sum()
        assert abs(row["mean"] - mean) < 4 * row["mean_error"] < 0.05 * row["sd"]
        assert abs(row["sd"] - np.sqrt((weights * (grid - mean) ** 2).sum())) < 4 * row["sd_error"]
        assert weights[grid < row["upper"]].sum() == pytest.approx(0.975, abs=0.005)


def test_a_seed_repeats_a_reference_and_later_data_leave_it_alone(bioassay):
    first, again, other = (cg.reference(bioassay, seed=seed) for seed in (1, 1, 2))
    assert first.summary().equals(again.summary())
    assert not first.summary().equals(other.summary())
    pm.set_data({"dose": -DOSES}, model=bioassay)
    try:
        assert_agrees(other.draw(seed=1), first)
    finally:
        pm.set_data({"dose": DOSES}, model=bioassay)


def test_verify_decides_on_a_logistic_regression(bioassay):
    result = assert_agrees(bioassay, seed=1)
    assert (result.scope, result.method, result.unchecked) == ("joint", "numerical", {})


def test_the_search_gives_up_within_its_budget(bioassay):
    with pytest.raises(cg.UndefinedError, match="budget of 500 evaluations"):
        cg.reference(bioassay, budget=500)


@pytest.mark.parametrize("name", CASES)
def test_per_row_models_match_their_closed_forms(name):
    posterior = CASES[name].fit()
    model = posterior.to_pymc(data=CASES[name].data)
    graphs = ModelGraphs(model)
    found = numerical_reference(LogDensity(graphs), 0, 2_000_000, progress=False)
    # PyMC's multinomial counts the orders of a row's items, and our evidence does not.
    counts = np.nan_to_num(CASES[name].x) if name == "DirichletMultinomial" else np.zeros((1, 1))
    orders = special.gammaln(counts.sum(1) + 1).sum() - special.gammaln(counts + 1).sum()
    assert found.log_evidence == pytest.approx(posterior.log_evidence + orders, abs=0.02)
    for variable in set(posterior) & set(found):
        exact = posterior[variable]
        assert_allclose((found[variable].mean() - exact.mean()) / exact.std(), 0, atol=0.03)
        assert_allclose(found[variable].std(), exact.std(), rtol=0.03)

    if (recognised := cg.reference(model)).method == "closed form":
        assert recognised.log_evidence == pytest.approx(posterior.log_evidence + orders, abs=1e-6)
        assert_agrees(recognised.draw(seed=1), found)
        assert_allclose(recognised.summary()["sd"], found.summary()["sd"], rtol=0.05)


def test_many_small_groups_match_quadrature():
    rng = np.random.default_rng(0)
    successes = rng.binomial(3, special.expit(rng.normal(0, 1.5, 200)))
    with pm.Model() as model:
        pm.Binomial(
            "y", 3, logit_p=pm.HalfNormal("tau", 2) * pm.Normal("z", shape=200), observed=successes
        )
    tau, z = np.linspace(0.3, 3.5, 500), np.linspace(-7, 7, 400)
    chances = stats.binom.pmf(
        np.arange(4)[:, None, None], 3, special.expit(np.outer(tau, z))
    ) @ special.softmax(-(z**2) / 2)
    log_density = np.log(chances[successes]).sum(0) + stats.halfnorm.logpdf(tau, scale=2)
    reference = cg.reference(model)
    assert reference.log_evidence == pytest.approx(
        special.logsumexp(log_density) + np.log(3.2 / 499), abs=0.02
    )
    assert reference["tau"].mean() == pytest.approx(special.softmax(log_density) @ tau, abs=0.01)


def test_an_unknown_count_matches_its_sum():
    with pm.Model() as model:
        pm.Binomial("seen", pm.Poisson("n", 40, initval=40), pm.Beta("p", 2, 2), observed=[12, 17])
    n = np.arange(17, 200)
    mass = (
        stats.poisson.pmf(n, 40)
        * special.comb(n, 12)
        * special.comb(n, 17)
        * 6
        * special.beta(31, 2 * n - 27)
    )
    reference = cg.reference(model)
    assert reference.log_evidence == pytest.approx(np.log(mass.sum()), abs=0.02)
    assert_allclose(reference["n"].cdf(n), mass.cumsum() / mass.sum(), atol=0.03)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("heavy_mode_far_outside_the_prior", "right"),
        ("distant_mode_in_ten_dimensions", "right"),
        ("funnel_as_a_potential", "right"),
        ("tails_heavier_than_cauchy", "right"),
        ("two_islands", "right"),
        ("nan_region", "right"),
        ("groups_in_billions", "right"),
        ("squared_effects", "none"),
        ("improper_product", "none"),
        ("improper_log_scale", "none"),
        ("improper_slow_tail", "none"),
    ],
)
def test_a_hard_posterior_gets_the_right_reference_or_none(name, expected):
    assert outcome(name, seed=0)[0] == expected


def test_draws_show_the_reference_a_mode_that_its_search_missed():
    with pm.Model() as model:
        x = pm.Flat("x", shape=2)
        hidden = -(((x - [37, -91]) / 0.01) ** 2).sum() / 2 + np.log(1e4)
        pm.Potential("bumps", pt.log(pt.exp(-(x**2).sum() / 2) + pt.exp(hidden)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModeSearch, "explore", lambda self, starts: None)
        blind = cg.reference(model)
    rng = np.random.default_rng(0)
    far, noise = rng.random((*SHAPE, 1)) < 0.5, rng.normal(size=(*SHAPE, 2))
    result = cg.check({"x": np.where(far, [37, -91] + 0.01 * noise, noise)}, blind, alpha=1e-3)
    assert result.verdict == "agrees"
    assert (blind.certificate.modes, result.reference.certificate.modes) == (1, 2)
    assert np.isnan(blind.log_evidence)
    assert "flat prior" in blind.evidence_note


def test_a_broken_constraint_disagrees_at_once_but_rounding_does_not():
    with pm.Model() as model:
        pm.Normal("mu", [0, 0.01], transform=pm.distributions.transforms.ordered)
        pm.ZeroSumNormal("effects", shape=3)
    reference, rng = cg.reference(model), np.random.default_rng(0)
    assert "transform of mu narrows" in reference.evidence_note
    effects = rng.normal(size=(*SHAPE, 3))
    draws = {
        "mu": np.sort(rng.normal(size=(*SHAPE, 2))),
        "effects": effects - effects.mean(-1, keepdims=True),
    }
    draws["mu"][0, 0] = 0.5
    assert_agrees(
        {name: np.char.mod("%.6g", x).astype(float) for name, x in draws.items()}, reference
    )
    assert "breaks its constraint" in cg.check(draws | {"effects": effects}, reference).reason
    draws["mu"][2, 7] = 0.6, 0.4
    assert cg.check(draws, reference).reason.endswith("which its ordering rules out.")


@pytest.fixture(scope="module")
def unreferenced():
    """Its search is cut short. Its posterior is 30 independent logistic distributions."""
    with pm.Model() as model:
        pm.Logistic("x", shape=30)
    return cg.check({"x": np.zeros((4, 10, 30))}, model, budget=10).reference


def test_without_a_reference_the_gradient_can_reject_but_not_pass(unreferenced):
    x = np.random.default_rng(0).logistic(size=(*SHAPE, 30))
    result = cg.check({"x": x}, unreferenced)
    assert (result.verdict, result.method, result.draws_needed) == ("inconclusive", None, None)
    assert "budget" in result.reason and "identities of the model's gradient" in result.reason
    assert "too narrow" in cg.check({"x": 0.95 * x}, unreferenced).reason
    assert (
        "x[3] is too high" in cg.check({"x": x + 0.45 * (np.arange(30) == 3)}, unreferenced).reason
    )


def test_without_a_reference_poor_mixing_is_mentioned(unreferenced):
    x = np.random.default_rng(0).logistic(size=(*SHAPE, 30))
    x[..., 0] = abs(x[..., 0]) * [[1], [-1], [1], [-1]]
    assert "R-hat of x[0]" in str(cg.check({"x": x}, unreferenced))


@pytest.mark.parametrize("drop", [-np.inf, -2.0])
def test_a_wall_or_a_jump_is_no_fault_of_the_draws(drop):
    with pm.Model() as model:
        pm.Potential("step", pt.switch(pm.Logistic("x", initval=1.0) > 0, 0, drop))
    rng = np.random.default_rng(0)
    x = abs(rng.logistic(size=SHAPE)) * np.where(rng.random(SHAPE) < special.expit(drop), -1, 1)
    assert cg.check({"x": x}, model, budget=10).verdict == "inconclusive"


class BlackBox(Op):
    itypes = otypes = [pt.dscalar]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.array(-abs(inputs[0] - 1))


class WrongGradient(BlackBox):
    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * pt.sign(inputs[0] - 1)]


def test_a_wrong_gradient_is_the_models_fault():
    with pm.Model() as model:
        pm.Potential("likelihood", WrongGradient()(pm.Logistic("x")))
    grid, rng = np.linspace(-6, 6, 20_000), np.random.default_rng(0)
    draws = {
        "x": rng.choice(grid, SHAPE, p=special.softmax(stats.logistic.logpdf(grid) - abs(grid - 1)))
    }
    result = cg.check(draws, model, budget=10)
    assert (result.verdict, result.fault) == ("disagrees", "model")
    assert "finite differences" in result.reason
    # The weights need no gradient, so a reference is still right.
    assert_agrees(draws, model)


def test_a_likelihood_with_no_gradient():
    with pm.Model() as model:
        pm.Potential("likelihood", BlackBox()(pm.Flat("x")))
    assert_agrees({"x": np.random.default_rng(0).laplace(1, size=SHAPE)}, model)


@given(st.integers(0, 10_000), st.integers(1, 25), st.floats(0, 0.5), st.integers(0, 2))
def test_sparse_factors_equal_dense_algebra(seed, size, share, full_rows):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(size, size)) * (rng.random((size, size)) < share**2)
    matrix[:full_rows] = 1
    matrix = matrix + matrix.T + np.diag(abs(matrix + matrix.T).sum(1) + 1 + abs(np.diag(matrix)))
    envelope = Envelope(sparse.csr_array(matrix != 0))
    matrix, steps = matrix[envelope.order][:, envelope.order], rng.uniform(1, 2, (1, size))
    moves = (envelope.move == np.arange(envelope.moves)[:, None]) * steps
    roots, positive = envelope.factor(-(moves @ matrix)[None], steps)
    vector = rng.normal(size=(1, size))
    assert positive.all()
    assert_allclose(
        envelope.colour(roots, envelope.whiten(roots, vector))[0],
        np.linalg.solve(matrix, vector[0]),
        atol=1e-10,
    )


def test_the_stated_errors_of_weighted_points_are_their_real_ones():
    x = 0.9 * np.random.default_rng(0).standard_t(5, (300, 2000))
    weights = special.softmax(stats.norm.logpdf(x) - stats.t.logpdf(x, 5, scale=0.9), axis=1)
    marginals = [Continuous(*own) for own in zip(x, weights, strict=True)]
    errors = marginals[0].errors(0.95)
    assert np.std([own.mean() for own in marginals]) == pytest.approx(
        errors["mean_error"], rel=0.15
    )
    assert np.std([own.std() for own in marginals]) == pytest.approx(errors["sd_error"], rel=0.15)
    assert np.std([own.ppf(0.975) for own in marginals]) == pytest.approx(
        errors["upper_error"], rel=0.4
    )


@pytest.mark.parametrize(("scale", "evidence"), [(pm.HalfNormal, 0), (pm.Normal, np.nan)])
def test_an_lkj_prior_integrates_to_one_unless_its_scales_can_be_negative(scale, evidence):
    with pm.Model() as model:
        pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=scale.dist(sigma=1))
    assert cg.reference(model).log_evidence == pytest.approx(evidence, abs=0.02, nan_ok=True)


def test_a_label_too_rare_for_the_reference_to_draw_is_no_fault():
    chances = np.array([0.5, *[3e-5] * 40])
    with pm.Model() as model:
        pm.StudentT("level", 5)
        pm.Bernoulli("label", chances)
    reference, rng = cg.reference(model), np.random.default_rng(0)
    level, uniform = rng.standard_t(5, (4, 1000)), rng.random((4, 1000, 41))
    labels = 1 * (uniform < chances)
    assert (labels.any((0, 1)) & (reference["label"].mean() == 0)).any()
    assert cg.check({"level": level, "label": labels}, reference).verdict == "agrees"

    wrong = cg.check({"level": level, "label": 1 * (uniform < chances + 0.006)}, reference)
    assert wrong.verdict == "disagrees"
    assert any("away from 0" in finding.description for finding in wrong.findings)
