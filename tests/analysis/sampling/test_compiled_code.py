import json
import os
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numba.core import event

import conjugauge as cg
from conjugauge.analysis.sampling import sample as sampling
from conjugauge.analysis.sampling.blocks import Plan
from conjugauge.analysis.sampling.pieces import Piece
from conjugauge.testing import assert_agrees

SCRIPT = """
import json, pymc as pm, conjugauge as cg
from numba.core import event

with pm.Model() as model:
    pm.Poisson("y", pm.math.exp(pm.Normal("level")), observed=[2, 0, 3, 1, 1])
with event.install_recorder("numba:compile") as compiled:
    family = cg.sample(cg.BetaBernoulli(2, 2).fit([1, 1, 0]), seed=1)["posterior"]["theta"]
    own = cg.verify(model, seed=1).trace["posterior"]["level"]
names = {e.data["dispatcher"].__name__ for _, e in compiled.buffer}
programs = sum(name.startswith("program_") for name in names)
print(json.dumps([programs, family.values.tolist(), own.values.tolist()]))
"""


def started(cache):
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, text=True, **pipes)


def finished(process):
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return json.loads(output)


def test_a_seed_gives_the_same_draws_from_any_state_of_the_cache(tmp_path):
    (tmp_path / "file").touch()
    cache = tmp_path / "cache"
    first, *others = map(finished, [started(cache), started(cache), started(tmp_path / "file")])
    assert max(first[0], others[0][0]) == others[1][0] == 2
    assert [other[1:] for other in others] == [first[1:]] * 2
    assert finished(started(cache)) == [0, *first[1:]]

    for number, entry in enumerate(sorted(cache.rglob("*.nb?"))):
        content = entry.read_bytes()
        half = len(content) // 2
        flipped = content[:half] + bytes([content[half] ^ 1]) + content[half + 1 :]
        entry.write_bytes(
            flipped if entry.parent.name == "conjugauge" else content[: number % 2 * 9]
        )
    assert finished(started(cache)) == [2, *first[1:]]


def compilations(work):
    with event.install_recorder("numba:compile") as compiled:
        work()
    names = {e.data["dispatcher"].py_func.__name__ for _, e in compiled.buffer}
    return sum(name.startswith("program_") for name in names)


def table(rows, columns, classes):
    return np.random.default_rng(rows).normal(size=(rows, columns)), np.arange(rows) % classes


@pytest.mark.parametrize("covariance", ["diagonal", "shared", "full"])
def test_a_table_of_a_new_shape_needs_no_compiling(covariance):
    cg.sample(cg.GaussianClassifier(covariance).fit(*table(30, 2, 2)), draws=5)
    other = cg.GaussianClassifier(covariance).fit(*table(90, 5, 3))
    assert compilations(lambda: assert_agrees(other, seed=1)) == 0


def logistic(rows, columns):
    x, y = table(rows, columns, 2)
    with pm.Model(coords={"term": list("abcdef")[:columns]}) as model:
        slopes = pm.Normal("slopes", 0, 1.25, dims="term")
        pm.Deterministic("odds", pt.exp(slopes), dims="term")
        pm.Bernoulli("y", logit_p=x @ slopes, observed=y)
    return model


def test_sampler_and_reference_share_a_program_that_also_serves_other_data():
    # The second is that of the Deterministic.
    assert compilations(lambda: assert_agrees(logistic(40, 2), seed=1)) <= 2
    assert compilations(lambda: assert_agrees(logistic(70, 3), seed=1)) == 0


def test_the_trace_of_verify_is_laid_out_as_that_of_pm_sample():
    model = logistic(40, 2)
    ours, theirs = cg.verify(model, seed=1).trace, cg.sample(model, seed=1)
    assert set(ours.groups) == set(theirs.groups)
    for group in ("posterior", "sample_stats", "observed_data"):
        assert {k: (x.dims, x.dtype) for k, x in ours[group].items()} == {
            k: (x.dims, x.dtype) for k, x in theirs[group].items()
        }
    assert list(ours["posterior"]["term"]) == ["a", "b"]
    np.testing.assert_allclose(ours["posterior"]["odds"], np.exp(ours["posterior"]["slopes"]))


@pytest.mark.parametrize("seed", range(3))
def test_the_machine_code_computes_the_models_density_and_its_gradient(seed):
    rng = np.random.default_rng(seed)
    x, y = table(50 + seed, *map(int, rng.integers(2, 5, 2)))
    for covariance in ("diagonal", "shared", "full"):
        for piece in (
            Plan.of(cg.GaussianClassifier(covariance).fit(x, y).posterior_).blocks[0].pieces
        ):
            point = [rng.uniform(-0.5, 0.5, shape) for shape in piece.shapes.values()]
            step = [1e-5 * rng.normal(size=x.shape) for x in point]
            low, middle, high = piece.log_density(
                [np.stack([x - h, x, x + h]) for x, h in zip(point, step, strict=True)]
            )
            [[value, *gradient]] = piece.compiled()(np.concatenate(point, axis=None))
            assert value == pytest.approx(middle)
            assert gradient @ np.concatenate(step, axis=None) == pytest.approx(
                (high - low) / 2, 1e-4
            )


def test_a_changed_model_does_not_get_the_code_of_the_old_one(monkeypatch):
    posterior, declare = cg.NormalKnownVariance(0, 1, 1).fit([1, 2]), cg.NormalKnownVariance.declare
    before = float(cg.sample(posterior, seed=1)["posterior"]["mu"].mean())

    def tilted(scope, given):
        declare(scope, given)
        pm.Potential("tilt", 3 * pm.modelcontext(None).free_RVs[0].sum())

    monkeypatch.setattr(cg.NormalKnownVariance, "declare", staticmethod(tilted))
    assert float(cg.sample(posterior, seed=1)["posterior"]["mu"].mean()) > before + 1


def test_a_block_that_brisk_settings_leave_unmixed_is_sampled_again(monkeypatch):
    rng, mixed, seen = np.random.default_rng(0), sampling._mixed, []
    monkeypatch.setattr(sampling, "_mixed", lambda points: seen.append(mixed(points)) or seen[-1])
    counts = rng.poisson(rng.lognormal(14, 4, (1, 600)).clip(0, 1e12))
    assert_agrees(cg.DirichletMultinomial(1).fit(counts), seed=1)
    assert not all(seen)


def test_a_coordinate_may_have_another_shape_than_its_variable():
    class Shares:
        elementwise = False

        @staticmethod
        def declare(scope, given):
            pm.Dirichlet("p", given.alpha)

    assert list(Piece(Shares, {"alpha": np.ones((2, 5))}).shapes.values()) == [(2, 4)]
