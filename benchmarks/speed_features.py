"""Own models, trusted draws, A/B tests and explanations, through each interface, small and large.

python benchmarks/speed_features.py [python] [commands]
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from measuring import COMMAND, heading, process, row, timed

import conjugauge as cg

ROWS = (1_000, 1_000_000)
# A user's own model visits every row at each step.
MODEL_ROWS = (200, 20_000)
PARAMETERS = (10, 1_000)
MODEL_FILE = """
import pandas as pd, pymc as pm
table = pd.read_csv({file!r})
with pm.Model() as model:
    odds = table.filter(like="x").to_numpy() @ pm.Normal("b", shape=6)
    pm.Bernoulli("y", logit_p=pm.Normal("a") + odds, observed=table["y"])
"""


def table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(rows)
    x = pd.DataFrame(rng.normal(size=(rows, 6)).round(3)).add_prefix("x")
    return x.assign(
        y=1 * (rng.logistic(size=rows) < x["x0"] - x["x1"]),
        arm=rng.choice([f"arm {i}" for i in range(max(rows // 10_000, 3))], rows),
        visits=(visits := rng.integers(1, 50, rows)),
        sales=rng.binomial(visits, 0.1),
    )


def logistic(rows: pd.DataFrame) -> pm.Model:
    with pm.Model() as model:
        odds = rows.filter(like="x").to_numpy() @ pm.Normal("b", shape=6)
        pm.Bernoulli("y", logit_p=pm.Normal("a") + odds, observed=rows["y"])
    return model


def normal_draws(parameters: int, seed: int) -> dict[str, np.ndarray]:
    return {"z": np.random.default_rng(seed).normal(size=(4, 1000, parameters))}


def in_python(size: int, scratch: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    model, rows = logistic(table(MODEL_ROWS[size])), table(ROWS[size])
    yield "`pm.sample`, to compare", partial(pm.sample, chains=4, cores=2, model=model, quiet=True)
    yield "`reference`", partial(cg.reference, model, progress=False)
    yield "`verify`", partial(cg.verify, model, seed=1, progress=False)
    result = cg.verify(model, seed=1, progress=False)
    yield "`check`, given the reference", partial(cg.check, result.trace, result.reference)
    yield "`report` on a model", partial(cg.report, result, scratch / "report.html")
    draws, trusted = (normal_draws(PARAMETERS[size], seed) for seed in (1, 2))
    yield "`check` against trusted draws", lambda: cg.check(draws, cg.reference(trusted))

    sales, visits, arm = rows["sales"], rows["visits"], rows["arm"]
    yield "trials, and `best`", lambda: cg.BetaBernoulli().fit(sales, trials=visits, by=arm).best()
    yield (
        "exposure, and `best`",
        lambda: cg.GammaPoisson().fit(sales, exposure=visits, by=arm).best(),
    )
    x = rows[["x1", "x2", "x3", "arm"]]
    yield "regression with levels", lambda: cg.LinearRegression().fit(x, rows["x0"]).predict(x)
    classifier = cg.NaiveBayes(prediction="calibrated")
    yield "estimator: calibrated `fit`", partial(classifier.fit, x, rows["y"])
    yield "estimator: `predict_proba`", partial(classifier.predict_proba, x)
    yield "estimator: `explain`", partial(classifier.explain, x)


def commands(size: int, scratch: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    def command(*arguments: Any) -> Callable[[], Any]:
        return partial(process, COMMAND, *arguments)

    few, rows, model, out = (scratch / name for name in ("few.csv", "rows.csv", "own.py", "out"))
    table(MODEL_ROWS[size]).to_csv(few, index=False)
    table(ROWS[size]).to_csv(rows, index=False)
    model.write_text(MODEL_FILE.format(file=str(few)))
    yield "`verify`", command("verify", f"{model}:model", "--out", out / "own")
    against = ("--against", f"{model}:model", "--out", out / "check")
    yield "`check` against a model", command("check", out / "own" / "trace.nc", *against)
    for seed in (1, 2):
        columns = normal_draws(PARAMETERS[size], seed)["z"].reshape(4000, -1)
        frame = pd.DataFrame(columns).add_prefix("z[").add_suffix("]")
        frame.assign(chain=np.arange(4000) // 1000).to_csv(scratch / f"{seed}.csv", index=False)
    against = ("--against", scratch / "2.csv", "--out", out / "trusted")
    yield "`check` against trusted draws", command("check", scratch / "1.csv", *against)

    def run(name: str, *options: str) -> Callable[[], Any]:
        return command("run", rows, *options, "--out", out / name)

    arms = ("--target", "sales", "--by", "arm", "--model")
    yield "`run --trials`", run("trials", *arms, "beta-bernoulli", "--trials", "visits")
    yield "`run --exposure`", run("exposure", *arms, "gamma-poisson", "--exposure", "visits")
    features = ("--features", "x1,x2,x3,arm")
    yield "`run`, regression", run("line", "--target", "x0", "--model", "regression", *features)
    yield "`run`, calibrated", run("classes", "--target", "y", *features)
    yield "`predict`", command("predict", out / "classes", rows)
    yield (
        "`predict --explain --keep`",
        command("predict", out / "classes", rows, "--explain", "--keep", "arm"),
    )


def seconds(work: Callable[[], Any]) -> float:
    work()
    return timed(work)[0]


if __name__ == "__main__":
    parts = {"python": in_python, "commands": commands}
    for part in sys.argv[1:] or parts:
        heading(part, "small, s", "large, s")
        with tempfile.TemporaryDirectory() as place:
            small, large = (
                {name: seconds(work) for name, work in parts[part](size, Path(place))}
                for size in (0, 1)
            )
        for name in small:
            row(name, small[name], large[name])
