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
