import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from recognition_spellings import (
    CONJUGATE,
    COUNTS,
    EXPOSURE,
    FLIPS,
    GROUP,
    NEAR_MISSES,
    ROWS,
    X,
    Y,
    recognise,
)
from scipy import stats

import conjugauge as cg
from conjugauge.models.core.errors import InputError

LEVELS = np.array([0.001, 0.1, 0.5, 0.95])
CHAINS = (4, 1000)


def build(spelling):
    with pm.Model() as model:
        answer = spelling()
    return model, answer


@pytest.mark.parametrize("name", CONJUGATE)
def test_a_conjugate_spelling_has_its_derived_marginals(name):
    model, answer = build(CONJUGATE[name])
    reference = recognise(model)
    assert (reference.scope, dict(reference.unchecked)) == ("joint", {})
    # Any valid point will do, because these distributions do not depend on the draws.
    valid = {
        variable: np.eye(len(axes[0].labels))[None]
        if "wishart" in name and len(axes) == 2
        else np.full(
            [1, *(len(axis.labels) for axis in axes)], 1 / len(axes[-1].labels) if axes else 1
        )
        for variable, axes in reference.variables.items()
    }
    distributions = {
        pivot.name.split()[0]: pivot.distribution
        for pivot in reference.pivots(valid)
        if pivot.marginal
    }
    assert distributions.keys() == answer.keys()
    for variable, exact in answer.items():
        for level in LEVELS:
            np.testing.assert_allclose(
                distributions[variable].cdf(exact.ppf(level)), level, atol=1e-6
            )


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_gets_a_reason_and_no_closed_form(name):
    spelling, words = NEAR_MISSES[name]
    reference = recognise(build(spelling)[0])
    assert reference.scope == "conditional"
    assert words in reference.unchecked["x"]
    assert list(reference.parts) == []


PENALTIES = {
    "cube": lambda x: (x + 1) ** 3,
    "tenth power": lambda x: x**10,
    "root": lambda x: pt.sqrt(1 + x**2),
    "logarithm": lambda x: pt.log(2 + x**2),
    "bounded": lambda x: 1 / (1 + x**2),
    "pole": lambda x: x**-4,
}


@pytest.mark.parametrize(
    "name",
    [
        "beta_by_group_with_dims_and_data",
        "dirichlet_categorical",
        "gamma_poisson_with_exposure",
        "regression_with_known_noise",
        "wishart_precision",
    ],
)
def test_a_slight_penalty_on_one_element_spoils_any_family(name):
    for kind, penalty in PENALTIES.items():
        with build(CONJUGATE[name])[0] as model:
            pm.Potential("penalty", -1e-4 * penalty(model["x"].ravel()[1]))
        reason = recognise(model).unchecked.get("x", "")
        assert "is not that of" in reason or "divides by a curve" in reason, kind


@pytest.mark.parametrize("offset, unit", [(0, 1e-20), (1e-6, 1e-12), (1e12, 1e4), (0, 1e20)])
def test_units_change_neither_an_answer_nor_a_refusal(offset, unit):
    def model_with(likelihood):
        with pm.Model() as model:
            variance = pm.InverseGamma("variance", 3, 2 * unit**2)
            mean = pm.Normal("mean", offset, pt.sqrt(variance) / 2)
            likelihood("y", mu=mean, sigma=pt.sqrt(variance), observed=offset + unit * Y)
        return recognise(model)

    reference, exact = model_with(pm.Normal), build(CONJUGATE["normal_inverse_gamma"])[1]
    draws = {
        "mean": offset + unit * exact["mu"].ppf(LEVELS),
        "variance": unit**2 * exact["sigma2"].ppf(LEVELS),
    }
    levels = [
        pivot.distribution.cdf(pivot.values) for pivot in reference.pivots(draws) if pivot.marginal
    ]
    np.testing.assert_allclose(levels, [LEVELS, LEVELS], atol=1e-6)
    near_miss = model_with(lambda name, **options: pm.StudentT(name, nu=1e7, **options))
    assert near_miss.unchecked.keys() == {"mean", "variance"}


def test_variables_carry_the_dims_and_coords_of_the_model():
    [axis] = recognise(build(CONJUGATE["beta_by_group_with_dims_and_data"])[0]).variables["x"]
    assert (axis.name, list(axis.labels)) == ("arm", ["a", "b", "c"])


def test_data_are_read_as_they_are_at_recognition():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("x", 1, 1), observed=pm.Data("heads", 2))
        before = recognise(model)
        pm.set_data({"heads": 8})
        after = recognise(model)
    means = [
        next(iter(each.pivots({"x": np.ones(1)}))).distribution.mean() for each in (before, after)
    ]
    assert means == pytest.approx([3 / 12, 9 / 12])


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_a_model_written_with_named_dimensions():
    import pymc.dims as pmd

    with pm.Model(coords={"site": ["a", "b"]}) as model:
        counts = pmd.as_xtensor(np.array([1, 5]), dims=("site",))
        pmd.Poisson("y", pmd.Gamma("x", 2, 1, dims="site"), observed=counts, dims="site")
    [pivot] = recognise(model).pivots({"x": np.ones((1, 2))})
    np.testing.assert_allclose(pivot.distribution.mean(), [1.5, 3.5])


def test_an_unrelated_near_miss_leaves_no_closed_form_but_faults_still_show():
    with pm.Model() as model:
        pm.Bernoulli("flips", pm.Beta("fair", 2, 3), observed=FLIPS)
        NEAR_MISSES["misclassified_flips"][0]()
    right, reference = np.random.default_rng(0).beta(8, 6, CHAINS), recognise(model)
    result = cg.check({"fair": right, "x": right}, reference)
    assert (result.verdict, result.scope) == ("inconclusive", "conditional")
    assert "cannot rule out an error" in result.reason
    assert cg.check({"fair": right**1.2, "x": right}, reference).verdict == "disagrees"


def test_a_conjugate_prior_mean_does_not_vouch_for_a_likelihood_that_is_not():
    with pm.Model() as model:
        effects = pm.Normal("effects", pm.Normal("mu", 0, 5), 1, shape=3)
        pm.StudentT("y", nu=200, mu=effects[GROUP], sigma=1, observed=Y)
    reference = recognise(model)
    assert (reference.scope, list(reference.unchecked)) == ("conditional", ["effects"])


def independent_vague_priors():
    variance = pm.InverseGamma("variance", 1e-3, 1e-3)
    pm.Normal("y", pm.Normal("mean", 0, 1e8), pt.sqrt(variance), observed=Y)


def product_of_normals():
    pm.Normal("y", pm.Normal("a", 1) * pm.Normal("b", 1), 1, observed=Y)


def product_of_rates():
    pm.Poisson("y", pm.Gamma("a", 2, 1) * pm.Gamma("b", 2, 1), observed=COUNTS)


def faintly_coupled_rates():
    pm.Potential("link", -1e-12 * pm.Gamma("a", 2, 1) * pm.Gamma("b", 2, 1))


def independent_mean_and_wishart():
    precision = pm.Wishart("precision", 5, V=np.eye(3))
    pm.MvNormal("y", pm.Normal("mean", 0, 1e4, shape=3), tau=precision, observed=ROWS)


@pytest.mark.parametrize(
    "spelling",
    [
        independent_vague_priors,
        product_of_normals,
        product_of_rates,
        faintly_coupled_rates,
        independent_mean_and_wishart,
    ],
)
def test_conjugate_conditionals_alone_do_not_make_a_joint_distribution(spelling):
    model = build(spelling)[0]
    reference = recognise(model)
    assert (reference.scope, dict(reference.unchecked)) == ("conditional", {})
    point = {"mean": ROWS[:1], "precision": np.eye(3)[None]}
    pivots = list(
        reference.pivots(
            {
                name: point[name] if axes else np.ones(1)
                for name, axes in reference.variables.items()
            }
        )
    )
    assert not any(pivot.marginal for pivot in pivots)
    assert len({pivot.pool for pivot in pivots}) == 2


def dirichlet_draws(rng):
    return {"x": np.stack([rng.dirichlet(1 + row, CHAINS) for row in COUNTS.reshape(3, 3)], axis=2)}


def correlated_draws(rng):
    covariance = np.linalg.inv(np.eye(3) / 4 + 4 * X.T @ X)
    return {"x": rng.multivariate_normal(covariance @ X.T @ Y * 4, covariance, CHAINS)}


def g_prior_draws(rng):
    covariance = np.linalg.inv(X.T @ X * 10 / 9)
    mean = covariance @ X.T @ Y
    sigma2 = (1 + Y @ (Y - X @ mean) / 2) / rng.gamma(6.5, size=CHAINS)
    noise = rng.multivariate_normal(np.zeros(3), covariance, CHAINS)
    return {"sigma2": sigma2, "beta": mean + np.sqrt(sigma2)[..., None] * noise}


def normal_wishart_draws(rng):
    mean = ROWS.sum(axis=0) / 10
    scatter = 2 * np.eye(3) + ROWS.T @ ROWS - 10 * np.outer(mean, mean)
    precision = stats.wishart(14, np.linalg.inv(scatter)).rvs(CHAINS, rng)
    root = np.linalg.cholesky(np.linalg.inv(10 * precision))
    return {"precision": precision, "mu": mean + (root @ rng.normal(size=(*CHAINS, 3, 1)))[..., 0]}


@pytest.mark.parametrize(
    "name, draw",
    [
        ("dirichlet_rows_multinomial", dirichlet_draws),
        ("regression_with_known_noise", correlated_draws),
        ("regression_with_a_g_prior", g_prior_draws),
        ("normal_wishart", normal_wishart_draws),
    ],
)
def test_exact_draws_agree_and_the_same_marginals_without_their_dependence_do_not(name, draw):
    model, rng = build(CONJUGATE[name])[0], np.random.default_rng(1)
    draws = draw(rng)
    result = cg.check(draws, model, alpha=1e-3)
    assert (result.verdict, result.scope) == ("agrees", "joint")
    assert "not that the model is the one intended" in str(result)
    variable = list(draws)[-1]
    shuffled = draws | {variable: rng.permuted(draws[variable], axis=1)}
    assert cg.check(shuffled, model, alpha=1e-3).verdict == "disagrees"


def test_verify_samples_a_model_and_finds_its_answer():
    result = cg.verify(build(CONJUGATE["normal_inverse_gamma"])[0], seed=1, progress=False)
    assert (result.verdict, result.scope) == ("agrees", "joint")


def test_a_random_log_density_is_not_recognised():
    with pm.Model() as model:
        batch = pm.Minibatch(EXPOSURE, batch_size=3)
        pm.Exponential("y", pm.Gamma("x", 1, 1), observed=batch, total_size=9)
    assert "random" in recognise(model).unchecked["x"]


def test_a_model_with_nothing_to_sample_is_an_error():
    with pytest.raises(InputError, match="no free variables"):
        recognise(pm.Model())
