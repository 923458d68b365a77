"""Files of format 1 must open in every release. Never regenerate the fixtures."""

import json

import pandas as pd
import pytest
from conftest import FIXTURE_ROOT
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import conjugauge as cg

FORMAT_1 = FIXTURE_ROOT / "format-1"


@pytest.mark.parametrize("name", ["mixed", "shared"])
def test_format_1_classifiers(name):
    proba = cg.load(FORMAT_1 / f"{name}.json").predict_proba(pd.read_csv(FORMAT_1 / f"{name}.csv"))
    assert_allclose(proba, pd.read_csv(FORMAT_1 / f"{name}-expected.csv"), rtol=1e-9)


def test_format_1_with_default_priors(penguins):
    model = cg.load(FORMAT_1 / "penguins.json")
    assert model.class_count_.tolist() == [152, 68, 124]
    assert model.predict_proba(penguins[0])[0, 1] == pytest.approx(8.877196e-5)


def test_format_1_groups():
    assert cg.load(FORMAT_1 / "groups.json")["theta"].mean() == pytest.approx(
        [558 / 1837, 1199 / 2693]
    )


def test_a_newer_format_is_named(tmp_path):
    (tmp_path / "model.json").write_text('{"format": "conjugauge model", "format_version": 2}')
    with pytest.raises(cg.InputError, match=r"format 2.*upgrade"):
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
