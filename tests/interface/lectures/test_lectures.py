"""Compiling every model takes minutes, so exact draws stand in for MCMC on all but the coins."""

from dataclasses import replace

import numpy as np
import pytest

import conjugauge as cg
from conjugauge.lectures import coins, examples, run, work_through
from conjugauge.lectures.outcome import derived, stated
from conjugauge.models.core.closed_form import posterior_of

TOPICS = 24
FAMILIES = {
    "BetaBernoulli",
    "DiscreteCoin",
    "DirichletCategorical",
    "DirichletMultinomial",
    "GammaPoisson",
    "NormalKnownVariance",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "LinearRegression",
}


def check_exact_draws(model, *, seed, alpha, progress):
    return cg.check(posterior_of(model).draw(draws=4000, seed=seed), model, alpha=alpha)


@pytest.fixture(scope="module")
def worked():
    levels = []

    def recorded(model, **options):
        levels.append(options["alpha"])
        return check_exact_draws(model, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cg, "verify", recorded)
        return work_through(seed=1, progress=False), levels


@pytest.fixture
def lectures(worked):
    return worked[0]


@pytest.fixture
def only_two_coins(monkeypatch):
    models = examples.fitted_models()
    chosen = {name: models[name] for name in ("HHTH, uniform", "HHTH, two points")}
    monkeypatch.setattr(run, "fitted_models", lambda: chosen)
    monkeypatch.setattr(run, "CASES", [coins.prediction, coins.two_points])


def test_every_topic_meets_its_lecture_values(lectures):
    assert lectures.problems == []
    assert lectures.verdict == "agrees"
    assert len({case.topic for case in lectures.cases}) == TOPICS
    assert all(any(line.matches for line in case.lines) for case in lectures.cases)


def test_what_is_computed_from_draws_is_what_the_closed_form_gives(lectures):
    both = [line for case in lectures.cases for line in case.lines if line.sampled is not None]
    assert len(both) > 50
    for line in both:
        # The Monte Carlo error of a bias does not shrink with the bias.
        slack = 0.008 if "bias" in line.quantity else 0
        assert line.sampled == pytest.approx(line.closed_form, rel=0.06, abs=slack), line


def test_every_family_and_classifier_is_checked_and_used(lectures):
    assert {model.model for model in lectures.models} == FAMILIES | {
        "NaiveBayes",
        "GaussianClassifier",
    }
    used = {name for case in lectures.cases for name in case.models}
    assert used == {model.name for model in lectures.models}
    posteriors = [posterior_of(model) for model in examples.fitted_models().values()]
    assert {"full", "shared", "diagonal"} <= {getattr(p, "covariance", None) for p in posteriors}
    assert all(posterior.explicit for posterior in posteriors)


def test_all_models_share_one_false_alarm_level(worked):
    lectures, levels = worked
    assert len(levels) == len(lectures.models)
    assert sum(levels) + run.SHARE_OF_VALUES * run.ALPHA == pytest.approx(lectures.alpha)


def test_real_mcmc_on_the_coins(only_two_coins):
    lectures = work_through(seed=1, progress=False)
    assert lectures.verdict == "agrees"
    assert lectures.cases[0].lines[0].sampled == pytest.approx(2 / 3, abs=0.02)


def test_a_wrong_sampler_makes_the_lectures_disagree(only_two_coins, monkeypatch):
    def ignoring_the_data(model, *, seed, alpha, progress):
        return cg.check(model.prior.fit([]).draw(seed=seed), model, alpha=alpha)

    monkeypatch.setattr(cg, "verify", ignoring_the_data)
    lectures = work_through(seed=1, progress=False)
    assert lectures.verdict == "disagrees"
    assert "HHTH, uniform: theta is" in str(lectures)


def test_an_mcmc_value_far_from_its_closed_form_disagrees(lectures, only_two_coins, monkeypatch):
    lines = [line for case in lectures.cases if case.models for line in case.lines]
    assert all(line.sampled_matches for line in lines if line.sampled is not None)
    pooled = run._pooled_chains
    monkeypatch.setattr(cg, "verify", check_exact_draws)
    monkeypatch.setattr(run, "_pooled_chains", lambda x: {"theta": 0.9 * pooled(x)["theta"]})
    wrong = work_through(seed=1, progress=False)
    assert {model.verdict for model in wrong.models} == {"agrees"}
    assert wrong.verdict == "disagrees"
    assert "MCMC gives 0.6" in str(wrong) or "MCMC gives 0.59" in str(wrong)


def test_a_missed_lecture_value_disagrees_whatever_the_draws_say(lectures):
    case = replace(lectures.cases[0], lines=[stated("the mode", "4/5", 0.80001)])
    missed = replace(lectures, cases=[case])
    assert missed.verdict == "disagrees"
    assert "the mode is 0.80001, not 4/5" in str(missed)
    assert ">missed<" in missed.to_html()
    assert not stated("x", "1", np.nan).matches and not derived("x", 1, np.nan).matches


def test_an_undecided_model_leaves_the_lectures_inconclusive(lectures):
    models = [replace(lectures.models[0], verdict="inconclusive"), *lectures.models[1:]]
    assert replace(lectures, models=models).verdict == "inconclusive"


def test_the_page_stands_alone_and_the_terminal_table_is_short(lectures):
    page, text = lectures.to_html(), str(lectures)
    assert all(case.topic in page and case.topic in text for case in lectures.cases)
    assert page.count('src="') == page.count('src="data:image/') > 15
    assert len(text.splitlines()) < 35 and max(map(len, text.splitlines())) <= 100


def test_a_bad_seed_is_refused():
    with pytest.raises(cg.InputError, match="seed"):
        work_through(seed=-1)
