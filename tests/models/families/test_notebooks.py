"""A prior before it is fitted, and a posterior's plot."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from arviz import PlotCollection
from cases import CASES
from numpy.testing import assert_allclose
from report_cases import fitted
from scipy import stats

import conjugauge as cg


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_prior_is_the_posterior_of_no_rows(case):
    assert_allclose(case.family.summary(), case.fit(slice(0)).summary())


def test_a_prior_answers_before_it_is_fitted():
    assert cg.BetaBernoulli(2, 6)["theta"].mean() == 0.25
    assert cg.DirichletCategorical({"a": 1, "b": 3}).summary()["mean"]["p[b]"] == 0.75
    assert_allclose(cg.BetaBernoulli().fit([1, 0], by=[1, 2]).law["theta"].mean(), [2 / 3, 1 / 3])
    with pytest.raises(cg.UndefinedError, match="default 'rate' from the data"):
        cg.GammaPoisson().summary()
    with pytest.raises(cg.UndefinedError, match="number of levels from the data"):
        cg.DirichletCategorical()["p"]


def test_the_plot_has_the_exact_prior_and_posterior():
    collection = cg.BetaBernoulli(2, 2).fit([1, 1, 0, 1]).plot()
    assert isinstance(collection, PlotCollection)
    lines = {line.get_label(): line.get_data() for line in collection.get_target("theta", {}).lines}
    for name, shapes in {"prior": (2, 2), "posterior": (5, 3)}.items():
        assert_allclose(lines[name][1], stats.beta.pdf(lines[name][0], *shapes))


@pytest.mark.parametrize("case", ["coin by group", "regression", "shared", "mixed"])
def test_a_wide_plot_says_how_many_it_shows(case):
    posterior, _ = fitted(case)
    figure = posterior.plot().get_viz("figure")
    panels = sum(bool(np.size(ax.lines)) for ax in figure.axes)
    assert 0 < panels <= 12
    assert panels == posterior.size or f"{panels} of {posterior.size}" in figure.get_suptitle()
