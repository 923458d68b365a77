import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import conjugauge as cg

TABLES = {
    "Arrow": pa.Table.from_pandas,
    "Arrow batch": pa.RecordBatch.from_pandas,
    "Polars": pl.from_pandas,
    "records": lambda frame: frame.to_records(index=False),
}


@pytest.mark.parametrize("library", TABLES)
def test_other_libraries_tables_are_matched_by_name(penguins, library):
    (x, y), convert = penguins, TABLES[library]
    wanted = cg.NaiveBayes().fit(x, y).predict_proba(x)
    model = cg.NaiveBayes().fit(convert(x), y)
    assert list(model.feature_names_in_) == list(x)
    assert_allclose(model.predict_proba(convert(x.iloc[:, ::-1])), wanted)


@pytest.mark.parametrize(
    "form", [lambda x: x, list, lambda x: x.astype(int), lambda x: x.astype(str)]
)
def test_a_masked_cell_is_missing(iris, form):
    x, y = (10 * iris[0].to_numpy()).round(), iris[1]
    hidden = np.random.default_rng(0).random(x.shape) < 0.2
    masked = form(np.ma.array(np.where(hidden, 999, x), mask=hidden))
    missing = np.where(hidden, np.nan, x)
    assert_allclose(
        cg.NaiveBayes().fit(masked, y).predict_proba(masked),
        cg.NaiveBayes().fit(missing, y).predict_proba(missing),
    )
