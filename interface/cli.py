"""The command line's options and exit status. This module imports nothing slow."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from conjugauge.analysis.memory import is_out_of_memory
from conjugauge.analysis.publishing import discard_unfinished, stop_signals
from conjugauge.commands.flags import with_flags
from conjugauge.commands.model_names import CLASSIFIER_MODELS
from conjugauge.commands.streams import guard
from conjugauge.commands.terminal import DEFAULT_FOLDER, printable
from conjugauge.models.core.errors import InputError

BAD_INPUT, INTERRUPTED = 2, 130
ADVICE_ON_MEMORY = {
    "run": "; ask for fewer draws or columns, or --exact-only",
    "check": "; save fewer draws or variables",
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="conjugauge",
        description=(
            "Is my sampler right? Check MCMC draws against a posterior that was found without "
            "MCMC, for your own PyMC model or for a table."
        ),
        epilog="Exit status: 0 success or agrees, 2 bad input, 3 disagrees, 4 inconclusive.",
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary.capitalize() + ".")

    _add_verify(command("verify", "sample your own model, check the draws and write a report"))
    _add_run(command("run", "fit a table, sample, check and write a report"))
    _add_predict(command("predict", "print a saved model's predictions as CSV"))
    _add_check(command("check", "check any sampler's draws against a model or trusted draws"))
    _add_gauntlet(command("gauntlet", "run a sampler through a suite of exact posteriors"))
    lectures = command("lectures", "work through the lecture cases in one report")
    _add_output(lectures)
    _add_seed(lectures)
    return top


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:  # type: ignore[override]
        from importlib.metadata import version

        print(f"conjugauge {version('conjugauge')}")
        parser.exit()


def _add_run(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help="CSV, TSV, xlsx or Parquet")
    add("--target", required=True, metavar="COLUMN", help="the class, response or outcome")
    add(
        "--model",
        default="naive-bayes",
        metavar="NAME",
        help=f"a classifier: {', '.join(CLASSIFIER_MODELS)}; a family, such as regression, "
        "beta-bernoulli, gamma-poisson or normal-inverse-gamma (a wrong name lists all); or your "
        "own family as FILE.py:NAME, which is run as Python (default: %(default)s)",
    )
    add(
        "--features",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="default: all other columns",
    )
    add(
        "--kind",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN=KIND",
        help="bernoulli, categorical, gaussian, poisson or multinomial",
    )
    add(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="fit each group; repeat to cross columns",
    )
    add("--success", metavar="LEVEL", help="the level of a two-level target that counts as 1")
    weights = command.add_mutually_exclusive_group()
    weights.add_argument("--weights", metavar="COLUMN", help="how many times each row counts")
    weights.add_argument(
        "--no-weights",
        action="store_true",
        help="each row counts once, whatever its columns are called",
    )
    add(
        "--trials",
        metavar="COLUMN",
        help="for beta-bernoulli: the target counts successes out of these",
    )
    add(
        "--exposure",
        metavar="COLUMN",
        help="for gamma-poisson: the time or size over which the target counts events",
    )
    add(
        "--prediction",
        choices=("calibrated", "bayes", "map", "mle"),
        metavar="NAME",
        help="for a classifier: calibrated (default), bayes, map or mle",
    )
    add("--prior", metavar="FILE", help="priors in TOML")
    add("--exact-only", action="store_true", help="skip MCMC, and give no verdict")
    add(
        "--plots",
        action=argparse.BooleanOptionalAction,
        help="figures in the report (default: unless --exact-only)",
    )
    add(
        "--per-row", action="store_true", help="sample the textbook model, with a term for each row"
    )
    _add_sampling(command)
    _add_seed(command)
    _add_output(command, json=True)
    _add_reading(command)


def _add_verify(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "model",
        metavar="FILE.py:NAME",
        help="a PyMC or Bambi model, or a function that returns one. The file is run as Python",
    )
    _add_sampling(command)
    add(
        "--tune", type=int, metavar="N", help="warm-up draws in each chain (default: the sampler's)"
    )
    add(
        "--target-accept",
        type=float,
        metavar="X",
        help="for NUTS (default: 0.8, and more after divergences)",
    )
    _add_judging(command)
    _add_seed(command)
    _add_output(command, json=True)


def _add_sampling(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--sampler",
        default="nutpie",
        metavar="NAME",
        help="nutpie (default), pymc, metropolis, slice, advi or numpyro",
    )
    add(
        "--draws",
        type=int,
        default=1000,
        metavar="N",
        help="in each of 4 chains, at first (default: %(default)s)",
    )
    add(
        "--max-draws",
        type=int,
        default=32_000,
        metavar="N",
        help="when more are needed (default: %(default)s)",
    )


def _add_judging(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--alpha", type=float, default=0.01, help="the false-alarm level (default: %(default)s)")
    add(
        "--budget",
        type=int,
        metavar="N",
        help="evaluations of a model's density that the search for its reference may use",
    )


def _add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="DIR", help="the folder of a run, or a model.json")
    add("file", metavar="FILE", help="a table with the model's columns, in any order")
    add("--loss", metavar="FILE", help="a table with true classes down and decisions across")
    add(
        "--reject-cost",
        type=float,
        metavar="X",
        help="decline where the expected loss is above this",
    )
    add(
        "--class-prior",
        nargs="+",
        action="extend",
        metavar="CLASS=SHARE",
        help="in place of the shares of training",
    )
    add("--explain", action="store_true", help="name the three columns that weigh most in each row")
    add(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="copy a column, such as an identifier, to the output",
    )
    _add_reading(command)


def _add_check(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "draws",
        nargs="+",
        metavar="DRAWS",
        help="a netCDF file, a CSV of all chains, or CmdStan CSV files",
    )
    add(
        "--against",
        required=True,
        nargs="+",
        metavar="REFERENCE",
        help="the folder of a run, or a model.json; FILE.py:NAME for your own model, which is run "
        "as Python; or files of trusted draws",
    )
    add(
        "--variables",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="which variables of trusted draws to compare (default: all)",
    )
    add(
        "--name",
        action="append",
        default=[],
        metavar="EXACT=THEIRS",
        help="a variable's name in the draws",
    )
    _add_judging(command)
    add(
        "--out",
        metavar="DIR",
        help="for check-report.html and check-result.json (default: a run's own folder, or "
        f"else {DEFAULT_FOLDER})",
    )
    add("--json", action="store_true", help="print the result as JSON, and nothing else")


def _add_gauntlet(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--sampler",
        default="nutpie",
        metavar="NAME",
        help="nutpie (default), pymc, metropolis, slice, advi, numpyro or module:function",
    )
    add(
        "--targets",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="default: the eight of the suite; also neals-funnel, two-modes, logistic, or your "
        "own model as FILE.py:NAME, which is run as Python",
    )
    add(
        "--time-limit",
        type=float,
        default=300,
        metavar="SECONDS",
        help="for each target (default: %(default)s)",
    )
    _add_seed(command)
    _add_output(command, json=True)


def _add_seed(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", type=int, default=0, metavar="N", help="default: %(default)s")


def _add_output(command: argparse.ArgumentParser, json: bool = False) -> None:
    command.add_argument(
        "--out", default=DEFAULT_FOLDER, metavar="DIR", help="default: %(default)s"
    )
    if json:
        command.add_argument(
            "--json", action="store_true", help="print the result as JSON, and nothing else"
        )


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading the file (inferred by default)").add_argument
    add("--encoding", metavar="NAME", help="such as cp1251")
    add("--separator", metavar="CHARACTER", help="one character, or tab")
    add("--decimal", metavar="MARK", help=". or ,")


def run_command(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        return int(import_module(f"conjugauge.commands.{options.command}").execute(options))
    except Exception as error:
        if is_out_of_memory(error):
            message = "out of memory" + ADVICE_ON_MEMORY.get(options.command, "")
        elif isinstance(error, InputError):
            message = with_flags(error)
        else:
            raise
    print(printable(f"conjugauge: {message}"), file=sys.stderr)
    return BAD_INPUT


def _stop(*_: Any) -> None:
    """Exit at once. Compiled code can swallow a KeyboardInterrupt, or turn it into a traceback."""
    discard_unfinished()
    with suppress(OSError):
        os.write(2, b"\nconjugauge: interrupted\n")
    os._exit(INTERRUPTED)


def _skip_teardown(finished: list[int]) -> None:
    """Taking the libraries apart would last a quarter of a second."""
    for status in finished:
        os._exit(status)


def main() -> None:
    finished: list[int] = []
    # The other commands may run a user's code, whose open files the teardown has to flush.
    if sys.argv[1:2] in (["run"], ["predict"]):
        atexit.register(_skip_teardown, finished)  # first, so it follows the libraries' clean-ups
    # Imports make many objects and little garbage, so collecting less often saves a tenth of a run.
    gc.set_threshold(1_000_000)
    for interrupt in stop_signals():
        signal.signal(interrupt, _stop)
    output, _ = guard("stdout", 1), guard("stderr", 2)
    try:
        status: Any = run_command()
    except SystemExit as stop:  # from --help, --version or a wrong option
        status = stop.code
    sys.stdout.flush()
    if output.failure is not None:
        cause = output.failure.strerror
        print(f"conjugauge: cannot write to standard output: {cause}", file=sys.stderr)
        status = status or BAD_INPUT
    sys.stderr.flush()
    finished.append(status)
    gc.freeze()
    sys.exit(status)
