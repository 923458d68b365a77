import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import sparse

import conjugauge as cg
from conjugauge.analysis.report.decision_plots import REJECT_COLOUR
from conjugauge.analysis.report.pages import COLOURS

BILL = ["bill_length_mm", "bill_depth_mm"]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def penguins():
    table = pd.read_csv("data/penguins.csv")
    return table.drop(columns="species"), table["species"]


def colours_at(ax, point):
    regions = (r for r in ax.collections if covers(r.get_paths()[0], point))
    return [to_hex(region.get_facecolor()[0]) for region in regions]


def covers(path, point):
    """By the even-odd rule, since a region may have holes."""
    return sum(type(path)(ring).contains_point(point) for ring in path.to_polygons()) % 2


@pytest.mark.parametrize("reject_cost", [None, 0.1])
def test_regions_are_the_decisions_of_a_model_of_those_two_columns(penguins, ax, reject_cost):
    X, y = penguins
    # A default prior depends on the number of columns.
    priors = dict.fromkeys(BILL, cg.NormalInverseGamma(30, 0.001, 1, 1))
    model = cg.NaiveBayes(priors=priors).fit(X, y)
    drawn = cg.plot_decision_regions(model, X, y, features=BILL, reject_cost=reject_cost, ax=ax)
    rng = np.random.default_rng(0)
    points = pd.DataFrame(rng.uniform([33, 13.5], [59, 21], (200, 2)), columns=BILL)
    proba = cg.NaiveBayes(priors=priors).fit(X[BILL], y).predict_proba(points)
    decision = cg.decide(proba, reject_cost=reject_cost)
    expected = np.where(decision.rejected, REJECT_COLOUR, np.array(COLOURS)[decision.choice])
    right = [colours_at(ax, p) == [c] for p, c in zip(points.to_numpy(), expected, strict=True)]
    assert drawn is ax
    assert np.mean(right) > 0.98
    assert ("reject" in [t.get_text() for t in ax.get_legend().texts]) == bool(reject_cost)


def test_a_loss_moves_the_border_on_one_feature_to_where_the_risks_are_equal(ax):
    rng = np.random.default_rng(0)
    y = np.repeat(["a", "b"], 200)
    X = rng.normal(2.0 * (y == "b"))[:, None]
    model = cg.GaussianClassifier("shared").fit(X, y)
    cg.plot_decision_regions(model, X, y, loss=[[0, 1], [9, 0]], ax=ax)
    border = ax.patches[1].get_x()
    assert model.predict_proba([[border]])[0, 1] == pytest.approx(0.1, abs=0.005)


def test_the_default_features_are_those_that_separate_the_classes(ax):
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], 50)
    X = rng.normal(size=(100, 6)) + np.outer(y, [0, 3, 0, 0, 2, 0])
    cg.plot_decision_regions(cg.GaussianClassifier().fit(X, y), X, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("column 1", "column 4")


def test_counts_can_be_axes(ax):
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], 50)
    X = sparse.csr_array(rng.poisson(np.where(y[:, None], [1, 8, 2], [8, 1, 2])))
    cg.plot_decision_regions(cg.NaiveBayes("poisson").fit(X, y), X, y, ax=ax)
    assert (colours_at(ax, (9, 1)), colours_at(ax, (1, 9))) == ([COLOURS[0]], [COLOURS[1]])


def test_labels_stay_text(ax):
    X = pd.DataFrame({r"$\broken{$": [1.0, 2, 3, 7, 8, 9], "note": list("ababab")})
    y = ["$_$"] * 3 + ["_hidden"] * 3
    model = cg.NaiveBayes({"note": "bernoulli"}).fit(X, y)
    cg.plot_decision_regions(model, X, y, ax=ax)
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_legend().texts] == ["$_$", "_hidden"]
    assert ax.get_xlabel() == r"$\broken{$"


@pytest.mark.parametrize("features", [["island"], ["nothing"], [*BILL, "year"], BILL[:1] * 2, []])
def test_features_that_cannot_be_axes_are_refused(penguins, ax, features):
    model = cg.NaiveBayes().fit(*penguins)
    with pytest.raises(cg.InputError, match=r"one or two of .*bill_length_mm"):
        cg.plot_decision_regions(model, penguins[0], features=features, ax=ax)


def test_the_rejection_curves_drop_the_least_sure_rows_first(ax):
    proba = [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [1.0, 0.0]]
    assert cg.plot_rejection(proba, list("aaba"), classes=["a", "b"], ax=ax) is ax
    expected, observed = ax.lines
    np.testing.assert_allclose(observed.get_xydata(), [[0, 0.25], [0.25, 0], [0.5, 0], [0.75, 0]])
    np.testing.assert_allclose(expected.get_ydata(), [0.7 / 4, 0.3 / 3, 0.1 / 2, 0])
