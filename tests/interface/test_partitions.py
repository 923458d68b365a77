import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.base import clone

import conjugauge as cg


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as own,
    ):
        yield own


def assert_same_fit(model, x, y, parts):
    single = clone(model).fit(x, y)
    spread = clone(model).fit(parts[list(x)], parts[y.name])
    assert_allclose(
        spread.predict_proba(parts[list(x)]).compute(), single.predict_proba(x), atol=1e-10
    )
    assert spread.predict(parts[list(x)]).compute().tolist() == single.predict(x).tolist()


def test_partitions_that_lack_classes_levels_or_labels(client, penguins, monkeypatch):
    monkeypatch.setattr("conjugauge.partitions.SCHEMA_ROWS", 30)
    x, y = penguins
    x["late"] = np.where(x.index > 300, x["bill_depth_mm"], x.index % 2)
    y = y.mask((y.index > 90) & (y.index < 130))
    assert_same_fit(
        cg.NaiveBayes(), x, y, dd.from_pandas(pd.concat([x, y], axis=1), npartitions=20)
    )


@pytest.mark.parametrize("covariance", ["full", "shared", "diagonal"])
def test_gaussian_classifiers(client, iris, covariance):
    parts = dd.from_pandas(pd.concat(iris, axis=1), npartitions=5)
    assert_same_fit(cg.GaussianClassifier(covariance), *iris, parts)


@pytest.mark.parametrize("covariance", ["full", "shared"])
def test_first_partitions_with_no_label(client, iris, covariance, monkeypatch):
    monkeypatch.setattr("conjugauge.partitions.SCHEMA_ROWS", 10)
    x, y = iris[0], iris[1].mask(iris[1].index < 60)
    parts = dd.from_pandas(pd.concat([x, y], axis=1), npartitions=5)
    assert_same_fit(cg.GaussianClassifier(covariance), x, y, parts)


def test_a_dask_array_is_refused(iris):
    x = dd.from_pandas(iris[0], npartitions=2).to_dask_array()
    with pytest.raises(cg.InputError, match="from_dask_array"):
        cg.NaiveBayes().fit(*iris).predict(x)


def test_a_worker_that_stops_midway(client, iris, tmp_path, monkeypatch):
    monkeypatch.setattr("conjugauge.partitions.SCHEMA_ROWS", 10)
    marker, whole = tmp_path / "stopped", pd.concat(iris, axis=1)

    def stop_once(piece):
        if 80 in piece.index and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return piece

    parts = dd.from_pandas(whole, npartitions=10)
    assert_same_fit(
        cg.GaussianClassifier(), *iris, parts.map_partitions(stop_once, meta=parts._meta)
    )
    assert marker.exists()
