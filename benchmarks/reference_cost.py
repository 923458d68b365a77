"""Which everyday models get a reference, and what it costs beside `pm.sample`.

    python benchmarks/reference_cost.py [MODEL ...]

Each side runs in a fresh process, with a compilation cache of its own that has not seen the model.
Imports and building the model are left out. Times are given as multiples of that of `pm.sample`.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from measuring import heading, process, row, timed


def one_side(side: str, name: str, folder: Path) -> None:
    import nutpie  # noqa: F401
    import pymc as pm
    import xarray as xr

    import conjugauge as cg

    with pm.Model() as model:
        catalogue()[name]()
    if side == "sample":
        seconds, trace = timed(
            lambda: pm.sample(chains=4, cores=2, model=model, random_seed=1, quiet=True)
        )
        trace.to_netcdf(folder / "trace.nc")
        found = [seconds]
    elif side == "check":
        trace = xr.load_datatree(folder / "trace.nc")
        seconds, result = timed(lambda: cg.check(trace, model, progress=False))
        found = [seconds, timed(lambda: cg.report(result, folder / "report.html"))[0]]
    else:
        seconds, result = timed(lambda: cg.verify(model, seed=1, progress=False))
        found = [seconds, sum(x.size for x in model.initial_point().values())]
        found += [result.method or "none", result.verdict, result.draws]
    (folder / f"{side}.json").write_text(json.dumps(found))


def catalogue() -> dict:
    from everyday_models import DEVELOPMENT
    from held_out_models import HELD_OUT

    return DEVELOPMENT | HELD_OUT


def main(names: list[str]) -> None:
    table = []
    about = ("model", "parameters", "reference", "verdict of verify", "its draws", "sample, s")
    heading(*about, "check", "verify", "report", "GB")
    with tempfile.TemporaryDirectory() as place:
        for name in names:
            found, memory = {}, {}
            for side in ("sample", "check", "verify"):
                cache, file = f"base_compiledir={place}/{side}", Path(place, f"{side}.json")
                memory[side] = process(
                    sys.executable, __file__, "--side", side, name, place, PYTENSOR_FLAGS=cache
                )[1]
                found[side] = json.loads(file.read_text())
                file.unlink()
            [sampling], (checking, reporting), (verifying, *rest) = found.values()
            ratios = [seconds / sampling for seconds in (checking, verifying, reporting)]
            table.append([*ratios, max(memory["check"], memory["verify"])])
            row(name, *rest, sampling, *table[-1])
    for name, summary in (("median", np.median), ("most", np.max)):
        row(name, *[""] * (len(about) - 1), *summary(table, axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--side"]:
        one_side(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    else:
        main(sys.argv[1:] or list(catalogue()))
