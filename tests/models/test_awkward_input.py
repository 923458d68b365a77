"""Masked arrays, labels of odd types, wrong objects, and nowhere to write."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cases import CASES, ROWS
from numpy.testing import assert_allclose
from pytest import approx

import conjugauge as cg


def test_a_masked_count_is_missing():
    posterior = cg.GammaPoisson(2, 1).fit(np.ma.masked_equal([3, 5, 4, 999, 999], 999))
    assert posterior["rate"].mean() == approx(3.5)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_family_leaves_masked_rows_out(case):
    *rest, last = case.rows()
    masked = np.ma.array(last)
    masked[:3] = np.ma.masked
    found, wanted = case.family.fit(*rest, masked), case.fit(slice(3, ROWS))
    assert found.log_evidence == approx(wanted.log_evidence)
    assert not found.log_predictive(*rest, masked)[:3].any()


@pytest.mark.parametrize(("option", "message"), [("by", "no group"), ("weights", "none")])
def test_a_masked_group_or_weight_is_named(option, message):
    with pytest.raises(cg.InputError, match=f"row 1 has {message}"):
        cg.BetaBernoulli().fit([1, 0, 1], **{option: np.ma.masked_equal([1, 9, 2], 9)})


@pytest.mark.parametrize("labels", [[0, 1, 2], [0.0, 1.0, 2.5], ["a", "b", "c"]])
def test_a_masked_label_is_no_class(labels):
    y = np.ma.array(np.repeat(labels, [4, 4, 2]), mask=np.arange(10) >= 8)
    x = np.arange(10.0)[:, None] + 10 * (np.arange(10)[:, None] > 3)
    model = cg.NaiveBayes().fit(x, y)
    assert (model.classes_.tolist(), model.n_unlabelled_) == (labels[:2], 2)
    assert model.score(x, y) == 1


@pytest.mark.parametrize("prediction", ["bayes", "map", "mle"])
@pytest.mark.parametrize("covariance", ["diagonal", "full", "shared"])
def test_a_class_with_no_weight_stays(covariance, prediction, iris):
    x, y = iris
    kept = (y != "setosa").to_numpy()
    model = cg.GaussianClassifier(covariance, prediction=prediction)
    proba = model.fit(x, y, 1.0 * kept).predict_proba(x[kept])
    assert model.classes_.tolist() == ["setosa", "versicolor", "virginica"]
    assert model.class_count_.tolist() == [0, 50, 50]
    assert proba[:, 0].mean() < 0.005
    others = proba[:, 1:] / proba[:, 1:].sum(1, keepdims=True)
    assert_allclose(others, model.fit(x[kept], y[kept]).predict_proba(x[kept]), atol=1e-9)


DAYS = ["2020-01-01", "2021-06-30"]


@pytest.mark.parametrize(
    ("fitted", "scored"),
    [
        (pd.Series(pd.to_datetime(DAYS)),) * 2,
        (pd.Series(pd.to_datetime(DAYS)), np.array(DAYS, dtype="datetime64[D]")),
        (np.array(DAYS), pd.Series(pd.to_datetime(DAYS))),
        (pd.Series([True, False], dtype=object),) * 2,
        (np.array(["TRUE", "FALSE"]), pd.Series([True, False], dtype="boolean")),
        (np.array(["1", "2"]), np.array([1.0, 2.0])),
    ],
)
def test_score_knows_a_class_in_any_spelling(fitted, scored, tmp_path):
    x = np.array([[0.0], [0.5], [1.5], [10], [11], [12]])
    model = cg.NaiveBayes().fit(x, fitted.take([0, 0, 0, 1, 1, 1]))
    for own in (model, cg.load(cg.save(model, tmp_path / "model.json"))):
        assert own.score(x, scored.take([0, 0, 1, 1, 1, 1]), [1, 1, 3, 1, 1, 1]) == approx(5 / 8)


def test_wrong_objects_get_one_message():
    import pymc as pm

    right = cg.BetaBernoulli().fit([1])
    for wrong in (pm.Model(), cg.BetaBernoulli(), cg.NaiveBayes(), cg.NaiveBayes, None, "coin"):
        for name, arguments in (
            ("bayes_factor", (right, wrong)),
            ("leave_one_out", (wrong, [1])),
            ("compare", ({"a": right, "b": wrong}, [1])),
            ("compare", (wrong, [1])),
        ):
            with pytest.raises(cg.InputError, match=f"^{name} (takes|needs)"):
                getattr(cg, name)(*arguments)


def test_fitting_needs_no_writable_folder(tmp_path):
    """Numba may look only in a folder that cannot be made, as on a read-only system."""
    (tmp_path / "file").touch()
    environment = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    script = (
        "import conjugauge as cg; cg.BetaBernoulli().fit([1, 0]).summary();"
        "print(cg.NaiveBayes().fit([[1.], [2.], [8.], [9.]], list('aabb')).predict([[9.]]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "['b']", done.stderr
