"""Models as people write them, each with an answer derived apart from the recogniser.

A conjugate spelling fills in the current model and returns each variable's exact marginal.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import stats

from conjugauge.analysis.references.conjugate.search import closed_form
from conjugauge.analysis.references.model import ModelGraphs
from conjugauge.analysis.references.unreferenced import Unreferenced

CONJUGATE = {}
NEAR_MISSES = {}

_rng = np.random.default_rng(7)
FLIPS = np.array([1, 0, 1, 1, 0, 1, 1, 1, 0])
GROUP = np.array([0, 0, 1, 1, 1, 2, 2, 2, 2])
COUNTS = np.array([3, 0, 4, 1, 7, 2, 2, 5, 1])
EXPOSURE = _rng.uniform(0.5, 3, 9)
Y = _rng.normal(1, 2, 9)
X = _rng.normal(size=(9, 3)) + 2 * _rng.normal(size=(9, 1))
ROWS = _rng.normal(size=(9, 3)) @ np.triu(np.ones((3, 3))) + 2


def conjugate(spelling):
    CONJUGATE[spelling.__name__] = spelling
    return spelling


def near_miss(reason):
    """The variable is called x, and the reason given for it must hold these words."""

    def register(spelling):
        NEAR_MISSES[spelling.__name__] = spelling, reason
        return spelling

    return register


def by_group(values):
    return np.bincount(GROUP, values)


class Quadrature:
    """A marginal from a SciPy log density on a fine grid."""

    def __init__(self, log_density, low, high):
        self.grid = np.linspace(low, high, 400_001)
        log_heights = log_density((self.grid[1:] + self.grid[:-1]) / 2)
        mass = np.r_[0, np.cumsum(np.exp(log_heights - log_heights.max()))]
        self.mass = mass / mass[-1]

    def ppf(self, level):
        return np.interp(level, self.mass, self.grid)


def regression(design, y, precision, noise_sd=None, shape=None, scale=None):
    """The textbook posterior for a zero prior mean: with known noise, or normal-inverse-gamma."""
    weight = 1 if noise_sd is None else noise_sd**-2.0
    covariance = np.linalg.inv(precision + weight * design.T @ design)
    mean = covariance @ design.T @ y * weight
    if noise_sd is not None:
        return mean, np.sqrt(np.diag(covariance))
    shape, scale = shape + len(y) / 2, scale + y @ (y - design @ mean) / 2
    return mean, np.sqrt(np.diag(covariance) * scale / shape), shape, scale


@conjugate
def beta_bernoulli():
    pm.Bernoulli("y", pm.Beta("x", 2, 3), observed=FLIPS)
    return {"x": stats.beta(8, 6)}


@conjugate
def uniform_binomial():
    pm.Binomial("y", 20, pm.Uniform("x", 0, 1), observed=0)
    return {"x": stats.beta(1, 21)}


@conjugate
def beta_by_group_with_dims_and_data():
    pm.modelcontext(None).add_coord("arm", ["a", "b", "c"])
    x = pm.Beta("x", 0.5, 0.5, dims="arm")
    chance = pm.Deterministic("chance", x[pm.Data("arm_of_row", GROUP)])
    pm.Bernoulli("y", chance, observed=pm.Data("flips", FLIPS))
    return {"x": stats.beta(0.5 + by_group(FLIPS), 0.5 + by_group(1 - FLIPS))}


@conjugate
def beta_with_three_likelihoods():
    x = pm.Beta("x", mu=0.25, nu=8)
    pm.NegativeBinomial("failures", n=3, p=x, observed=COUNTS)
    pm.Geometric("waits", x, observed=[1, 4])
    pm.Bernoulli("misses", 1 - x, observed=FLIPS)

    def log_density(x):
        return (
            stats.beta.logpdf(x, 2, 6)
            + stats.nbinom.logpmf(COUNTS[:, None], 3, x).sum(axis=0)
            + stats.geom.logpmf([[1], [4]], x).sum(axis=0)
            + stats.bernoulli.logpmf(FLIPS[:, None], 1 - x).sum(axis=0)
        )

    return {"x": Quadrature(log_density, 0, 1)}


@conjugate
def beta_through_a_logit():
    pm.Bernoulli("y", logit_p=pm.math.logit(pm.Beta("x", 2, 3)), observed=FLIPS)
    return {"x": stats.beta(8, 6)}


@conjugate
def beta_with_a_potential():
    x = pm.Beta("x", 1, 1, default_transform=None)
    pm.Potential("tempered", 0.5 * pm.logp(pm.Bernoulli.dist(x), FLIPS))
    return {"x": stats.beta(4, 2.5)}


@conjugate
def beta_with_a_trillion_trials():
    pm.Binomial("y", 10**12, pm.Beta("x", 0.5, 0.5, shape=2), observed=[3, 4 * 10**11])
    return {"x": stats.beta([3.5, 4e11 + 0.5], [1e12 - 2.5, 6e11 + 0.5])}


@conjugate
def two_betas_stacked():
    rates = pt.stack([pm.Beta("a", 1, 1), pm.Beta("b", 2, 2)])
    pm.Binomial("y", [10, 12], rates, observed=[3, 9])
    return {"a": stats.beta(4, 8), "b": stats.beta(11, 5)}


@conjugate
def allele_frequency():
    x = pm.Beta("x", 1, 1)
    pm.Multinomial("y", 20, pt.stack([x**2, 2 * x * (1 - x), (1 - x) ** 2]), observed=[5, 8, 7])
    return {"x": stats.beta(19, 23)}


@conjugate
def dirichlet_categorical():
    pm.Categorical("y", pm.Dirichlet("x", [0.5, 1, 2, 1]), observed=GROUP)
    alpha = np.array([2.5, 4, 6, 1])
    return {"x": stats.beta(alpha, alpha.sum() - alpha)}


@conjugate
def dirichlet_rows_multinomial():
    table = COUNTS.reshape(3, 3)
    pm.Multinomial("y", table.sum(axis=1), pm.Dirichlet("x", np.ones((3, 3))), observed=table)
    return {"x": stats.beta(1 + table, 2 + table.sum(axis=1, keepdims=True) - table)}


@conjugate
def markov_chain():
    x = pm.Dirichlet("x", np.ones(2), shape=(2, 2))
    pm.Categorical("y", x[FLIPS[:-1]], observed=FLIPS[1:])
    alpha = 1 + np.array([[0, 2], [3, 3]])
    return {"x": stats.beta(alpha, alpha[:, ::-1])}


@conjugate
def gamma_poisson_with_exposure():
    exposure = np.where(COUNTS == 0, 0, EXPOSURE)
    pm.Poisson("y", pm.Gamma("x", 2, 0.5, shape=3)[GROUP] * exposure, observed=COUNTS)
    return {"x": stats.gamma(2 + by_group(COUNTS), scale=1 / (0.5 + by_group(exposure)))}


@conjugate
def poisson_with_a_log_offset():
    x = pm.Exponential("x", 2)
    pm.Poisson("y", pm.math.exp(pm.math.log(x) + np.log(EXPOSURE)), observed=COUNTS)
    return {"x": stats.gamma(1 + COUNTS.sum(), scale=1 / (2 + EXPOSURE.sum()))}


@conjugate
def censored_exponential():
    times = np.minimum(EXPOSURE, 2)
    pm.Censored("y", pm.Exponential.dist(pm.Gamma("x", 2, 1)), None, 2, observed=times)

    def log_density(x):
        seen = stats.expon.logpdf(times[times < 2, None], scale=1 / x).sum(axis=0)
        return stats.gamma.logpdf(x, 2) + seen + sum(times == 2) * stats.expon.logsf(2 * x)

    return {"x": Quadrature(log_density, 0, 5)}


@conjugate
def gamma_rate_in_tiny_units():
    pm.Gamma("y", 3, pm.HalfFlat("x"), observed=EXPOSURE * 1e-15)
    return {"x": stats.gamma(28, scale=1e15 / EXPOSURE.sum())}


@conjugate
def pareto_shape():
    pm.Pareto("y", pm.Gamma("x", 2, 1), 0.25, observed=EXPOSURE)
    return {"x": stats.gamma(11, scale=1 / (1 + np.log(EXPOSURE * 4).sum()))}


@conjugate
def gamma_precision():
    pm.Normal("y", 1, tau=pm.Gamma("x", 2, 2), observed=Y)

    def log_density(x):
        rows = stats.norm.logpdf(Y[:, None], 1, x**-0.5)
        return stats.gamma.logpdf(x, 2, scale=0.5) + rows.sum(axis=0)

    return {"x": Quadrature(log_density, 0, 6)}


@conjugate
def inverse_gamma_variance():
    pm.Normal("y", 0, pm.math.sqrt(pm.InverseGamma("x", 3, 2)), observed=Y * 1e9)
    return {"x": stats.invgamma(7.5, scale=2 + 1e18 * Y @ Y / 2)}


@conjugate
def flat_prior_on_an_sd():
    pm.Normal("y", 0, pm.HalfFlat("x"), observed=Y)
    return {"x": Quadrature(lambda x: stats.norm.logpdf(Y[:, None], 0, x).sum(axis=0), 0, 60)}


@conjugate
def normal_means_by_group():
    pm.Normal("y", pm.Normal("x", 1, 4, shape=3)[GROUP], EXPOSURE, observed=Y)
    precision = 1 / 16 + by_group(EXPOSURE**-2)
    return {"x": stats.norm((1 / 16 + by_group(Y / EXPOSURE**2)) / precision, precision**-0.5)}


@conjugate
def normal_mean_far_from_zero():
    pm.Normal("y", pm.Flat("x"), 0.125, observed=1e9 + Y)
    return {"x": stats.norm(1e9 + Y.mean(), 0.125 / 3)}


@conjugate
def lognormal_location():
    pm.LogNormal("y", pm.Normal("x", 0, 2), 0.5, observed=EXPOSURE)

    def log_density(x):
        rows = stats.lognorm.logpdf(EXPOSURE[:, None], 0.5, scale=np.exp(x))
        return stats.norm.logpdf(x, 0, 2) + rows.sum(axis=0)

    return {"x": Quadrature(log_density, -2, 3)}


@conjugate
def regression_with_known_noise():
    pm.Normal("y", pm.Data("X", X) @ pm.Normal("x", 0, 2, shape=3), 0.5, observed=Y)
    return {"x": stats.norm(*regression(X, Y, np.eye(3) / 4, noise_sd=0.5))}


@conjugate
def intercept_and_slope_on_years():
    years = 2015.0 + np.arange(9)
    pm.Normal("y", pm.Normal("a", 0, 1024) + pm.Normal("b", 0, 8) * years, 2, observed=Y)
    design = np.c_[np.ones(9), years]
    mean, sd = regression(design, Y, np.diag([1024.0**-2, 1 / 64]), noise_sd=2)
    return {"a": stats.norm(mean[0], sd[0]), "b": stats.norm(mean[1], sd[1])}


@conjugate
def a_line_for_each_group():
    x = pm.Normal("x", 0, 2, shape=(3, 2))
    pm.Normal("y", x[GROUP, 0] + x[GROUP, 1] * EXPOSURE, 1, observed=Y)
    design = (np.eye(3)[GROUP, :, None] * np.c_[np.ones(9), EXPOSURE][:, None]).reshape(9, 6)
    mean, sd = regression(design, Y, np.eye(6) / 4, noise_sd=1)
    return {"x": stats.norm(mean.reshape(3, 2), sd.reshape(3, 2))}


@conjugate
def non_centred_with_known_scales():
    effects = pm.Normal("mu", 0, 4) + 2 * pm.Normal("z", shape=3)
    pm.Normal("y", effects[GROUP], 1, observed=Y)
    design = np.c_[np.ones(9), 2 * np.eye(3)[GROUP]]
    mean, sd = regression(design, Y, np.diag([1 / 16, 1, 1, 1]), noise_sd=1)
    return {"mu": stats.norm(mean[0], sd[0]), "z": stats.norm(mean[1:], sd[1:])}


@conjugate
def random_walk_as_a_running_sum():
    pm.Normal("y", pm.Normal("x", shape=9).cumsum(), 0.5, observed=Y)
    return {"x": stats.norm(*regression(np.tri(9), Y, np.eye(9), noise_sd=0.5))}


@conjugate
def multivariate_mean():
    covariance = 0.5 + np.eye(3)
    pm.MvNormal("y", pm.MvNormal("x", np.zeros(3), 4 * np.eye(3)), covariance, observed=ROWS)
    posterior = np.linalg.inv(np.eye(3) / 4 + 9 * np.linalg.inv(covariance))
    mean = posterior @ np.linalg.solve(covariance, ROWS.sum(axis=0))
    return {"x": stats.norm(mean, np.sqrt(np.diag(posterior)))}


@conjugate
def normal_inverse_gamma():
    sigma = pm.Deterministic("sigma", pm.InverseGamma("sigma2", 3, 2) ** 0.5)
    pm.Normal("y", pm.Normal("mu", 0, sigma / 2), sigma, observed=Y)
    [mean], [spread], shape, scale = regression(np.ones((9, 1)), Y, 4, shape=3, scale=2)
    return {"mu": stats.t(2 * shape, mean, spread), "sigma2": stats.invgamma(shape, scale=scale)}


@conjugate
def normal_gamma_by_group():
    tau = pm.Gamma("tau", 2, 1, shape=3)
    mu = pm.Normal("mu", 0, tau=0.5 * tau)
    pm.Normal("y", mu[GROUP], tau=tau[GROUP], observed=Y)
    n = np.bincount(GROUP)
    mean = by_group(Y) / (n + 0.5)
    shape, rate = 2 + n / 2, 1 + (by_group(Y**2) - (n + 0.5) * mean**2) / 2
    spread = np.sqrt(rate / shape / (n + 0.5))
    return {"mu": stats.t(2 * shape, mean, spread), "tau": stats.gamma(shape, scale=1 / rate)}


@conjugate
def jeffreys_prior_far_from_zero():
    sigma2 = pm.HalfFlat("sigma2")
    pm.Potential("jeffreys", -pt.log(sigma2))
    pm.Normal("y", pm.Flat("mu"), pt.sqrt(sigma2), observed=1e7 + Y)
    return {
        "mu": stats.t(8, 1e7 + Y.mean(), Y.std(ddof=1) / 3),
        "sigma2": stats.invgamma(4, scale=4 * Y.var(ddof=1)),
    }


@conjugate
def regression_with_a_g_prior():
    sigma2 = pm.InverseGamma("sigma2", 2, 1)
    beta = pm.MvNormal("beta", np.zeros(3), cov=9 * sigma2 * np.linalg.inv(X.T @ X))
    pm.Normal("y", pm.math.dot(X, beta), pt.sqrt(sigma2), observed=Y)
    mean, spread, shape, scale = regression(X, Y, X.T @ X / 9, shape=2, scale=1)
    return {"beta": stats.t(2 * shape, mean, spread), "sigma2": stats.invgamma(shape, scale=scale)}


@conjugate
def wishart_precision():
    pm.MvNormal("y", np.zeros(3), tau=pm.Wishart("x", 5, V=np.eye(3) / 2), observed=ROWS)
    scale = np.linalg.inv(2 * np.eye(3) + ROWS.T @ ROWS)
    return {"x": stats.gamma(7, scale=2 * np.diag(scale))}


@conjugate
def normal_wishart():
    precision = pm.Wishart("precision", 5, V=np.eye(3) / 2)
    pm.MvNormal("y", pm.MvNormal("mu", np.zeros(3), tau=precision), tau=precision, observed=ROWS)
    mean = ROWS.sum(axis=0) / 10
    scatter = 2 * np.eye(3) + ROWS.T @ ROWS - 10 * np.outer(mean, mean)
    return {
        "mu": stats.t(12, mean, np.sqrt(np.diag(scatter) / 120)),
        "precision": stats.gamma(7, scale=2 * np.diag(np.linalg.inv(scatter))),
    }


@near_miss("cut off")
def truncated_beta_prior():
    pm.Bernoulli("y", pm.Truncated("x", pm.Beta.dist(2, 3), upper=0.999), observed=FLIPS)


@near_miss("cut off")
def narrow_uniform_prior():
    pm.Bernoulli("y", pm.Uniform("x", 0.01, 1), observed=FLIPS)


@near_miss("cut off")
def normal_prior_truncated_far_away():
    pm.Normal("y", pm.TruncatedNormal("x", 0, 1, lower=-100), 1, observed=Y)


@near_miss("gamma")
def normal_prior_kept_positive_by_its_transform():
    pm.Normal(
        "y",
        pm.Normal("x", 0, 1, transform=pm.distributions.transforms.log, initval=1),
        1,
        observed=Y,
    )


@near_miss("Ordered")
def ordered_means():
    ordered = pm.distributions.transforms.ordered
    x = pm.Normal("x", 0, 4, shape=3, transform=ordered, initval=[-1, 0, 1])
    pm.Normal("y", x[GROUP], 1, observed=Y)


@near_miss("ZeroSum")
def means_that_sum_to_zero():
    pm.Normal("y", pm.ZeroSumNormal("x", shape=3)[GROUP], 1, observed=Y)


@near_miss("beta")
def misclassified_flips():
    pm.Bernoulli("y", 0.02 + 0.9 * pm.Beta("x", 2, 3), observed=FLIPS)


@near_miss("beta")
def barely_misclassified_flips():
    pm.Bernoulli("y", 1e-12 + (1 - 1e-12) * pm.Beta("x", 2, 3), observed=FLIPS)


@near_miss("beta")
def one_misclassified_group_in_a_thousand():
    floor = np.where(np.arange(1000) == 617, 1e-6, 0)
    chance = floor + (1 - floor) * pm.Beta("x", 2, 3, shape=1000)
    pm.Binomial("y", 10**6, chance, observed=np.full(1000, 400_000))


@near_miss("beta")
def probability_that_can_pass_one():
    pm.Bernoulli("y", 1.25 * pm.Beta("x", 1, 9), observed=[1, 1])


@near_miss("Clip")
def clipped_probability():
    pm.Bernoulli("y", pt.clip(pm.Beta("x", 2, 3), 1e-9, 1), observed=FLIPS)


@near_miss("normal")
def student_t_with_a_billion_degrees_of_freedom():
    pm.StudentT("y", nu=1e9, mu=pm.Normal("x", 0, 1), sigma=1, observed=Y)


@near_miss("normal")
def student_t_far_from_zero_in_tiny_units():
    x = pm.Normal("x", 1e3, 1e-6)
    pm.StudentT("y", nu=1e5, mu=x, sigma=1e-6, observed=1e3 + 1e-6 * Y)


@near_miss("passes it through")
def mixture_likelihood():
    x = pm.Normal("x", 0, 1)
    pm.NormalMixture("y", [0.999, 0.001], pt.stack([x, x]), [1, 10], observed=Y)


@near_miss("passes it through")
def narrow_spike_between_any_probes():
    x = pm.Normal("x", 0, 1)
    pm.Potential("spike", 30 * pt.exp(-(((x - 0.37) / 1e-9) ** 2)))


@near_miss("divides")
def narrow_spike_without_an_exponential():
    x = pm.Normal("x", 0, 1)
    pm.Potential("spike", 30 / (1 + ((x - 0.37) / 1e-9) ** 2))


@near_miss("gamma")
def steep_penalty_on_a_precision():
    x = pm.Gamma("x", 2, 2)
    pm.Normal("y", 1, tau=x, observed=Y)
    pm.Potential("penalty", -(x**10))


@near_miss("limit")
def narrow_window_between_any_probes():
    x = pm.Normal("x", 0, 1)
    pm.Potential("window", pt.switch((x - 0.37) ** 2 < 1e-18, 30, 0))


@near_miss("step")
def small_step_far_away():
    x = pm.Normal("x", 0, 1)
    pm.Normal("y", x, 1, observed=Y)
    pm.Potential("step", pt.switch(x > 1e12, -0.01, 0))


@near_miss("step")
def order_constraint():
    x = pm.Beta("x", [1, 30], [30, 1])
    pm.Potential("order", pt.switch(x[0] < x[1], 0, -np.inf))


@near_miss("step")
def wall_very_close_to_zero():
    x = pm.Gamma("x", 0.01, 1)
    pm.Potential("wall", pt.log(x > 1e-60))


@near_miss("corner")
def laplace_prior():
    pm.Normal("y", pm.Laplace("x", 0, 100), 1, observed=Y)


@near_miss("normal")
def quartic_penalty_on_one_element():
    pm.Potential("penalty", -1e-9 * pm.Normal("x", 0, 1, shape=3)[1] ** 4)


@near_miss("ZeroGrad")
def penalty_hidden_from_the_gradient():
    x = pm.Normal("x", 0, 1)
    pm.Potential("hidden", -pt.log1p(pytensor.gradient.zero_grad(x) ** 2))


@near_miss("gamma")
def poisson_with_background():
    pm.Poisson("y", pm.Gamma("x", 2, 1) + 1e-6, observed=COUNTS)


@near_miss("gamma")
def half_normal_prior_on_an_sd():
    pm.Normal("y", 0, pm.HalfNormal("x", 1e4), observed=Y)


@near_miss("gamma")
def gamma_prior_on_a_variance():
    pm.Normal("y", 0, pt.sqrt(pm.Gamma("x", 2, 0.001)), observed=Y)


@near_miss("passes it through")
def gamma_shape():
    pm.Gamma("y", pm.Gamma("x", 2, 1), 1, observed=EXPOSURE)


@near_miss("Dirichlet")
def dirichlet_with_merged_levels():
    x = pm.Dirichlet("x", np.ones(3))
    pm.Binomial("y", 10, x[0] + x[1], observed=4)


@near_miss("Wishart")
def wishart_prior_on_a_covariance():
    pm.MvNormal("y", np.zeros(3), cov=pm.Wishart("x", 5, V=np.eye(3)), observed=ROWS)


@near_miss("passes it through")
def logistic_regression():
    pm.Bernoulli("y", logit_p=X @ pm.Normal("x", 0, 0.01, shape=3), observed=FLIPS)


@near_miss("normal")
def flat_prior_on_collinear_columns():
    pm.Normal("y", np.c_[X, X.sum(axis=1)] @ pm.Flat("x", shape=4), 1, observed=Y)


@near_miss("gamma")
def improper_posterior_of_a_rate():
    x = pm.HalfFlat("x")
    pm.Potential("jeffreys", -pt.log(x))
    pm.Poisson("y", x, observed=[0, 0])


@near_miss("discrete")
def unknown_number_of_trials():
    pm.Binomial("y", pm.Poisson("x", 20), 0.5, observed=7)


def recognise(model):
    """The closed form, whole or conditional, with no numerical search."""
    graphs = ModelGraphs(model)
    return closed_form(graphs) or Unreferenced(graphs, None, "none was looked for")
