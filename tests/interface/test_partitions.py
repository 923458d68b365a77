import os
import signal

import dask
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


WITHOUT_CLUSTER = {"scheduler": "threads", "num_workers": 8, "dataframe.shuffle.method": "disk"}
SHUFFLES = {
    "shuffle": lambda parts: parts.shuffle("key"),
    "shuffle, new index": lambda parts: parts.shuffle("key", ignore_index=True),
    "set_index": lambda parts: parts.set_index("key"),
    "sort_values": lambda parts: parts.sort_values("key"),
    "merge": lambda parts: parts.merge(
        dd.from_pandas(pd.DataFrame({"key": range(12), "other": 0}), npartitions=4), on="key"
    ),
    "sample": lambda parts: parts.sample(frac=1.0),
}


@pytest.mark.parametrize("default_scheduler", [True, False])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_rows_keep_their_labels_and_weights_through_a_shuffle(
    client, iris, shuffle, default_scheduler
):
    x, y = iris
    whole = x.assign(y=y, key=np.arange(150) * 7 % 12, weight=np.arange(150) % 3 + 1)
    single = cg.GaussianClassifier().fit(x, y, whole["weight"])
    with dask.config.set(WITHOUT_CLUSTER if default_scheduler else {}):
        parts = SHUFFLES[shuffle](dd.from_pandas(whole, npartitions=8))
        given = parts[list(x)], parts["y"], parts["weight"]
        spread = cg.GaussianClassifier().fit(*given)
        accuracy = spread.score(*given)
    assert_allclose(spread.predict_proba(x), single.predict_proba(x), atol=1e-10)
    assert accuracy == pytest.approx(single.score(x, y, whole["weight"]))


def test_a_parquet_folder(iris, tmp_path):
    with dask.config.set(scheduler="threads"):
        dd.from_pandas(pd.concat(iris, axis=1), npartitions=8).to_parquet(tmp_path)
        assert_same_fit(cg.NaiveBayes(), *iris, dd.read_parquet(tmp_path))


def test_rows_that_cannot_be_paired_are_refused(iris):
    x, y = (dd.from_pandas(part, npartitions=2) for part in iris)
    with dask.config.set(scheduler="threads"):
        with pytest.raises(cg.InputError, match="another order"):
            cg.NaiveBayes().fit(x, y.map_partitions(lambda own: own[::-1]))
        with pytest.raises(cg.InputError, match="compute the whole DataFrame"):
            cg.NaiveBayes().partial_fit(x, y)
