"""A family that is defined in one place works everywhere."""

import inspect
import json
import subprocess
import sys

import gamma_exponential
import numpy as np
import pandas as pd
import pytest
from gamma_exponential import GammaExponential

import conjugauge as cg
from conjugauge.cli import run_command
from conjugauge.models.core.prior import DEFINED
from conjugauge.models.families.registry import families

WAITS = np.random.default_rng(3).exponential(4, 80)
DESKS = np.resize(["east", "west"], 80)


def test_every_family_of_the_package_is_exported():
    own = {name for name, x in families().items() if x.__module__.startswith("conjugauge.")}
    exported = (x for x in (getattr(cg, name) for name in cg.__all__) if inspect.isclass(x))
    assert own | {"Prior"} == {x.__name__ for x in exported if issubclass(x, cg.Prior)}


def test_a_new_family_fits_verifies_saves_loads_and_reports(tmp_path):
    posterior = GammaExponential(3, 2).fit(WAITS)
    grid = np.linspace(1e-3, 1, 20_001)
    joint = grid**2 * np.exp(-2 * grid) * np.prod(grid * np.exp(-np.outer(WAITS, grid)), axis=0)
    assert posterior["rate"].mean() == pytest.approx(grid @ joint / joint.sum())
    loaded = cg.load(cg.save(posterior, tmp_path / "model.json"))
    assert repr(loaded.law) == repr(posterior.law)
    result = cg.verify(loaded, seed=1)
    assert result.verdict == "agrees"
    page = cg.report(result, tmp_path / "report.html", data=WAITS).read_text()
    assert "GammaExponential was fitted to 80 observations" in page
    assert "Left out" not in page


@pytest.mark.parametrize(
    "model",
    ["gamma-exponential", f"{gamma_exponential.__file__}:GammaExponential"],
    ids=["name", "file"],
)
def test_a_new_family_runs_from_the_command_line(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(DEFINED, "GammaExponential", GammaExponential)
    pd.DataFrame({"wait": WAITS, "desk": DESKS}).to_csv("waits.csv", index=False)
    (tmp_path / "prior.toml").write_text("shape = 5")
    arguments = "run waits.csv --target wait --by desk --prior prior.toml --exact-only --out out"
    assert run_command([*arguments.split(), "--model", model]) == 0
    assert cg.load("out")["rate"].mean()[0] == pytest.approx(45 / (1 + WAITS[::2].sum()))
    assert len(json.loads((tmp_path / "out/result.json").read_text())["contrasts"]) == 1


def test_a_file_of_an_undefined_family_says_so(tmp_path, monkeypatch):
    path = cg.save(GammaExponential().fit(WAITS), tmp_path / "model.json")
    monkeypatch.delitem(DEFINED, "GammaExponential")
    with pytest.raises(cg.InputError, match="'GammaExponential' is not defined"):
        cg.load(path)


def test_a_wrong_model_lists_the_families(capsys):
    assert run_command(["run", "any.csv", "--target", "x", "--model", "gamma"]) == 2
    assert "'gamma-exponential', 'gamma-poisson'" in capsys.readouterr().err


def test_help_loads_no_family():
    code = "import sys, conjugauge.cli as c; c.parser().format_help(); exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
