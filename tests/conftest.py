import gc
import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

DATA = Path(__file__).parents[1] / "data"
FIXTURE_ROOT = Path(__file__).parent / "fixtures"


def _table(name, target):
    frame = pd.read_csv(DATA / f"{name}.csv")
    return frame.drop(columns=target), frame[target]


@pytest.fixture
def penguins():
    return _table("penguins", "species")


@pytest.fixture
def iris():
    return _table("iris", "species")


@pytest.fixture
def breast_cancer():
    return _table("breast_cancer", "diagnosis")


def pytest_configure():
    # Compiling makes many objects, and each full collection reads them all.
    gc.set_threshold(100_000)
    # For the parallel workers, which start after this. Each has one core for BLAS to spin on.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
