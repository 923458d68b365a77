"""The command line: start-up, the main job, each model, wide and long files, and the limits.

python benchmarks/speed_commands.py FOLDER (with sms_spam.csv, khan.csv and house_votes_84.csv)
"""

import io
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from measuring import COMMAND, DATA, heading, medians, outside_folder, process, row
from pyarrow import csv, parquet

import conjugauge as cg

PENGUINS = (DATA / "penguins.csv", "--target", "species")
RELEASE = "1cb80c2"
PANDAS_AND_GAUSSIAN_NB = (
    "import sys, pandas; from sklearn.naive_bayes import GaussianNB;"
    "table = pandas.read_csv(sys.argv[1], engine='pyarrow');"
    "GaussianNB().fit(table.drop(columns='y'), table['y'])"
)


def start_up(scratch: Path, folder: Path) -> None:
    heading("command", "s", "over importing scikit-learn and pandas")
    works = {"--help": ["--help"]}
    for file, target in (
        (DATA / "penguins.csv", "species"),
        (folder / "house_votes_84.csv", "party"),
    ):
        out = scratch / target
        works[f"run --exact-only, {file.name}"] = [
            "run",
            file,
            "--target",
            target,
            "--exact-only",
            "--out",
            out,
        ]
        works[f"predict, {file.name}"] = ["predict", out, file]
    imports = partial(process, sys.executable, "-c", "import sklearn.naive_bayes, pandas")
    reference, *times = medians(
        [imports, *(partial(process, COMMAND, *own) for own in works.values())], 7
    )
    for name, seconds in zip(works, times, strict=True):
        row(f"`{name}`", seconds, seconds / reference)


def main_job(scratch: Path) -> None:
    heading("the whole job on penguins", "run, s", "plain script, s", "times as fast")
    script = Path(__file__).with_name("plain_pymc.py")
    works = [
        partial(process, COMMAND, "run", *PENGUINS, "--out", scratch / "main"),
        partial(process, sys.executable, script, PENGUINS[0], scratch / "plain.png"),
    ]
    ours, theirs = medians(works, 3)
    row("warm", ours, theirs, theirs / ours)
    caches = [str(scratch / name) for name in ("our-cache", "plain-cache")]
    ours, theirs = (
        work(PYTENSOR_FLAGS=f"base_compiledir={cache}", NUMBA_CACHE_DIR=cache)[0]
        for work, cache in zip(works, caches, strict=True)
    )
    row("cold caches", ours, theirs, theirs / ours)


def each_model(scratch: Path, folder: Path) -> None:
    heading("run, warm", "s", "peak GB", "exit status")
    cancer, khan = (DATA / "breast_cancer.csv", "--target"), scratch / "genes.csv"
    pd.read_csv(folder / "khan.csv").drop(columns="split").to_csv(khan, index=False)
    jobs = {
        **{
            f"{model}, breast cancer": (*cancer, "diagnosis", "--model", model)
            for model in ("gaussian-diagonal", "gaussian-shared", "gaussian-full")
        },
        "regression, breast cancer": (*cancer, "mean_texture", "--model", "regression"),
        "beta-bernoulli by island, penguins": (
            PENGUINS[0],
            "--target",
            "sex",
            "--by",
            "island",
            "--model",
            "beta-bernoulli",
        ),
    }
    for name, job in jobs.items():
        process(COMMAND, "run", *job, "--max-draws", 20, "--no-plots", "--out", scratch / "models")
        row(name, *process(COMMAND, "run", *job, "--out", scratch / "models"))
    capped = ("sh", "-c", 'ulimit -d 1500000; exec "$@"', "sh", COMMAND)
    row(
        "refused: gaussian-full on khan.csv, capped at 1.5 GB",
        *process(
            *capped,
            "run",
            khan,
            "--target",
            "tumor_class",
            "--model",
            "gaussian-full",
            "--out",
            scratch / "no",
        ),
    )


def long_table(rows: int) -> pa.Table:
    rng = np.random.default_rng(rows)
    y = rng.integers(3, size=rows)
    columns = {f"x{j}": (rng.standard_normal(rows) + y * j / 5).round(4) for j in range(8)}
    levels = pa.array(["north", "south", "east", "west"]).take(rng.binomial(3, 0.3 + y / 5))
    return pa.table(columns | {"region": levels, "y": pa.array(["a", "b", "c"]).take(y)})


def long_files(scratch: Path) -> None:
    heading(
        "file of 10 columns",
        "run, s",
        "peak GB",
        "predict, s",
        "peak GB",
        "largest gap from the fit in memory",
    )
    for rows in (10**6, 10**7):
        table = long_table(rows)
        frame = table.to_pandas()
        expected = (
            cg.NaiveBayes().fit(frame.drop(columns="y"), frame["y"]).predict_proba(frame[:10_000])
        )
        for suffix, write in (("csv", csv.write_csv), ("parquet", parquet.write_table)):
            file, out = scratch / f"long.{suffix}", scratch / "long"
            write(table, file)
            run, predict = (
                process(COMMAND, "run", file, "--target", "y", "--out", out),
                process(COMMAND, "predict", out, file),
            )
            assert (run[2], predict[2]) == (0, 0)
            # A calibration rests on a sample of the rows, which differs with the chunks.
            loaded = cg.load(out).set_params(prediction="bayes")
            gap = abs(loaded.predict_proba(frame[:10_000]) - expected).max()
            row(f"{rows:,} rows, {suffix}", *run[:2], *predict[:2], f"{gap:.0e}")


def against_pandas(scratch: Path) -> None:
    heading("4,000,000 rows of 12 numbers", "s", "peak GB")
    rng, file = np.random.default_rng(4), scratch / "numbers.csv"
    y = rng.integers(4, size=4_000_000)
    columns = {f"x{j}": (rng.standard_normal(len(y)) * 2.0**j + y).round(3) for j in range(12)}
    kinds = pa.array(["oak", "elm", "ash", "yew"]).take(y)
    csv.write_csv(pa.table(columns | {"y": kinds}), file, csv.WriteOptions(quoting_style="none"))
    ours = (COMMAND, "run", file, "--target", "y", "--exact-only", "--out", scratch / "numbers")
    theirs = (sys.executable, "-c", PANDAS_AND_GAUSSIAN_NB, file)
    found = np.median([[process(*ours), process(*theirs)] for _ in range(4)][1:], axis=0)
    row("`run --exact-only`", *found[0, :2])
    row("`read_csv` and `GaussianNB.fit`", *found[1, :2])
    row("ratio", *found[1, :2] / found[0, :2])


def against_release(scratch: Path, folder: Path) -> None:
    heading("run", "s", "peak GB", "exit status", "0.1.0, s", "ratio")
    archive = subprocess.check_output(["git", "-C", DATA.parent, "archive", RELEASE])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "release", filter="data")
    package = (scratch / "release" / "interface").rename(scratch / "release" / "conjugauge")
    for name in ("models", "analysis"):
        (package.parent / name).rename(package / name)
    pd.read_csv(folder / "khan.csv").drop(columns="split").to_csv(
        scratch / "genes.csv", index=False
    )
    words = (folder / "sms_spam.csv", "--target", "label")
    for name, job in {
        "every word of sms_spam.csv, presence": words,
        "every word of sms_spam.csv, counts": (*words, "--kind", "text=multinomial"),
        "every gene of khan.csv": (scratch / "genes.csv", "--target", "tumor_class"),
    }.items():
        run = partial(process, COMMAND, "run", *job, "--out", scratch / "words")
        sides = (run, partial(run, PYTHONPATH=str(package.parent)))
        for side in sides:
            side("--max-draws", 20)
        ours, theirs = np.median([[side() for side in sides] for _ in range(3)], axis=0)
        row(name, *ours[:2], int(ours[2]), theirs[0], ours[0] / theirs[0])


def growth(scratch: Path) -> None:
    heading("run, Gaussian Naive Bayes, 500 rows", "s", "peak GB", "exit status")
    rng = np.random.default_rng(1)
    for columns, classes in ((100, 3), (1000, 3), (100, 30)):
        frame = (
            pd.DataFrame(rng.normal(size=(500, columns)))
            .add_prefix("x")
            .assign(y=[f"c{i % classes}" for i in range(500)])
        )
        frame.to_csv(scratch / "wide.csv", index=False)
        job = (COMMAND, "run", scratch / "wide.csv", "--target", "y", "--out", scratch / "wide")
        process(*job, "--max-draws", 20, "--no-plots")
        row(f"{columns:,} columns, {classes} classes", *process(*job))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        here, outside = Path(name), outside_folder()
        parts = {
            "start-up": partial(start_up, here, outside),
            "main": partial(main_job, here),
            "models": partial(each_model, here, outside),
            "pandas": partial(against_pandas, here),
            "release": partial(against_release, here, outside),
            "long": partial(long_files, here),
            "growth": partial(growth, here),
        }
        for part in sys.argv[2:] or parts:
            parts[part]()
