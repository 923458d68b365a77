import pickle

import numpy as np
import pandas as pd
import pytest
from densities import assert_three_densities_match
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy import integrate, sparse, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import conjugauge as cg
from conjugauge.testing import assert_agrees

COVARIANCES = ["full", "shared", "diagonal"]
ESTIMATORS = [cg.NaiveBayes(), *map(cg.GaussianClassifier, COVARIANCES)]
ROWS = 30


def mixed_table():
    rng = np.random.default_rng(4)
    x = pd.DataFrame(
        {
            "flag": 1.0 * (rng.random(ROWS) < 0.4),
            "colour": rng.choice(["red", "green", "blue"], ROWS),
            "side": rng.choice(["left", "right"], ROWS),
            "size": rng.normal(5, 2, ROWS),
            "noise": rng.normal(size=ROWS),
            "visits": 1.0 * rng.poisson(3, ROWS),
            "cats": 1.0 * rng.poisson(1, ROWS),
            "dogs": 1.0 * rng.poisson(2, ROWS),
            "note": [" ".join(rng.choice(["aa", "bb", "cc"], 3)) for _ in range(ROWS)],
            "title": [" ".join(rng.choice(["dd", "ee", "ff"], 3)) for _ in range(ROWS)],
        }
    )
    return x.mask(rng.random(x.shape) < 0.1), pd.Series(np.array(list("pqr"))[np.arange(ROWS) % 3])


KINDS = {
    "visits": "poisson",
    "cats": "multinomial",
    "dogs": "multinomial",
    "note": "bernoulli",
    "title": "multinomial",
}
EXPLICIT = {
    "gaussian": cg.NormalInverseGamma(4, 0.5, 2, 3),
    "noise": cg.NormalKnownVariance(0, 1, 1.2),
    "poisson": cg.GammaPoisson(2, 1),
    "bernoulli": cg.BetaBernoulli(2, 1.5),
    "multinomial": cg.DirichletMultinomial(1.5),
    "colour": cg.DirichletCategorical({"red": 1, "green": 2, "blue": 3, "pink": 1}),
}


def explicit_models():
    x, y = mixed_table()
    points = pd.DataFrame(np.random.default_rng(1).normal(size=(ROWS, 2)), columns=["u", "v"])
    points.iloc[4] = np.nan
    wishart = cg.NormalInverseWishart([0, 1], 0.5, 3.5, [[2, 0.5], [0.5, 1]])
    return {
        "mixed": (cg.NaiveBayes(KINDS, priors=EXPLICIT), x, y),
        "full": (cg.GaussianClassifier(prior=wishart), points, y),
        "shared": (cg.GaussianClassifier("shared", prior=wishart), points, y),
        "fixed shares": (
            cg.GaussianClassifier(
                "diagonal", prior=EXPLICIT["gaussian"], class_prior=[0.2, 0.3, 0.5]
            ),
            x[["size", "noise"]],
            y,
        ),
    }


each_model = pytest.mark.parametrize(
    ("model", "x", "y"), explicit_models().values(), ids=explicit_models()
)


@estimator_checks.parametrize_with_checks(
    [
        *ESTIMATORS,
        cg.NaiveBayes(prediction="calibrated"),
        cg.GaussianClassifier(prediction="calibrated"),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("covariance", ["full", "shared"])
@pytest.mark.parametrize(
    "name", ["complex_data", "estimators_empty_data_messages", "fit1d", "fit2d_predict1d"]
)
def test_validation_checks_that_the_tags_leave_out(covariance, name):
    getattr(estimator_checks, f"check_{name}")(
        "GaussianClassifier", cg.GaussianClassifier(covariance)
    )


def test_pipeline_grid_search_and_pickle(iris):
    grid = {
        "gaussianclassifier__covariance": COVARIANCES,
        "gaussianclassifier__prediction": ["bayes", "map"],
    }
    search = GridSearchCV(
        make_pipeline(StandardScaler(), cg.GaussianClassifier()), grid, error_score="raise"
    ).fit(*iris)
    assert search.best_score_ > 0.95
    assert_allclose(
        pickle.loads(pickle.dumps(search)).predict_proba(iris[0]), search.predict_proba(iris[0])
    )


@each_model
def test_row_fast_and_exact_densities_match(model, x, y):
    model = clone(model).partial_fit(x[:11], y[:11]).partial_fit(x[11:], y[11:])
    assert_three_densities_match(model.posterior_, (x, y))


@each_model
def test_leave_one_out_equals_refits_and_evidence_is_a_chain(model, x, y):
    model = clone(model).fit(x, y)
    found = cg.leave_one_out(model, (x, y))
    for i in range(0, ROWS, 2):
        refit = clone(model).fit(x.drop(i), y.drop(i)).posterior_
        assert_allclose(found.log_proba[i], refit.log_proba(x.loc[[i]])[0], atol=1e-9)
        assert found.log_predictive[i] == approx(refit.log_predictive(x.loc[[i]], y[[i]])[0])
        assert found.log_predictive[i] == approx(model.posterior_.log_evidence - refit.log_evidence)


@each_model
def test_a_saved_model_loads_whole(model, x, y, tmp_path):
    model = clone(model).fit(x[:20], y[:20])
    loaded = cg.load(cg.save(model, tmp_path / "model.json"))
    assert_allclose(loaded.predict_proba(x), model.predict_proba(x), rtol=1e-12)
    assert_allclose(
        loaded.partial_fit(x[20:], y[20:]).predict_proba(x), clone(model).fit(x, y).predict_proba(x)
    )


def test_mcmc_agrees_for_every_kind():
    result = assert_agrees(cg.NaiveBayes(KINDS, priors=EXPLICIT).fit(*mixed_table()), seed=1)
    assert result.trace["posterior"]["mu"].sel({"class": "p", "feature": "size"}).shape == (4, 1000)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_mcmc_agrees_on_thirty_collinear_columns(covariance, breast_cancer):
    assert_agrees(cg.GaussianClassifier(covariance).fit(*breast_cancer), seed=1)


@given(st.permutations(range(ROWS)), st.integers(12, ROWS - 1))
def test_batches_equal_one_fit_under_default_priors(order, cut):
    x, y = (part.iloc[order] for part in mixed_table())
    parts = cg.NaiveBayes(KINDS).partial_fit(x[:cut], y[:cut]).partial_fit(x[cut:], y[cut:])
    assert_allclose(
        parts.predict_proba(x), cg.NaiveBayes(KINDS).fit(x, y).predict_proba(x), rtol=1e-9
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_class_may_arrive_in_a_later_batch(estimator, iris):
    x, y = iris
    parts = clone(estimator).partial_fit(x[100:], y[100:]).partial_fit(x[:100], y[:100])
    assert_allclose(parts.predict_proba(x), clone(estimator).fit(x, y).predict_proba(x), atol=1e-10)


def test_inferred_kinds_freeze():
    model = cg.NaiveBayes().partial_fit(pd.DataFrame({"a": [0, 1, 1]}), list("xyx"))
    with pytest.raises(ValueError, match="kinds="):
        model.partial_fit(pd.DataFrame({"a": [2.5]}), ["x"])
    assert model.class_count_.tolist() == [2, 1]


def test_inference_of_kinds():
    rng, count = np.random.default_rng(0), 40
    x = pd.DataFrame(
        {
            "row": np.arange(count),
            "patient_id": rng.permutation(count) * 7,
            "code": [f"P{number}" for number in range(count)],
            "seen": pd.date_range("2020-01-01", periods=count),
            "typed": rng.choice(["3/4/2021", "15/4/2021"], count),
            "same": 3.0,
            "smoker": rng.choice(["Yes", "no"], count),
            "sex": rng.choice(["F", "M"], count),
            "zip": rng.choice(["007", "012"], count),
            "platelets": rng.poisson(200, count),
            "remark": [f"case number {number} was seen" for number in range(count)],
        }
    )
    model = cg.NaiveBayes().fit(x, rng.integers(2, size=count))
    assert model.kinds_ == {
        "smoker": "bernoulli",
        "sex": "categorical",
        "zip": "categorical",
        "platelets": "gaussian",
        "remark": "bernoulli",
    }
    assert set(model.left_out_) == {"row", "patient_id", "code", "seen", "typed", "same"}
    assert model.predict_proba(x[list(model.kinds_)[::-1]]) == approx(model.predict_proba(x))


def test_a_gap_or_an_unseen_level_is_as_if_the_column_were_absent(penguins):
    x, y = penguins
    model, without = (cg.NaiveBayes().fit(own, y) for own in (x, x.drop(columns="island")))
    assert model.class_count_.sum() == 344
    for value in (None, "Atlantis"):
        assert_allclose(model.predict_proba(x.assign(island=value)), without.predict_proba(x))
    assert model.posterior_.unseen(x.assign(island="Atlantis")) == {"island": 344}
    assert model.predict_proba(x[:1].map(lambda _: np.nan))[0] == approx(
        np.array([153, 69, 125]) / 347
    )


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_a_gap_in_prediction_is_the_integral_over_it(covariance, iris):
    model = cg.GaussianClassifier(covariance).fit(iris[0].to_numpy(), iris[1])
    integral = integrate.quad_vec(
        lambda v: np.exp(model.predict_joint_log_proba([[6, v, 4.8, 1.7]])[0]), -5, 12
    )[0]
    assert_allclose(
        np.exp(model.predict_joint_log_proba([[6, np.nan, 4.8, 1.7]])[0])[1:],
        integral[1:],
        rtol=1e-6,
    )


def test_full_predictions_are_scipys_student_t(iris):
    posterior = cg.GaussianClassifier(class_prior=[1, 0, 0]).fit(*iris).posterior_
    distribution, x = posterior.factors[0].posterior, iris[0][:5]
    dof = distribution.dof[0] - 3
    peer = stats.multivariate_t(
        distribution.mean[0], distribution.scale[0] * (1 + 1 / distribution.strength[0]) / dof, dof
    )
    assert_allclose(posterior.log_joint(x)[:, 0], peer.logpdf(x))


def test_rows_with_no_label_are_left_out_and_counted(iris):
    x, y = iris
    model = cg.NaiveBayes().fit(x, [np.nan, None, *y[2:]])
    assert model.n_unlabelled_ == 2
    assert_allclose(model.predict_proba(x), cg.NaiveBayes().fit(x[2:], y[2:]).predict_proba(x))


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_defaults_cope_with_awkward_columns_in_any_units(covariance):
    rng = np.random.default_rng(2)
    y = np.array([0] * 6 + [1] * 6 + [2])
    x = rng.normal(size=(13, 20)) + 2 * y[:, None]
    x[:, 1], x[y == 0, 2], x[:, 3], x[:, 4] = 2 * x[:, 0], 0.1, 0.7, y
    fresh = x + rng.normal(size=x.shape) * 0.1
    units = 10.0 ** rng.integers(-9, 9, 20)
    model = cg.GaussianClassifier(covariance)
    proba = model.fit(x, y).predict_proba(fresh)
    assert model.left_out_ == {3: "constant or empty"}
    assert (proba.argmax(1) == y).all()
    assert_allclose(
        model.fit((x + 100) * units, y).predict_proba((fresh + 100) * units), proba, atol=1e-7
    )


@pytest.mark.parametrize("prediction", ["bayes", "map", "mle"])
def test_sparse_equals_dense_for_every_kind(prediction):
    rng = np.random.default_rng(0)
    x, y = rng.poisson(0.8, (200, 6)).astype(float), rng.integers(2, size=200)
    x[:, 1] = x[:, 1].clip(max=2)
    x[rng.random(x.shape) < 0.05] = np.nan
    kinds = dict(
        enumerate(["bernoulli", "categorical", "gaussian", "poisson", "multinomial", "multinomial"])
    )
    found = [
        cg.NaiveBayes(kinds, prediction=prediction).fit(own, y).predict_proba(own)
        for own in (x, sparse.csc_matrix(x))
    ]
    assert_allclose(*found)


def test_changing_priors_needs_no_refit(iris):
    settings = {
        "class_prior": {"virginica": 0.8, "setosa": 0.1, "versicolor": 0.1},
        "prediction": "map",
    }
    changed = cg.NaiveBayes().fit(*iris).set_params(**settings)
    assert_allclose(
        changed.predict_proba(iris[0]), cg.NaiveBayes(**settings).fit(*iris).predict_proba(iris[0])
    )
    assert changed.predict_proba(iris[0][:1] * np.nan)[0] == approx([0.1, 0.1, 0.8])


def test_comparison_prefers_correlations_on_iris(iris):
    table = cg.compare({name: cg.GaussianClassifier(name).fit(*iris) for name in COVARIANCES}, iris)
    assert table.index[-1] == "diagonal"
    assert table["difference"].iloc[0] == 0 < table["difference_se"].iloc[-1]


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (
            cg.GaussianClassifier(),
            lambda x: x.select_dtypes("number"),
            "missing values in 'bill_length_mm'.*diagonal",
        ),
        (cg.GaussianClassifier(), lambda x: x, "'island', 'sex' hold words"),
        (cg.NaiveBayes(), lambda x: x.replace(3750, np.inf), "'body_mass_g' has inf in row 0"),
        (
            cg.NaiveBayes(),
            lambda x: x.astype({"body_mass_g": object}).replace(3750, "375O"),
            "row 0 has '375O'",
        ),
        (cg.NaiveBayes({"isle": "categorical"}), lambda x: x, "kinds names 'isle'"),
        (cg.NaiveBayes({"bill_depth_mm": "poisson"}), lambda x: x, "18.7 in row 0"),
        (
            cg.NaiveBayes(priors={"sex": cg.BetaBernoulli()}),
            lambda x: x,
            "must be a DirichletCategorical",
        ),
        (
            cg.NaiveBayes(priors={"gausian": cg.NormalInverseGamma()}),
            lambda x: x,
            "priors names 'gausian'",
        ),
        (cg.NaiveBayes(class_prior={"Adelie": 1}), lambda x: x, "class_prior must name"),
        (cg.GaussianClassifier(), lambda x: np.ones((344, 2308)), 'limit of 1,000.*"diagonal"'),
    ],
)
def test_bad_input_names_its_cause(model, change, message, penguins):
    with pytest.raises(cg.InputError, match=message):
        model.fit(change(penguins[0]), penguins[1])


def test_one_hot_columns_beside_measurements_are_not_counts(penguins):
    x, y = penguins
    table = pd.concat([pd.get_dummies(x["island"]), x["body_mass_g"]], axis=1).to_numpy(float)
    assert list(cg.NaiveBayes().fit(sparse.csr_array(table), y).kinds_.values()) == [
        *["bernoulli"] * 3,
        "gaussian",
    ]


def test_names_are_identifiers_but_years_and_counted_levels_are_not():
    x = pd.DataFrame(
        {
            "passenger": [f"Person, Mr Number{i}" for i in range(40)],
            "year": 1950 + np.arange(40),
            "storm": [f"s{i % 38}" for i in range(40)],
        }
    )
    assert list(cg.NaiveBayes().fit(x, np.arange(40) % 2).kinds_) == ["year"]
    assert "storm" in cg.NaiveBayes().fit(x, np.arange(40) % 2, np.full(40, 9)).kinds_


def test_whole_numbers_are_column_names_too(iris):
    x = iris[0].set_axis([2019, 2020, 2021, 2022], axis=1)
    model = cg.NaiveBayes().fit(x, iris[1])
    assert_allclose(model.predict_proba(x.iloc[:, ::-1]), model.predict_proba(x))
