import csv
import gzip
import json
import re

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from conftest import FIXTURE_ROOT

import conjugauge as cg
from conjugauge.analysis.draws.alignment import aligned
from conjugauge.analysis.draws.trace import as_trace
from conjugauge.models.core.axes import Axis

FIXTURES = FIXTURE_ROOT / "draws"
TOSSES = json.loads((FIXTURES / "coin.json").read_text())["y"]
POINTS = json.loads((FIXTURES / "gaussian.json").read_text())["x"]
READINGS = [4.1, 5.3, 3.8, 6.0, 4.9, 5.5, 4.4, 5.1]
COIN = cg.BetaBernoulli(2, 2).fit(TOSSES)
GAUSSIAN = cg.NormalInverseWishart(0, 0.5, 4.5, [[2, 0.5], [0.5, 1]]).fit(POINTS)
COLOURS = cg.DirichletCategorical(1).fit(["red", "green", "blue"], weights=[12, 6, 2])
# Square, so that a transposed variable has the right shape.
GROUPED = cg.DirichletCategorical(1).fit(
    list("xyzxyzxyz"), weights=[9, 1, 1, 30, 20, 2, 1, 5, 15], by=list("aaabbbccc")
)


def cmdstan_files(model):
    return sorted(FIXTURES.glob(f"{model}_?.csv.gz"))


def unpacked(folder, model, edit=lambda text: text, only=None):
    """The files as CmdStan wrote them, after an edit to one chain or all."""
    files = []
    for chain, packed in enumerate(cmdstan_files(model)):
        text = gzip.decompress(packed.read_bytes()).decode()
        files.append(folder / packed.stem)
        files[-1].write_text(edit(text) if only in (None, chain) else text)
    return files


def exact(posterior, draws=500):
    return posterior.draw(draws=draws, seed=1)["posterior"].to_dataset()


def arrays(dataset):
    return {name: dataset[name].to_numpy() for name in dataset}


def assert_reads_as(draws, posterior, wanted, names=None):
    dataset = as_trace(draws)["posterior"].to_dataset()
    for name, values in aligned(dataset, posterior.variables, names or {}).items():
        np.testing.assert_allclose(values, wanted[name], rtol=1e-12)


def wide_table(dataset, column):
    """`column` names an element from its variable and its positions."""
    chains, draws = np.indices((dataset.sizes["chain"], dataset.sizes["draw"]))
    columns = {"chain": chains.ravel(), "draw": draws.ravel()}
    for name, values in arrays(dataset).items():
        for at in np.ndindex(values.shape[2:]):
            columns[column(name, at) if at else name] = values[..., *at].ravel()
    return pd.DataFrame(columns)


# Real output of other samplers

REAL = {
    "CmdStan, eight digits": (
        cmdstan_files("coin"),
        {"theta": "chance"},
        COIN,
        cg.BetaBernoulli(1, 1).fit(TOSSES),
    ),
    "CmdStan, six digits and warm-up": (
        cmdstan_files("gaussian"),
        {},
        GAUSSIAN,
        cg.NormalInverseWishart(0, 0.5, 4.5, [[2, -0.5], [-0.5, 1]]).fit(POINTS),
    ),
    "NumPyro": (
        FIXTURES / "numpyro.nc",
        {},
        cg.NormalInverseGamma(0, 0.5, 2, 3).fit(READINGS),
        cg.NormalInverseGamma(0, 0.5, 2, 3).fit(READINGS[:-2]),
    ),
    "ArviZ 0.x": (
        str(FIXTURES / "arviz0.nc"),
        {},
        COLOURS,
        cg.DirichletCategorical(1).fit(["blue", "green", "red"], weights=[12, 6, 2]),
    ),
}


@pytest.mark.parametrize("source", REAL)
def test_real_output_agrees_with_its_posterior_and_no_other(source):
    files, names, right, wrong = REAL[source]
    result = cg.check(files, right, names=names)
    assert result.verdict == "agrees", result
    assert cg.check(files, wrong, names=names).verdict == "disagrees"


def test_the_old_netcdf_file_is_from_arviz_0():
    with xr.open_datatree(FIXTURES / "arviz0.nc") as tree:
        assert tree["posterior"].attrs["arviz_version"].startswith("0.")


def test_cmdstan_files_give_exactly_the_rows_after_adaptation(tmp_path):
    files = unpacked(tmp_path, "gaussian", lambda text: text.replace("\n", "\r\n"))
    trace = as_trace(iter(files))
    assert set(trace["posterior"]) == {"mu", "Sigma"}
    for chain, file in enumerate(files):
        rows = np.loadtxt(file.read_text().split("terminated")[1].splitlines(), delimiter=",")
        np.testing.assert_allclose(trace["posterior"]["mu"][chain], rows[:, 7:9])
        np.testing.assert_array_equal(trace["sample_stats"]["diverging"][chain], rows[:, 5])


def test_older_cmdstan_writes_save_warmup_as_1(tmp_path):
    files = unpacked(tmp_path, "gaussian", lambda t: t.replace("warmup = true", "warmup = 1"))
    assert as_trace(files)["posterior"].sizes["draw"] == 500


def test_thinning_applies_to_the_warm_up_too(tmp_path):
    def thinned(text):
        return text.replace("thin = 1", "thin = 3").replace("warmup = 200", "warmup = 598")

    assert as_trace(unpacked(tmp_path, "gaussian", thinned))["posterior"].sizes["draw"] == 500


def last_row(replacement):
    return lambda text: re.sub(r"\n([^#\n]+),([^,\n]+)(\n# \n#  Elapsed)", replacement, text)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[: text.rindex(",") + 4], "middle of a row"),
        (lambda text: text[: text.index("\n", 30_000) + 1], "equally many draws"),
        (lambda text: text[: text.index("\n", 5_000) + 1], "no draws after warm-up"),
        (last_row(r"\n\1\3"), "row 700 of its draws has 12 cells"),
        (last_row(r"\n\1,\2,1\3"), "has 14 cells"),
        (last_row(r"\n\1,\3"), "cannot read"),
        (last_row(r"\n\1,0.5x\3"), "cannot read"),
        (lambda text: text.replace("mu.2", "nu"), "differ in 'mu.2', 'nu'"),
        (lambda text: text.replace("= sample", "= variational"), "variational method"),
        (lambda text: text.replace("Sigma.1.1,Sigma.2.1", "p_mu.1,g_mu.1"), "diagnostic file"),
        (lambda text: "a,b\n1,2\n", "not CmdStan's output"),
        (lambda text: "", "cannot read"),
    ],
)
def test_a_damaged_cmdstan_file_is_named_and_never_judged(tmp_path, edit, message):
    with pytest.raises(cg.InputError, match=message) as raised:
        cg.check(unpacked(tmp_path, "gaussian", edit, only=2), GAUSSIAN)
    assert "gaussian_3.csv" in str(raised.value)


def test_a_nan_that_cmdstan_itself_wrote_disagrees(tmp_path):
    files = unpacked(tmp_path, "gaussian", last_row(r"\n\1,-nan\3"), only=2)
    assert cg.check(files, GAUSSIAN).verdict == "disagrees"


@pytest.mark.parametrize("name", ["numpyro.nc", "coin_1.csv.gz"])
@pytest.mark.parametrize("kept", [0, 100, 10_000])
def test_a_truncated_binary_file_is_an_input_error(tmp_path, name, kept):
    (tmp_path / name).write_bytes((FIXTURES / name).read_bytes()[:kept])
    with pytest.raises(cg.InputError, match=f"cannot read .*{name}"):
        as_trace(tmp_path / name)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["absent.csv"], "no such file"),
        (["."], "it is a folder"),
        (["coin.stan"], "must end in .csv"),
        (["coin_1.csv.gz", "coin_1.csv.gz"], "given twice"),
        (["coin_1.csv.gz", "numpyro.nc"], "all netCDF or all CSV"),
        (["arviz0.nc", "numpyro.nc"], "same variables"),
    ],
)
def test_files_that_are_no_set_of_draws(names, message):
    with pytest.raises(cg.InputError, match=message):
        as_trace([FIXTURES / name for name in names])


def test_a_netcdf_file_for_each_chain(tmp_path):
    drawn = exact(COLOURS)
    for chain in range(4):
        own = drawn.isel(chain=[chain]).assign_coords(chain=[0])
        xr.DataTree.from_dict({"posterior": own}).to_netcdf(tmp_path / f"{chain}.nc")
    assert_reads_as(sorted(tmp_path.iterdir()), COLOURS, drawn)


# Arrays and labels


@pytest.mark.parametrize(
    "form",
    [
        arrays,
        lambda drawn: {"p": drawn["p"].to_numpy().tolist()},
        lambda drawn: drawn["p"],
        lambda drawn: az.from_dict({"posterior": arrays(drawn)}),
        lambda drawn: az.extract(xr.DataTree.from_dict({"posterior": drawn}), keep_dataset=True),
        lambda drawn: drawn.transpose("level", "draw", "group", "chain"),
        lambda drawn: drawn.isel(level=[2, 0, 1], group=[1, 0, 2]),
        lambda drawn: (
            drawn.isel(level=[2, 0, 1])
            .transpose(..., "group")
            .rename(level="first", group="second")
        ),
        lambda drawn: drawn.assign_coords(level=[b"x", b"y", b"z"]),
        lambda drawn: drawn.assign_coords(level=[0, 1, 2]).isel(level=[2, 0, 1]),
        lambda drawn: drawn.assign_coords(level=[1, 2, 3]).rename(level="p_dim_1"),
    ],
)
def test_labels_count_before_positions(form):
    assert_reads_as(form(exact(GROUPED)), GROUPED, exact(GROUPED))


def test_names_map_from_the_exact_answer_to_the_draws():
    drawn = exact(GAUSSIAN)
    theirs = drawn.rename(mu="centre").assign(mu=drawn["mu"] + 1)
    result = cg.check(theirs, GAUSSIAN, names={"mu": "centre"})
    assert (result.verdict, list(result.unchecked)) == ("agrees", ["mu"])
    with pytest.raises(cg.InputError, match=r"mapped to 'center'.*'centre'"):
        cg.check(theirs, GAUSSIAN, names={"mu": "center"})


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda d: d.drop_vars("Sigma"), r"has 'Sigma', but the draws have only 'mu'"),
        (lambda d: d.isel(feature=[0]), r"shape \(2,\).*shape \(1,\)"),
        (lambda d: d.isel(feature_bis=0), r"shape \(2, 2\).*shape \(2,\)"),
        (lambda d: {k: x.swapaxes(0, 1) for k, x in arrays(d).items()}, "500 chains of 4 draws"),
        (lambda d: d.rename(chain="draw", draw="chain"), "look swapped"),
        (lambda d: {"mu": d["mu"].to_numpy()[0]}, "for one chain"),
        (lambda d: {"mu": np.ones(100)}, "for one chain"),
        (lambda d: {"mu": [[1, 2, 3], [1, 2]]}, "differ in length"),
        (lambda d: {"mu": d["mu"], "Sigma": d["Sigma"][:, :400]}, "differ in chains, draws"),
        (lambda d: arrays(d) | {"mu": arrays(d)["mu"][:3]}, "differ in chains, draws"),
        (lambda d: d.assign(mu=d["mu"].astype(str)), "must be numbers"),
        (lambda d: d.isel(chain=0), "need 'chain' and 'draw'"),
        (lambda d: xr.DataTree.from_dict({"prior": d}), "no posterior group, only 'prior'"),
        (lambda d: d["mu"].to_numpy(), "got ndarray"),
        (lambda d: {}, "need 'chain' and 'draw'"),
    ],
)
def test_wrong_shapes_are_errors_that_show_both_sides(form, message):
    with pytest.raises(cg.InputError, match=message):
        cg.check(form(exact(GAUSSIAN)), GAUSSIAN)


def test_other_labels_are_not_taken_by_position():
    with pytest.raises(cg.InputError, match=r"other labels.*'red'.*'pink'"):
        cg.check(exact(COLOURS).assign_coords(level=["blue", "green", "pink"]), COLOURS)


# Tables

SPELLINGS = {
    "labels": lambda name, at: f"{name}[{'abc'[at[0]]}, {'xyz'[at[1]]}]",
    "from 0": lambda name, at: f"{name}[{at[0]}, {at[1]}]",
    "from 1": lambda name, at: f"{name}[{at[0] + 1},{at[1] + 1}]",
    "Stan": lambda name, at: f"{name}.{at[0] + 1}.{at[1] + 1}",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_in_any_order_of_rows_and_columns(spelling, tmp_path):
    drawn = exact(GROUPED)
    table = wide_table(drawn, SPELLINGS[spelling])
    table = table.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=1)
    table.to_csv(tmp_path / "draws.csv")
    table.to_csv(tmp_path / "draws.tsv", sep="\t", index=False)
    for form in (table, tmp_path / "draws.csv", tmp_path / "draws.tsv"):
        assert_reads_as(form, GROUPED, drawn)


def test_position_10_comes_after_position_2():
    posterior = cg.DirichletMultinomial(1).fit([np.arange(12)])
    table = wide_table(exact(posterior), lambda name, at: f"{name}[{at[0] + 1}]")
    assert_reads_as(table.sort_index(axis=1), posterior, exact(posterior))


@pytest.mark.parametrize(
    "form",
    [
        lambda t: t.set_index(["chain", "draw"]),
        lambda t: t.set_index(["chain", "draw"], drop=False),
        lambda t: t.rename(columns={"chain": ".chain", "draw": ".iteration"}),
        lambda t: t.rename(columns={"chain": "chain__", "draw": "iter__"}),
        lambda t: t.astype({"draw": str, "chain": "category"}),
        lambda t: t.convert_dtypes(),
        lambda t: pd.concat([t.assign(warmup=True, theta=0.5), t.assign(warmup=False)]),
    ],
)
def test_the_ways_to_write_chain_draw_and_warm_up(form):
    assert_reads_as(form(wide_table(exact(COIN), None)), COIN, exact(COIN))


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda t: t.drop(columns="chain"), "needs chain and draw columns"),
        (lambda t: t[:-1], r"\[500, 500, 500, 499\]"),
        (lambda t: t.assign(chain=0), "some repeat"),
        (lambda t: t.assign(draw=t["draw"].where(t["draw"] > 0)), "every row needs"),
        (lambda t: t[:0], "no draws"),
        (lambda t: t.drop(columns="p.2.2"), "do not fill an array"),
        (lambda t: t.rename(columns={"p.2.2": "p.1.1"}), "repeats the column 'p.1.1'"),
    ],
)
def test_tables_that_are_not_draws(form, message):
    with pytest.raises(cg.InputError, match=message):
        cg.check(form(wide_table(exact(GROUPED), SPELLINGS["Stan"])), GROUPED)


# Rounding

ROUNDINGS = {
    "six digits": lambda x: np.char.mod("%.6g", x).astype(float),
    "float32": lambda x: x.astype("float32"),
}
COLLINEAR = np.random.default_rng(1).normal(size=(40, 3)) @ [[1, 1, 1], [0, 0.1, 0], [0, 0, 0.1]]
RESOLVED = {
    "Dirichlet": cg.DirichletMultinomial(0.5).fit([[5000, 40, 3, 0, 0]]),
    "sparse Dirichlet": cg.DirichletMultinomial(0.1).fit([[30, 0, 2, 0]]),
    "Wishart": cg.NormalInverseWishart(0, 1, 4.5, 0.01).fit(COLLINEAR),
    "near 1": cg.BetaBernoulli(1, 0.5).fit([1], weights=[1000]),
    "U-shaped": cg.BetaBernoulli(0.05, 0.05).fit([]),
}
TOO_FINE = {
    "all but 1": cg.BetaBernoulli(1, 1).fit([1], weights=[1e7]),
    "far from 0": cg.NormalKnownVariance(1e5, 1, 1).fit([1e5], weights=[1e5]),
}


def rounded(posterior, rounding):
    return {name: ROUNDINGS[rounding](x) for name, x in arrays(exact(posterior, 1000)).items()}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("name", RESOLVED)
def test_rounding_raises_no_false_alarm(name, rounding):
    result = cg.check(rounded(RESOLVED[name], rounding), RESOLVED[name])
    assert result.verdict == "agrees", result


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("name", TOO_FINE)
def test_a_posterior_finer_than_the_digits_is_inconclusive(name, rounding):
    result = cg.check(rounded(TOO_FINE[name], rounding), TOO_FINE[name])
    assert result.verdict == "inconclusive", result
    assert "more digits" in result.reason


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_rounding_hides_no_fault(rounding):
    wrong = cg.BetaBernoulli(1, 0.5).fit([1], weights=[700])
    assert cg.check(rounded(wrong, rounding), RESOLVED["near 1"]).verdict == "disagrees"


# Names that are also bookkeeping


@pytest.mark.parametrize("name", ["draw", "chain", "tuning", "iteration", "warmup", "diverging"])
def test_a_cmdstan_variable_may_have_any_name(tmp_path, name):
    files = unpacked(tmp_path, "coin", lambda text: text.replace(",chance", f",{name}"))
    for count in (1, 4):
        wanted = as_trace(cmdstan_files("coin")[:count])["posterior"]["chance"]
        assert_reads_as(files[:count], COIN, {"theta": wanted}, {"theta": name})
    result = cg.check(files, COIN, names={"theta": name})
    assert (result.verdict, name in result.unchecked) == ("agrees", False)
    cg.report(result, tmp_path / "report.html", data=TOSSES)


@pytest.mark.parametrize("name", ["draw", "chain", "tuning"])
def test_such_a_variable_beside_rs_columns_or_in_a_dict(name):
    drawn = exact(COIN)
    table = wide_table(drawn, None).set_axis([".chain", ".iteration", name], axis=1)
    for form in (table, {name: drawn["theta"].to_numpy()}):
        assert_reads_as(form, COIN, drawn, {"theta": name})


def test_a_binary_variable_named_tuning_is_no_warm_up():
    table = wide_table(exact(COIN), None)
    assert_reads_as(table.assign(tuning=table["draw"] % 2), COIN, exact(COIN))


# Files as people save them

SAVED = {
    "semicolons": lambda t: t.to_csv(sep=";", index=False).encode(),
    "decimal commas": lambda t: t.to_csv(sep=";", decimal=",").encode(),
    "tabs in UTF-16": lambda t: t.to_csv(sep="\t", index=False).encode("utf-16"),
    "write.table": lambda t: (
        t.set_axis(t.index.map(lambda row: str(row + 1)))
        .to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC)
        .encode()
    ),
    "unquoted commas": lambda t: t.to_csv(index=False).replace('"', "").encode(),
    "a title and blank rows": lambda t: f"Draws\n\n{t.to_csv(index=False)}\n\n".encode(),
    "gzip": lambda t: gzip.compress(t.to_csv(index=False).encode()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_text_file_in_any_dialect(tmp_path, form):
    drawn = exact(GROUPED, 30)
    (tmp_path / "draws.txt").write_bytes(SAVED[form](wide_table(drawn, SPELLINGS["labels"])))
    assert_reads_as(tmp_path / "draws.txt", GROUPED, drawn)


@pytest.mark.parametrize("groups", [["A, F", "A, M", "B, F", "B, M"], ["a,b", "c", "d, e, f"]])
@pytest.mark.parametrize("family", [cg.BetaBernoulli(), cg.DirichletCategorical()])
def test_commas_in_labels(groups, family):
    posterior = family.fit([0, 1] * len(groups), by=np.repeat(groups, 2))
    [axes], drawn = posterior.variables.values(), exact(posterior, 30)

    def column(name, at):
        return f"{name}[{','.join(str(axis.labels[i]) for axis, i in zip(axes, at, strict=True))}]"

    table = wide_table(drawn, column)
    assert_reads_as(table.iloc[:, ::-1], posterior, drawn)
    with pytest.raises(cg.InputError, match=r"wrong shape|fill an array"):
        assert_reads_as(table.iloc[:, :-1], posterior, drawn)


@pytest.mark.parametrize("name", ["1|g", "poly(x, 2)", "x|g_offset"])
def test_names_from_formulas(tmp_path, name):
    drawn = exact(COLOURS, 30)
    wide_table(drawn, lambda _, at: f"{name}[{at[0]}]").to_csv(tmp_path / "d.csv", index=False)
    assert_reads_as(tmp_path / "d.csv", COLOURS, drawn, {"p": name})


DAYS = pd.date_range("2024-01-30", periods=3)
PAIRS = pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)])
LABELS = {
    "timestamps": (DAYS, DAYS),
    "NumPy dates": (tuple(DAYS.to_numpy()), DAYS),
    "days": (tuple(DAYS.to_numpy().astype("M8[D]")), DAYS),
    "dates": (DAYS.date, DAYS),
    "dates as text": (DAYS, DAYS.strftime("%Y-%m-%dT%H:%M:%S")),
    "time zones": (DAYS.tz_localize("Asia/Tokyo"), DAYS.tz_localize("Asia/Tokyo").tz_convert(None)),
    "durations": (tuple((DAYS - DAYS[0]).to_numpy()), DAYS - DAYS[0]),
    "float32": ((0.1, 0.2, 7.0), np.float32([0.1, 0.2, 7])),
    "floats as text": ((0.1 + 0.2, 4.0, 5.0), ["0.3", "4.0", "5"]),
    "MultiIndex": (PAIRS, PAIRS),
    "tuples": ([(a, np.int64(n)) for a, n in PAIRS], PAIRS.to_flat_index()),
    "tuples as text": (PAIRS, [str(pair) for pair in PAIRS]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_a_models_labels_match_those_of_its_trace(kind):
    own, theirs = LABELS[kind]
    coords = {"t": theirs}
    if isinstance(theirs, pd.MultiIndex):
        coords = xr.Coordinates.from_pandas_multiindex(theirs, "t")
    drawn = xr.Dataset({"x": (("chain", "draw", "t"), [[[0, 1, 2]]])}, coords)
    variables = {"x": (Axis("t", tuple(own)),)}
    assert aligned(drawn.isel(t=[2, 0, 1]), variables, {})["x"].tolist() == [[[0, 1, 2]]]
    with pytest.raises(cg.InputError, match="other labels"):
        aligned(drawn.isel(t=[2, 0, 0]), variables, {})


def test_thousands_marks_and_empty_cells_in_a_file(tmp_path):
    def theta(*cells):
        rows = "".join(f"1;{draw};{cell};\n" for draw, cell in enumerate(cells))
        (tmp_path / "d.csv").write_text(f"chain;draw;theta;remark\n{rows};;;\n")
        drawn = as_trace(tmp_path / "d.csv")["posterior"].to_dataset()
        return aligned(drawn, COIN.variables, {})["theta"][0].tolist()

    assert (
        theta("1.079,5", "2.000", "0,25")
        == theta("1,079.5", "2 000", "0.25")
        == [1079.5, 2000, 0.25]
    )
    assert np.isnan(theta("0.5", "NaN")[1])
    with pytest.raises(cg.InputError, match="draw 2 of chain 1 has an empty cell"):
        theta("0.5", "", "0.25")
