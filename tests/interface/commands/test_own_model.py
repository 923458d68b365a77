import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import conjugauge as cg
from conjugauge.cli import run_command

MODELS = """import pymc as pm


def calls():
    print("building")
    with pm.Model() as model:
        pm.Poisson("calls", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
    return model


def broken():
    with pm.Model():
        pm.Normal("x", 0, undefined)


number = 3
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models.py").write_text(MODELS)
    for name, shape, seed in (("right", 14, 1), ("trusted", 14, 2), ("wrong", 16, 3)):
        rate = stats.gamma(shape, scale=1 / 4).rvs(4000, random_state=seed)
        chain, draw = np.divmod(np.arange(4000), 1000)
        table = pd.DataFrame({"chain": chain, "draw": draw, "rate": rate})
        table.to_csv(f"{name}.csv", index=False)
    return tmp_path


def test_verify_writes_the_report_trace_and_result(folder, capsys):
    options = "--seed 1 --tune 500 --target-accept 0.9 --out out --json"
    assert run_command(["verify", "models.py:calls", *options.split()]) == 0
    assert json.loads(capsys.readouterr().out)["verdict"] == "agrees"
    assert json.loads((folder / "out/result.json").read_text())["method"] == "closed form"
    assert "rate ~ Gamma" in (folder / "out/report.html").read_text()
    assert xr.load_datatree(folder / "out/trace.nc")["posterior"]["rate"].shape == (4, 1000)


@pytest.mark.parametrize("against", ["models.py:calls", "trusted.csv"])
def test_check_tells_right_draws_from_wrong_ones(against, capsys):
    assert run_command(["check", "right.csv", "--against", against]) == 0
    assert run_command(["check", "wrong.csv", "--against", against]) == 3
    assert "rate is too high" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("models.py:broken", 'line 13 (pm.Normal("x", 0, undefined)): NameError'),
        ("models.py:absent", "has no 'absent'; it has"),
        ("models.py:number", "must be a PyMC or Bambi model"),
        ("models.py", "FILE.py:NAME"),
        ("nowhere.py:calls", "no such file"),
    ],
)
def test_a_fault_in_the_file_is_named(model, cause, capsys):
    assert run_command(["verify", model]) == 2
    error = capsys.readouterr().err
    assert cause in error and "Traceback" not in error


@pytest.mark.filterwarnings("ignore:.*format 1")
def test_an_earlier_default_prior_is_named_before_a_sampler_is_blamed(capsys):
    saved = Path(__file__).parents[2] / "fixtures/format-1/penguins.json"
    draws = cg.load(saved).posterior_.draw(draws=200, seed=1)["posterior"].to_dataset()
    xr.DataTree.from_dict({"posterior": draws.assign(mu=draws["mu"] + 1)}).to_netcdf("old.nc")
    assert run_command(["check", "old.nc", "--against", str(saved), "--out", "out", "--json"]) == 3
    reason = json.loads(capsys.readouterr().out)["reason"]
    assert reason.index("corrected rule") < reason.index("That may explain this: mu")
