import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import small_samplers
from pymc.model.transform.conditioning import remove_value_transforms

import conjugauge as cg
from conjugauge.analysis.gauntlet import SUITE, run

SCALAR_TARGETS = ["normal", "skewed", "boundary"]


def gauntlet(sampler, targets=None, seed=1, **options):
    return cg.gauntlet(sampler, targets=targets, seed=seed, progress=False, **options)


def exact_draws(name, chains, draws, seed):
    _, exact = SUITE[name].build()
    if isinstance(exact, dict):
        return {
            key: distribution.rvs((chains, draws), random_state=seed)
            for key, distribution in exact.items()
        }
    drawn = exact.draw(chains, draws, seed)["posterior"]
    return {key: drawn[key].to_numpy() for key in drawn}


def exact_normal(model, chains, draws, seed):
    return exact_draws("normal", chains, draws, seed)


@pytest.mark.parametrize("name", SUITE)
def test_each_exact_answer_is_the_posterior_of_its_model(name):
    model, exact = SUITE[name].build()
    values = {key: x[0] for key, x in exact_draws(name, 1, 8, seed=1).items()}
    log_density = remove_value_transforms(model).compile_logp(mode="FAST_COMPILE")
    modelled = [log_density({key: x[i] for key, x in values.items()}) for i in range(8)]
    if isinstance(exact, dict):
        wanted = sum(distribution.logpdf(values[key]) for key, distribution in exact.items())
    else:
        wanted = exact.log_density(values)
    assert np.ptp(wanted) > 0.1
    assert np.ptp(modelled - wanted) < 1e-6


def test_the_targets_are_as_hard_as_they_claim():
    def coefficients(name):
        return exact_draws(name, 1, 4000, seed=1)["beta"][0]

    assert np.corrcoef(coefficients("correlated").T)[0, 1] == pytest.approx(-0.99, abs=0.005)
    spreads = coefficients("badly-scaled").std(0)
    assert 5e5 < spreads.max() / spreads.min() < 2e6
    widths = np.linalg.norm(coefficients("funnel"), axis=1)
    assert np.quantile(widths, 0.999) > 20 * np.quantile(widths, 0.001)


def test_exact_draws_pass_the_whole_suite_in_order():
    names = iter(SUITE)
    board = gauntlet(lambda model, *asked: exact_draws(next(names), *asked))
    assert list(board.table.index) == list(SUITE)
    assert board.verdict == "agrees"
    assert (board.table["location_error"].abs() < 0.1).all()
    assert np.allclose(board.table["ess_per_second"] * board.table["seconds"], board.table["ess"])


def test_a_built_in_sampler_passes():
    [row] = gauntlet("nutpie", "skewed").rows
    assert row.verdict == "agrees"
    assert row.divergences is not None


def test_mean_field_advi_is_too_narrow_on_the_correlated_target():
    [row] = gauntlet("advi", "correlated").rows
    assert row.verdict == "disagrees"
    assert row.spread_error < -0.7


def test_the_correct_twin_of_the_buggy_samplers_passes():
    board = gauntlet(small_samplers.correct, SCALAR_TARGETS, draws=4000)
    assert board.verdict == "agrees", board


@pytest.mark.parametrize(
    ("sampler", "target", "symptom"),
    [
        (small_samplers.no_hastings_correction, "boundary", "too high"),
        (small_samplers.no_jacobian, "skewed", "too low"),
        (small_samplers.rejections_dropped, "normal", "too wide"),
        (small_samplers.adaptation_kept, "normal", "warm-up"),
    ],
)
def test_classic_bugs_disagree(sampler, target, symptom):
    # The level that each target has in the twin's run.
    board = gauntlet(sampler, target, draws=4000, alpha=0.01 / len(SCALAR_TARGETS))
    assert board.verdict == "disagrees", board
    assert symptom in board.rows[0].reason


def test_all_looks_at_all_targets_share_the_false_alarm_level(monkeypatch):
    levels, check = [], run.check

    def recorded(*arguments, alpha, **options):
        levels.append(alpha)
        return check(*arguments, alpha=alpha, **options)

    def always_too_few(model, chains, draws, seed):
        asked.append((draws, seed))
        return {model.free_RVs[0].name: np.full((chains, 10), 0.5)}

    asked = []
    monkeypatch.setattr(run, "check", recorded)
    board = gauntlet(always_too_few, SCALAR_TARGETS, draws=10, max_draws=1000, alpha=0.05)
    assert board.verdict == "inconclusive"
    assert [draws for draws, _ in asked] == [10, 80, 640, 1000] * 3
    assert len({seed for _, seed in asked}) == len(asked)
    assert 0.045 < sum(levels) <= 0.05


def test_a_target_gets_the_same_draws_alone_as_in_company():
    alone, company = (gauntlet(exact_normal, own).rows[0] for own in ("normal", SCALAR_TARGETS))
    assert alone.location_error == company.location_error
    assert alone.location_error != gauntlet(exact_normal, "normal", seed=2).rows[0].location_error


@pytest.mark.parametrize(
    ("misbehave", "verdict", "reason"),
    [
        (lambda: 1 / 0, "error", "ZeroDivisionError at test_gauntlet.py"),
        (lambda: sys.exit(1), "error", "SystemExit"),
        (lambda: None, "error", "got NoneType"),
        (lambda: {"rate_log__": np.zeros((4, 100))}, "error", "only 'rate_log__'"),
        (lambda: {"rate": np.ones((4, 100, 2))}, "error", "wrong shape"),
        (lambda: {"rate": np.full((4, 100), np.nan)}, "disagrees", "NaN"),
        (lambda: {"rate": np.full((4, 100), -1.0)}, "disagrees", "rules out"),
        (lambda: {"rate": np.full((4, 100), 0.4)}, "disagrees", "without spread"),
    ],
)
def test_a_misbehaving_sampler_fails_that_row_alone(misbehave, verdict, reason):
    def sampler(model, *asked):
        if "rate" in model.named_vars:
            return misbehave()
        return exact_draws("normal" if "mu" in model.named_vars else "boundary", *asked)

    board = gauntlet(sampler, SCALAR_TARGETS)
    assert list(board.table["verdict"]) == ["agrees", verdict, "agrees"]
    assert reason in board.rows[1].reason
    assert not board.rows[1].ess
    assert json.loads(json.dumps(board.to_dict(), allow_nan=False))["verdict"] == "disagrees"


def test_a_function_with_other_arguments_is_told_the_right_ones():
    assert "(model, chains, draws, seed)" in gauntlet(lambda model: None, "normal").rows[0].reason


def test_an_interrupt_stops_the_run():
    def interrupted(*asked):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gauntlet(interrupted)


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    (tmp_path / "my_sampler.py").write_text(
        "print('importing')\n"
        "STEP = 1\n"
        "def sample(model, chains, draws, seed):\n"
        "    from my_neighbour import normal\n"
        "    print('sampling')\n"
        "    return {'mu': normal(seed, (chains, draws))}\n"
    )
    (tmp_path / "my_neighbour.py").write_text(
        "import numpy as np\n"
        "def normal(seed, shape): return np.random.default_rng(seed).normal(49.745, 1, shape)\n"
    )
    (tmp_path / "my_typo.py").write_text("def sample(:\n")
    monkeypatch.chdir(tmp_path)
    yield
    for name in ("my_sampler", "my_neighbour"):
        sys.modules.pop(name, None)


def test_a_sampler_is_imported_from_the_current_folder(own_folder, capsys):
    path = list(sys.path)
    board = gauntlet("my_sampler:sample", "normal")
    assert (board.sampler, board.verdict) == ("my_sampler:sample", "agrees")
    assert sys.path == path
    assert capsys.readouterr() == ("", "importing\nsampling\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "my_absent:sample"}, "cannot import 'my_absent'"),
        ({"sampler": "my_typo:sample"}, "SyntaxError"),
        ({"sampler": "my_sampler:other"}, "has no 'other'"),
        ({"sampler": "my_sampler:STEP"}, "must be a function"),
        ({"sampler": "my_sampler:"}, "written module:name"),
        ({"sampler": "nuts"}, "'nutpie'.*'module:name'"),
        ({"targets": ["tunnel"]}, "'funnel'"),
        ({"targets": []}, "each target"),
        ({"draws": 0}, "draws"),
        ({"alpha": 2}, "alpha"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_refused_before_any_sampling(own_folder, options, message):
    with pytest.raises(cg.InputError, match=message):
        cg.gauntlet(**options)


def test_the_terminal_and_the_page_show_every_row():
    def sampler(model, *asked):
        if "rate" in model.named_vars:
            raise ValueError("<script>")
        return exact_normal(model, *asked)

    board = gauntlet(sampler, ["normal", "skewed"])
    text, page = str(board), board.to_html()
    for shown in (text, page):
        assert all(word in shown for word in ("normal", "skewed", "ESS/s", "compiling", "error"))
    assert max(map(len, text.splitlines())) <= 100
    assert "<script>" in text and "<script>" not in page
    doubtful = replace(board.rows[1], verdict="inconclusive")
    assert replace(board, rows=[board.rows[0], doubtful]).verdict == "inconclusive"


def test_a_users_model_is_a_target():
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("mu", 3, 2)

    def normal(mean):
        return lambda model, chains, draws, seed: {
            "mu": np.random.default_rng(seed).normal(mean, 2, (chains, draws))
        }

    assert gauntlet(normal(3), {"mine": model}).verdict == "agrees"
    assert gauntlet(normal(3.5), [model]).verdict == "disagrees"


def test_a_sampler_that_keeps_to_one_of_two_modes_disagrees():
    def one_mode(model, chains, draws, seed):
        return {"x": np.random.default_rng(seed).normal(4, 0.5, (chains, draws))}

    assert gauntlet(one_mode, ["two-modes"]).verdict == "disagrees"


def test_a_sampler_that_never_ends_is_stopped():
    def endless(model, chains, draws, seed):
        while True:
            pass

    [row] = gauntlet(endless, ["normal"], time_limit=0.2).table.itertuples()
    assert row.verdict == "inconclusive" and "time limit" in row.reason
