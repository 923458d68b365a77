"""Files of every format must open in every release. Never regenerate the fixtures."""

import json
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from conftest import FIXTURE_ROOT
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import conjugauge as cg
from conjugauge.model_file import read

FORMAT_1 = FIXTURE_ROOT / "format-1"
FORMAT_2 = FIXTURE_ROOT / "format-2"
pytestmark = pytest.mark.filterwarnings("error:.*corrected rule")


@pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2], ids=["1", "2"])
@pytest.mark.parametrize("name", ["mixed", "shared"])
def test_classifiers_with_explicit_priors(folder, name):
    proba = cg.load(folder / f"{name}.json").predict_proba(pd.read_csv(FORMAT_1 / f"{name}.csv"))
    assert_allclose(proba, pd.read_csv(FORMAT_1 / f"{name}-expected.csv"), rtol=1e-9)


def test_format_1_takes_the_corrected_defaults_and_says_so(penguins, tmp_path):
    with pytest.warns(UserWarning, match="format 1 and a default prior") as caught:
        model = cg.load(FORMAT_1 / "penguins.json")
    assert read(FORMAT_1 / "penguins.json").notes == (str(caught[0].message),)
    assert model.class_count_.tolist() == [152, 68, 124]
    x, y = penguins
    assert_allclose(model.predict_proba(x), cg.NaiveBayes().fit(x, y).predict_proba(x), rtol=1e-9)
    assert read(cg.save(model, tmp_path / "model.json")).notes == ()


def test_format_1_counts_keep_their_evidence():
    loaded = cg.load(FORMAT_1 / "counts.json")
    fresh = cg.GammaPoisson(2, 1).fit([3, 5, 0, 12, 7], by=list("aabbb"))
    assert loaded.log_evidence == pytest.approx(fresh.log_evidence, rel=1e-12)


def test_format_2_fixes_the_rules_for_defaults():
    expected = json.loads((FORMAT_2 / "expected.json").read_text())
    for name, sds in expected.items():
        found = read(FORMAT_2 / f"{name}.json").posterior.summary(most=4)["sd"]
        assert_allclose(found, sds, rtol=1e-8)


def test_format_1_groups():
    assert cg.load(FORMAT_1 / "groups.json")["theta"].mean() == pytest.approx(
        [558 / 1837, 1199 / 2693]
    )


def test_a_newer_format_is_named(tmp_path):
    (tmp_path / "model.json").write_text('{"format": "conjugauge model", "format_version": 3}')
    with pytest.raises(cg.InputError, match=r"format 3.*upgrade"):
        cg.load(tmp_path)


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"format_version": 1, "format": "other"}', "\x80"]
)
def test_what_is_no_model(text, tmp_path):
    (tmp_path / "model.json").write_text(text)
    with pytest.raises(cg.InputError, match="damaged"):
        cg.load(tmp_path)


@given(st.integers(0, 4), st.sampled_from([None, [], [[1.0]], "text", -1]), st.integers(0, 1))
def test_damaged_statistics_are_refused(tmp_path_factory, part, junk, field):
    content = json.loads((FORMAT_1 / "mixed.json").read_text())
    statistics = content["parts"][part]["statistics"]
    statistics[list(statistics)[field % len(statistics)]] = junk
    file = tmp_path_factory.mktemp("damaged") / "model.json"
    file.write_text(json.dumps(content))
    with pytest.raises(cg.InputError, match="damaged"):
        cg.load(file)


def test_a_key_from_a_later_release_is_not_passed_over(tmp_path):
    content = json.loads((FORMAT_2 / "counts.json").read_text())
    content["statistics"]["exposure"] = [1, 2]
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(cg.InputError, match=r"'exposure'.*upgrade"):
        cg.load(tmp_path)


def paths(content, path=()):
    yield path
    if isinstance(content, dict | list):
        for key in content if isinstance(content, dict) else range(len(content))[:2]:
            yield from paths(content[key], (*path, key))


JUNK = [None, [], {}, [[]], [[1.0]], [0], ["a"], [None], "text", -1, 0, 99, 1.5, True, np.nan]


def damaged(file, path, junk, folder):
    content = json.loads(file.read_text())
    reduce(getitem, path[:-1], content)[path[-1]] = junk
    (folder / "model.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    ("file", "path", "junk"),
    [
        (FORMAT_1 / "mixed.json", ("readings", "gaussian"), [3, 3]),
        (FORMAT_1 / "mixed.json", ("readings", "poisson"), [-1]),
        (FORMAT_2 / "mixed.json", ("parts", 1, "levels", 0), [7, "blue"]),
        (FORMAT_2 / "mixed.json", ("parts", 5, "levels", 1), 4),
        (FORMAT_2 / "regression.json", ("source", "levels"), None),
        (FORMAT_2 / "regression.json", ("source", "levels", "sex"), ["female"]),
    ],
)
def test_damaged_labels_are_refused(file, path, junk, tmp_path):
    with pytest.raises(cg.InputError, match="damaged"):
        read(damaged(file, path, junk, tmp_path))


@pytest.mark.parametrize("name", ["mixed", "shared", "regression", "counts"])
@given(st.data())
def test_a_damaged_file_is_refused_in_one_line_or_works(tmp_path_factory, name, data):
    file = FORMAT_2 / f"{name}.json"
    path = data.draw(st.sampled_from(list(paths(json.loads(file.read_text())))[1:]))
    folder = damaged(file, path, data.draw(st.sampled_from(JUNK)), tmp_path_factory.mktemp("file"))
    try:
        model = cg.load(folder)
    except cg.InputError as error:
        assert "\n" not in str(error) and ("damaged" in str(error) or "newer" in str(error))
        return
    posterior = read(cg.save(model, folder)).posterior
    assert np.isfinite(posterior.log_evidence)
