import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy
import xarray as xr
from report_cases import CASES, fitted

import conjugauge as cg


def flat(group):
    return {name: x.to_numpy().reshape(-1, *x.shape[2:]) for name, x in group.items()}


@pytest.mark.parametrize("case", CASES)
def test_prior_and_likelihood_give_the_posterior_and_its_evidence(case):
    posterior, rows = fitted(case)
    trace = cg.add_groups(posterior.draw(2, 10, seed=1), posterior, **rows, seed=1)
    [likelihood] = flat(trace["log_likelihood"]).values()
    joint = likelihood.sum(1) + sum(flat(trace["log_prior"]).values())
    exact = posterior.log_density(flat(trace["posterior"]))
    np.testing.assert_allclose(joint - exact, posterior.log_evidence, rtol=1e-8)
    for name, observed in trace["observed_data"].items():
        for group in ("posterior_predictive", "prior_predictive"):
            assert (trace[group][name].isnull() == observed.isnull()).all()


@pytest.mark.parametrize("case", CASES)
def test_psis_matches_the_exact_leave_one_out(case):
    posterior, rows = fitted(case)
    table = cg.check_loo(posterior.draw(2, 1000, seed=1), posterior, **rows)
    reliable = table[~(table["pareto_k"] > 0.5)]
    assert len(reliable) > 0.8 * len(table)
    assert reliable["difference"].abs().max() < 0.3
    assert abs(reliable["difference"].mean()) < 0.03


def test_a_classifiers_log_likelihood_is_the_joint_of_each_row():
    posterior, rows = fitted("full")
    X, y = rows["data"]
    trace = cg.add_groups(posterior.draw(1, 2, seed=1), posterior, (X, y), groups="log_likelihood")
    draw = trace["posterior"].isel(chain=0, draw=1).sel({"class": y[7]})
    expected = scipy.stats.multivariate_normal(draw["mu"], draw["Sigma"]).logpdf(X.iloc[7])
    expected += np.log(float(draw["class_p"]))
    assert set(trace.children) == {"posterior", "log_likelihood"}
    assert float(trace["log_likelihood"]["joint"][0, 1, 7]) == pytest.approx(expected)


def test_replicates_follow_their_own_draw_and_group():
    by = np.repeat(["low", "high"], 200)
    x = np.random.default_rng(0).normal(np.where(by == "low", 0, 50))
    posterior = cg.NormalKnownVariance(10, 100, noise_sd=1).fit(x, by=by)
    trace = cg.add_groups(posterior.draw(2, 50, seed=1), posterior, x, by=by, seed=1)
    for source in ("posterior", "prior"):
        means = trace[f"{source}_predictive"]["x"][..., by == "high"].mean("row")
        assert abs(means - trace[source]["mu"].sel(group="high")).max() < 5 / 200**0.5
    assert float(trace["prior"]["mu"].std()) == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize("case", ["normal", "regression by group", "diagonal"])
def test_arviz_reads_the_groups(case, tmp_path):
    posterior, rows = fitted(case)
    trace = cg.add_groups(posterior.draw(2, 300, seed=1), posterior, **rows, seed=1)
    exact = cg.leave_one_out(posterior, **rows)
    assert az.loo(trace).elpd == pytest.approx(exact.weights @ exact.log_predictive, abs=1.5)
    assert az.psense_summary(trace, var_names="sigma2")["prior"].between(0, 1).all()
    observed = next(iter(trace["observed_data"]))
    drawn = az.plot_ppc_dist(trace, var_names=observed, num_samples=3, backend="matplotlib")
    assert len(drawn.get_viz("figure").axes[0].lines) == 4
    drawn = az.plot_psense_dist(trace, var_names="sigma2", backend="matplotlib")
    assert drawn.get_viz("figure").axes[0].lines
    plt.close("all")
    trace.to_netcdf(tmp_path / "trace.nc")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "trace.nc"), trace)


def test_arviz_ranks_models_as_the_exact_comparison_does():
    x = np.random.default_rng(0).normal(0, 1.5, 80)
    models = {
        "narrow": cg.NormalKnownVariance(noise_sd=1).fit(x),
        "free": cg.NormalInverseGamma().fit(x),
    }
    traces = {name: cg.add_groups(m.draw(2, 500, seed=1), m, x) for name, m in models.items()}
    ranked, exact = az.compare(traces, round_to="none"), cg.compare(models, x)
    assert list(ranked.index) == list(exact.index) == ["free", "narrow"]
    np.testing.assert_allclose(ranked["elpd"], exact["log_score"], atol=1)


def test_pareto_k_flags_the_row_that_psis_gets_wrong():
    x = pd.Series([*np.random.default_rng(0).normal(165, 6, 99), 57], range(1, 101))
    posterior = cg.NormalInverseGamma(165, 0.1, 1, 36).fit(x)
    table = cg.check_loo(posterior.draw(seed=1), posterior, x)
    assert list(table.index[table["pareto_k"] > 0.7]) == [100]
    assert table.loc[100, "difference"] > 5


def test_the_trace_is_left_alone_and_a_seed_repeats():
    posterior, rows = fitted("poisson")
    trace = posterior.draw(1, 5, seed=1)
    first, again, other = (cg.add_groups(trace, posterior, **rows, seed=s) for s in (1, 1, 2))
    assert list(trace.children) == ["posterior"]
    assert first.equals(again) and not first.equals(other)


def test_what_cannot_be_added_is_refused():
    posterior = cg.BetaBernoulli().fit([1, 0], weights=[1e9, 2e9])
    trace = posterior.draw(1, 5, seed=1)
    with pytest.raises(cg.LimitError, match="past the limit of 100,000,000"):
        cg.add_groups(trace, posterior, [1, 0], weights=[1e9, 2e9])
    with pytest.raises(cg.InputError, match="weights must be whole"):
        cg.add_groups(trace, posterior, [1, 0], weights=[1.5, 2])
    with pytest.raises(cg.InputError, match="'log_likelihood'"):
        cg.add_groups(trace, posterior, [1, 0], groups=["likelihood"])
    with pytest.raises(cg.InputError, match="100 draws"):
        cg.check_loo(trace, posterior, [1, 0])
