"""The tables of docs/gauntlet.md: the built-in samplers, and one sampler with classic bugs."""

import sys
from collections import Counter
from pathlib import Path

from measuring import heading, row

import conjugauge as cg
from conjugauge.analysis.gauntlet.suite import BUILT_IN

SAMPLERS = ("nutpie", "pymc", "numpyro", "slice", "metropolis", "advi")
SCALARS = ["normal", "skewed", "boundary"]
BUGS = ("correct", "no_hastings_correction", "no_jacobian", "rejections_dropped", "adaptation_kept")


def built_in() -> None:
    boards = [cg.gauntlet(own, targets=list(BUILT_IN), seed=1, progress=False) for own in SAMPLERS]
    heading("target", *(f"`{sampler}`" for sampler in SAMPLERS))
    for name in BUILT_IN:
        cells = (board.table.loc[name] for board in boards)
        shown = (
            "**disagrees**" if own.verdict == "disagrees" else f"{own.verdict}, {own.ess:,.0f}"
            for own in cells
        )
        row(f"`{name}`", *shown)


def classic_bugs() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import small_samplers

    heading("sampler", *(f"`{name}`" for name in SCALARS))
    for bug in BUGS:
        caught = Counter[str]()
        for seed in range(1, 21):
            sampler = getattr(small_samplers, bug)
            table = cg.gauntlet(
                sampler, targets=SCALARS, draws=4000, seed=seed, progress=False
            ).table
            caught.update(table.index[table["verdict"] == "disagrees"])
        row(f"`{bug}`", *(caught[name] for name in SCALARS))


if __name__ == "__main__":
    built_in()
    classic_bugs()
