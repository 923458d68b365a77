import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

import conjugauge as cg
from conjugauge.models.classifiers import weight_fit
from conjugauge.models.classifiers.calibrating import held_out_evidence
from conjugauge.models.classifiers.calibration import evidence, log_likelihoods

KINDS = {"events": "poisson", "note": "multinomial", "a": "multinomial", "b": "multinomial"}
PRIORS = {
    "gaussian": cg.NormalInverseGamma(0, 1, 2, 2),
    "known": cg.NormalKnownVariance(0, 2, 1),
    "poisson": cg.GammaPoisson(2, 1),
}


def calibrated(*arguments, **options):
    return cg.NaiveBayes(*arguments, prediction="calibrated", **options)


def every_kind(rows=90, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(rows) % 3
    words = np.array(["red", "green", "blue", "grey"])
    x = pd.DataFrame(
        {
            "size": rng.normal(y),
            "known": rng.normal(y),
            "mass": rng.normal(0, 1 + y),
            "flag": 1.0 * (rng.random(rows) < 0.3 + 0.2 * y),
            "other flag": 1.0 * (rng.random(rows) < 0.5),
            "colour": words[(y + rng.integers(3, size=rows)) % 4],
            "side": rng.choice(["left", "middle", "right"], rows),
            "events": rng.poisson(1 + y) * 1.0,
            "a": rng.poisson(1 + y) * 1.0,
            "b": rng.poisson(3 - y) * 1.0,
            "note": [" ".join(rng.choice(words[: 2 + own], 4)) for own in y],
        }
    )
    return x.mask(rng.random(x.shape) < 0.08), y


def echoes(rows, seed, share=0.5):
    """One measurement five times over, some noise, and the true probability of class 1."""
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(rows) < share)
    signal = rng.normal(y)
    x = np.column_stack([signal[:, None] + rng.normal(0, 0.01, (rows, 5)), rng.normal(size=rows)])
    return pd.DataFrame(x).add_prefix("x"), y, special.expit(signal - 0.5 + special.logit(share))


def error(model, share=0.5):
    x, _, truth = echoes(2000, 99, share)
    return abs(model.predict_proba(x)[:, 1] - truth).mean()


@pytest.mark.parametrize(("rows", "share"), [(3000, 0.5), (60_000, 0.5), (200_000, 0.01)])
def test_repeated_columns_count_once(rows, share):
    x, y, _ = echoes(rows, 0, share)
    model = calibrated().fit(x, y)
    assert error(model, share) < 0.15 * error(cg.NaiveBayes().fit(x, y), share)
    assert 0.9 < sum(model.weights_[f"x{i}"] for i in range(5)) < 1.4


def test_held_out_terms_are_those_of_a_refit():
    x, y = every_kind(45)
    model = cg.NaiveBayes(KINDS, priors=PRIORS)
    posterior = clone(model).fit(x, y).posterior_
    rows = posterior.labelled((x, y))
    found = held_out_evidence(posterior, rows)
    for row in range(0, 45, 4):
        rest = clone(model).fit(x.drop(index=row), np.delete(y, row)).posterior_
        table = rows.table.rows([row])
        expected = [
            evidence(log_likelihoods(t, t.factor.posterior.predictive(), t.encode(table), True))
            for t in rest.terms
        ]
        assert_allclose(found[..., row], np.concatenate(expected)[..., 0], atol=1e-9)


@given(st.integers(0, 10_000), st.integers(1, 4), st.integers(2, 4))
def test_the_weights_are_those_of_a_general_optimiser(seed, width, classes):
    rng = np.random.default_rng(seed)
    truth, counts = rng.integers(classes, size=60), rng.integers(1, 4, 60) * 1.0
    terms = rng.normal(size=(width, classes, 60))
    terms[:, truth, np.arange(60)] += rng.normal(size=(width, 1))
    [common], _ = weight_fit.fit_weights(terms.sum(0)[None], truth, counts, np.zeros(classes))

    def loss(point):
        weights, offsets = point[:width], point[width:]
        log_proba = special.log_softmax(np.tensordot(weights, terms, 1).T + offsets, axis=1)
        penalty = weight_fit.towards_mean(common) * width * weights.var()
        penalty += weight_fit.TOWARDS_ONE * (weights.mean() - 1) ** 2
        penalty += weight_fit.TOWARDS_NO_OFFSET * offsets @ offsets
        return penalty / 2 - counts @ log_proba[np.arange(60), truth]

    bounds = [(0, None)] * width + [(None, None)] * classes
    best = optimize.minimize(loss, np.zeros(width + classes), bounds=bounds, tol=1e-12)
    found = np.concatenate(weight_fit.fit_weights(terms, truth, counts, np.zeros(classes)))
    assert_allclose(found, best.x, atol=2e-3)


def test_noise_does_not_make_it_worse_than_the_class_shares():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2300, 30)) + rng.normal(size=(2300, 1)), rng.integers(3, size=2300)
    proba = calibrated().fit(x[:300], y[:300]).predict_proba(x[300:])
    assert log_loss(y[300:], proba) < 1.02 * np.log(3)


def test_held_out_figures_do_not_gain_from_the_weights():
    """On pure noise, many weights fitted to the scored rows would beat the class shares."""
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    scores = []
    for _ in range(3):
        x = rng.normal(size=(200, 60))
        scores.append(cg.leave_one_out(calibrated().fit(x, y), (x, y)).log_score.mean())
    assert np.mean(scores) < -np.log(2) + 0.01


def test_counts_are_repeated_rows():
    x, y = every_kind()
    counts = np.random.default_rng(1).integers(4, size=len(y))
    weighted = calibrated(KINDS).fit(x, y, counts)
    repeated = calibrated(KINDS).fit(x.loc[x.index.repeat(counts)], y.repeat(counts))
    assert_allclose(weighted.predict_proba(x), repeated.predict_proba(x), atol=1e-8)


@pytest.mark.parametrize("weight", [0.5, 1e9])
def test_weights_of_any_size(weight):
    x, y, _ = echoes(3000, 0)
    assert error(calibrated().fit(x, y, np.full(3000, weight))) < 0.03


def test_a_class_prior_shifts_the_odds_and_a_blank_row_gets_it(penguins):
    x, y = penguins
    model, shares = calibrated().fit(x, y), np.array([0.1, 0.7, 0.2])
    expected = model.predict_proba(x) * shares / (model.class_count_ + 1)
    model.set_params(class_prior=shares)
    assert_allclose(model.predict_proba(x), expected / expected.sum(1, keepdims=True))
    assert_allclose(clone(model).fit(x, y).predict_proba(x), model.predict_proba(x))
    assert_allclose(model.predict_proba(x[:1].mask(np.ones((1, x.shape[1]), bool))), [shares])


def test_what_needs_a_refit(iris):
    x, y = iris
    textbook, model = cg.NaiveBayes().fit(x, y), calibrated().fit(x, y)
    before = model.predict_proba(x)
    assert_allclose(
        model.set_params(prediction="bayes").predict_proba(x), textbook.predict_proba(x)
    )
    assert model.posterior_.calibration is None
    with pytest.raises(NotFittedError, match="call fit again"):
        textbook.set_params(prediction="calibrated").predict(x)
    model.set_params(prediction="calibrated", priors={"gaussian": PRIORS["gaussian"]})
    with pytest.raises(NotFittedError, match="a prior has changed"):
        model.predict(x)
    assert_allclose(model.set_params(priors=None).predict_proba(x), before)


def test_batches_give_the_single_fit_of_a_small_table():
    x, y = every_kind()
    model, order = calibrated(KINDS), np.argsort(y, kind="stable")
    for number, batch in enumerate(np.array_split(order, 6)):
        model.partial_fit(x.iloc[batch, :: -1 if number else 1], y[batch])
    expected = calibrated(KINDS).fit(x, y).predict_proba(x)
    assert_allclose(model.predict_proba(x), expected, atol=1e-7)


def test_a_long_stream_holds_a_bounded_sample():
    x, y, _ = echoes(60_000, 0)
    model = calibrated()
    for batch in np.array_split(np.argsort(y, kind="stable"), 12):
        model.partial_fit(x.to_numpy()[batch], y[batch])
    assert 4000 < len(model._sample.keys) < 6000
    assert error(model) < 0.02


def test_partial_fit_after_fit_keeps_the_weights(iris):
    x, y = iris
    model = calibrated().fit(x[50:], y[50:])
    before = model.weights_
    assert model.partial_fit(x[:50], y[:50]).weights_ == before
    assert model.score(x, y) > 0.94


def test_dask():
    x, y = every_kind()
    parts = dd.from_pandas(x.assign(y=y), npartitions=4)
    single, spread = calibrated(KINDS).fit(x, y), calibrated(KINDS).fit(parts[list(x)], parts["y"])
    assert_allclose(spread.predict_proba(x), single.predict_proba(x), atol=1e-7)
    assert_allclose(spread.explain(parts[list(x)]).compute(), single.explain(x), atol=1e-6)


@pytest.mark.parametrize("sizes", [(1, 1), (1, 30), (2, 2, 2), (1,) * 250])
def test_tiny_classes(sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = np.random.default_rng(0).normal(size=(len(y), 2)) + y[:, None]
    for model in (calibrated(), cg.GaussianClassifier(prediction="calibrated")):
        assert (model.fit(x, y).predict_proba(x) > 0).all()
        assert np.isfinite(cg.leave_one_out(model, (x, y)).log_score).all()


def test_a_covariance_model_has_one_weight_and_no_parts(iris):
    model = cg.GaussianClassifier("shared", prediction="calibrated").fit(*iris)
    assert len(set(model.weights_.values())) == 1
    with pytest.raises(cg.InputError, match="no part for each"):
        model.explain(iris[0])


def test_the_file_holds_the_calibration(tmp_path):
    x, y = every_kind()
    model = calibrated(KINDS, priors=PRIORS).fit(x, y)
    path = cg.save(model, tmp_path / "model.json")
    assert_allclose(cg.load(path).predict_proba(x), model.predict_proba(x))
    content = json.loads(path.read_text())
    own = content["calibration"]
    for wrong in (None, own | {"offsets": [0]}, own | {"weights": [-1] * 11}, own | {"new": 1}):
        path.write_text(json.dumps(content | {"calibration": wrong}))
        with pytest.raises(cg.InputError, match="calibration"):
            cg.load(path)
    assert cg.load(cg.save(model.posterior_, path)).prediction == "bayes"


def assert_parts_add_up(model, x):
    second, first = np.sort(model.predict_log_proba(x), axis=1)[:, -2:].T
    assert_allclose(model.explain(x).sum(axis=1), first - second, atol=1e-9)


@given(st.integers(0, 1000), st.sampled_from(["bayes", "map", "calibrated"]))
def test_parts_add_up(seed, prediction):
    x, y = every_kind(seed=seed)
    priors = PRIORS | {"multinomial": cg.DirichletMultinomial(2)}
    priors |= {"bernoulli": cg.BetaBernoulli(2, 2), "categorical": cg.DirichletCategorical(2)}
    model = cg.NaiveBayes(KINDS, prediction=prediction, priors=priors).fit(x, y)
    assert_parts_add_up(model, x)
    parts = model.explain(x)
    assert list(parts) == [*x, "offset"]
    assert not parts[list(x)].to_numpy()[x.isna()].any()


@pytest.mark.parametrize("kind", ["bernoulli", "multinomial", "gaussian"])
def test_wide_and_sparse_tables(kind):
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    x = sparse.csr_array(rng.poisson(rng.gamma(2, 0.1, (2, 300))[y]) * 1.0)
    model = calibrated(kind).fit(x[:200], y[:200])
    assert len(set(model.weights_.values())) == 1
    assert model.score(x[200:], y[200:]) > 0.8
    assert_parts_add_up(model, x)
    streamed = calibrated(kind).partial_fit(x[:90], y[:90]).partial_fit(x[90:200], y[90:200])
    assert_allclose(streamed.predict_proba(x), model.predict_proba(x), atol=1e-7)


def test_a_part_is_the_columns_log_likelihood_ratio(iris):
    x, y = iris[0][50:].rename(columns={"petal_width_cm": "offset"}), iris[1][50:]
    parts = cg.NaiveBayes(prediction="mle").fit(x, y).explain(x[:1])
    own, other = (stats.norm(g.mean(), g.std(ddof=0)).logpdf(x[:1]) for _, g in x.groupby(y))
    assert_allclose(parts[list(x)], own - other)
    assert parts.index.tolist() == [50] and parts["offset_"].item() == 0


def test_actions_that_are_no_classes():
    loss = pd.DataFrame({"approve": [10, 0], "refuse": [0, 2], "refer": [1, 1]}, ["bad", "good"])
    proba = pd.DataFrame({"good": [0.99, 0.7, 0.1], "bad": [0.01, 0.3, 0.9]})
    decision = cg.decide(proba, loss)
    assert decision.action.tolist() == ["approve", "refer", "refuse"]
    assert_allclose(decision.expected_loss, [0.1, 1, 0.2])
    assert decision.mean_loss(["bad", "good", "bad"]) == pytest.approx(11 / 3)
    assert np.isnan(decision.error_rate())
    beside = cg.decide(proba, loss.set_axis(["good", "bad", "refer"], axis=1).iloc[:, ::-1])
    assert beside.action.tolist() == ["good", "refer", "bad"]
    assert beside.error_rate(["bad", "good", "bad"]) == 0.5
    with pytest.raises(cg.InputError, match="if they name any class"):
        cg.decide(proba, loss.set_axis(["good", "baad", "refer"], axis=1))


@pytest.mark.parametrize("width", [1, 2])
def test_regions_of_actions(iris, width):
    from matplotlib.figure import Figure

    x, y = iris[0].iloc[50:, -width:], iris[1][50:]
    loss = pd.DataFrame({"keep": [0, 5], "sell": [5, 0], "ask": [1, 1]}, y.unique())
    ax = cg.plot_decision_regions(calibrated().fit(x, y), x, y, loss=loss, ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().texts][2:] == list(loss)
    assert len(ax.patches if width == 1 else ax.collections) >= 3
