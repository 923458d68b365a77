import numpy as np
import pandas as pd
import pytest
import xarray as xr

import conjugauge as cg
from conjugauge.analysis.draws.trace import as_trace, divergences

COIN = cg.BetaBernoulli(2, 2).fit([1, 1, 0, 1])
THETA = COIN.draw(draws=500, seed=1)["posterior"]["theta"].to_numpy()
MARKS = np.arange(2000).reshape(4, 500) % 100 < 19
DIMS = ("chain", "draw")
NAMES = "diverging divergent__ numerical_error is_divergent has_divergence Divergent n_divergent__"


def table(**columns):
    chain, draw = np.indices(THETA.shape)
    columns = {"chain": chain, "draw": draw, "theta": THETA, **columns}
    return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()})


def tree(chains=slice(None), **statistics):
    groups = {"posterior": xr.Dataset({"theta": (DIMS, THETA[chains])})}
    if statistics:
        groups["sample_stats"] = xr.Dataset({k: (DIMS, x[chains]) for k, x in statistics.items()})
    return xr.DataTree.from_dict(groups)


FORMS = {
    "table": lambda name: table(**{name: MARKS}),
    "dict": lambda name: {"theta": THETA, name: MARKS},
    "groups": lambda name: {"posterior": {"theta": THETA}, "sample_stats": {name: MARKS}},
    "Dataset": lambda name: xr.Dataset({"theta": (DIMS, THETA), name: (DIMS, MARKS * 1.0)}),
    "coordinate": lambda name: xr.Dataset({"theta": (DIMS, THETA)}, {name: (DIMS, MARKS)}),
    "sample_stats": lambda name: tree(**{name: MARKS * 1}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", NAMES.split())
def test_every_samplers_name_in_every_form(name, form):
    trace = as_trace(FORMS[form](name))
    assert divergences(trace) == (380, 0.19)
    assert list(trace["posterior"]) == ["theta"]


@pytest.mark.parametrize(
    "words", ["true false", "TRUE FALSE", "T F", "yes no", "1.0 0.0", "1 NA", "True "]
)
def test_every_spelling_of_true_and_false(words, tmp_path):
    marked = table(numerical_error=np.where(MARKS, *words.split(" ")))
    marked.to_csv(tmp_path / "draws.csv", index=False)
    for form in (marked, tmp_path / "draws.csv"):
        assert divergences(as_trace(form)) == (380, 0.19)


def test_divergences_decide_the_verdict_and_leave_the_users_trace_alone():
    given = tree(numerical_error=MARKS)
    assert cg.check(tree(), COIN).verdict == "agrees"
    assert cg.check(given, COIN).verdict == "inconclusive"
    assert given.identical(tree(numerical_error=MARKS))


@pytest.mark.parametrize(
    ("other", "count"),
    [
        ({"diverging": MARKS, "lp": THETA}, 380),
        ({"is_divergent": MARKS}, 380),
        ({"lp": THETA}, 190),
        ({}, 190),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_files_whose_statistics_differ(tmp_path, other, count, order):
    tree(slice(2), diverging=MARKS).to_netcdf(tmp_path / "a.nc")
    tree(slice(2, 4), **other).to_netcdf(tmp_path / "b.nc")
    assert divergences(as_trace(sorted(tmp_path.iterdir())[::order])) == (count, 0.19)


def test_what_only_sounds_like_a_divergence():
    assert divergences(as_trace(tree(diverging=MARKS, divergences=MARKS.cumsum(1))))[0] == 380
    trace = as_trace(table(divergence=THETA))
    assert (divergences(trace)[0], "divergence" in trace["posterior"]) == (0, True)
    with pytest.raises(cg.InputError, match=r"'diverging' must be true or false.*'maybe'"):
        as_trace(table(diverging=np.where(MARKS, "maybe", "no")))


@pytest.mark.parametrize("form", ["table", "dict", "Dataset"])
def test_weighted_draws_are_refused_by_name(form):
    with pytest.raises(cg.InputError, match=r"\.log_weight.*resample"):
        as_trace(FORMS[form](".log_weight"))
