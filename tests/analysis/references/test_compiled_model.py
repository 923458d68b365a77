"""`verify` samples its own compiled code, which must behave as `pm.sample` does."""

import subprocess
import sys

import cloudpickle
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, sparse, special, stats

import conjugauge as cg
from conjugauge.analysis.references.compiled import LogDensity
from conjugauge.analysis.references.model import ModelGraphs

OLD, NEW = np.array([0.0, 1, 2]), np.array([7.0, 8, 9])


def located(observed):
    return pm.StudentT("y", 4, mu=pm.Normal("u", 0, 10), observed=observed)


def test_a_reference_is_not_sampled_in_place_of_a_model_that_has_changed():
    data = pytensor.shared(OLD)
    with pm.Model() as model:
        located(data)
    reference = cg.reference(model)
    assert cg.verify(reference, seed=1).verdict == "agrees"
    data.set_value(NEW)
    result = cg.verify(reference, seed=1)
    assert result.verdict == "disagrees"
    assert float(result.trace["posterior"]["u"].mean()) == pytest.approx(8, abs=0.2)


def test_a_pickled_reference_works_in_another_process_on_the_data_that_it_had():
    data = pytensor.shared(OLD + 0.1)
    with pm.Model() as model:
        located(data)
    reference = cg.reference(model)
    data.set_value(NEW)
    script = (
        "import pickle, sys, conjugauge as cg; reference = pickle.load(sys.stdin.buffer);"
        "print(cg.check(reference.draw(seed=1), reference).verdict)"
    )
    saved = cloudpickle.dumps(reference)
    assert subprocess.check_output([sys.executable, "-c", script], input=saved).strip() == b"agrees"


def test_new_data_with_dims_or_a_new_term_is_a_change():
    with pm.Model(coords={"row": range(3)}) as model:
        data = pmd.Data("data", OLD, dims=("row",))
        pmd.Normal("y", pmd.Normal("u"), observed=data)
        graphs = ModelGraphs(model)
        pm.sample_prior_predictive(1, compile_kwargs={"mode": "FAST_COMPILE"})
        assert not graphs.has_changed
        pm.set_data({"data": NEW})
        assert graphs.has_changed
        graphs = ModelGraphs(model)
        pm.Potential("pull", model["u"].values)
        assert graphs.has_changed


def test_deterministics_that_numpy_would_overflow_or_fail_on():
    with pm.Model() as model:
        v = pm.Normal("v", shape=3)
        pm.Deterministic("tail", pt.log(1 - pm.math.sigmoid(40 * v)))
        pm.Deterministic("positive", v[v > 0].sum())
        pm.Deterministic("pairs", pt.stack([v, -v])[:, v > -99])
        pm.Deterministic("largest", pt.argmax(v))
        pm.Deterministic("crossed", pt.clip(0.0, v[0], 0.1))
    result = cg.verify(model, seed=1)
    assert (result.verdict, result.unchecked) == ("agrees", {})
    found = result.trace["posterior"]
    v = found["v"].to_numpy()
    assert_allclose(found["tail"], special.log_expit(-40 * v), atol=1e-12)
    assert_allclose(found["positive"], np.maximum(v, 0).sum(-1))
    assert_allclose(found["pairs"], np.stack([v, -v], axis=2))
    assert_allclose(found["crossed"], np.maximum(v[..., 0], 0))
    assert found["largest"].dtype.kind == "i" and (found["largest"] == v.argmax(-1)).all()

    found["tail"] = found["tail"] + 1
    assert [fault.quantity for fault in cg.check(result.trace, model).findings] == ["tail"]


@pytest.mark.parametrize("seen", [[0.1, 0.5, -0.3], [3.0, -3.1, 2.7]], ids=["inside", "wrapped"])
def test_an_angle_is_integrated_over_one_turn(seen):
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("u", 0, 1), 2, observed=seen)

    def moment(power):
        def joint(u):
            return u**power * stats.vonmises.pdf(u, 1) * stats.vonmises.pdf(seen, 2, u).prod()

        return integrate.quad(joint, -np.pi, np.pi)[0]

    reference, mean = cg.reference(model), moment(1) / moment(0)
    sd = np.sqrt(moment(2) / moment(0) - mean**2)
    assert reference.log_evidence == pytest.approx(np.log(moment(0)), abs=0.02)
    assert reference["u"].mean() == pytest.approx(mean, abs=0.03 * sd)
    assert reference["u"].std() == pytest.approx(sd, rel=0.02)
    assert cg.verify(reference, seed=1).verdict == "agrees"


def test_a_sparse_design_matrix():
    design = sparse.random(8, 3, density=0.5, format="csr", random_state=1)
    with pm.Model() as model:
        b = pm.Normal("b", shape=3)
        odds = pytensor.sparse.structured_dot(pytensor.sparse.as_sparse(design), b[:, None])[:, 0]
        pm.Bernoulli("y", logit_p=odds, observed=np.ones(8))
    b = np.array([0.3, -1, 2])
    expected = stats.norm.logpdf(b).sum() + special.log_expit(design @ b).sum()
    assert LogDensity(ModelGraphs(model))(b[None]).value[0] == pytest.approx(expected)


@pytest.mark.parametrize("place", ["likelihood", "prior", "Deterministic"])
def test_groups_that_are_numbered_from_one_are_refused(place):
    with pm.Model() as model:
        effect = pm.Normal("effect", shape=3)[np.array([1, 2, 3, 3])]
        if place == "Deterministic":
            pm.Deterministic("own", effect)
        else:
            pm.Poisson("y", pt.exp(effect), observed=[1, 0, 3, 2] if place != "prior" else None)
    with pytest.raises(cg.InputError, match="index 3 is out of bounds"):
        cg.verify(model, seed=1)


def test_a_variable_with_no_elements_leaves_the_others_to_be_checked(tmp_path):
    with pm.Model() as model:
        slopes = pm.HalfNormal("slopes", shape=0)
        pm.Normal("y", pm.Normal("level") + np.ones((3, 0)) @ slopes, observed=[1, 2, 5])
    result = cg.verify(model, seed=1)
    assert result.verdict == "agrees"
    assert result.table.loc["level", "exact_mean"] == pytest.approx(8 / 4, abs=0.02)
    assert "level" in cg.report(result, tmp_path / "report.html", plots=False).read_text()
    result.trace["posterior"]["level"] += 0.5
    assert cg.check(result.trace, result.reference).verdict == "disagrees"


def test_a_model_with_no_elements_at_all_is_refused():
    with pm.Model() as model:
        pm.Normal("slopes", shape=0)
    with pytest.raises(cg.InputError, match="have no elements"):
        cg.verify(model)
