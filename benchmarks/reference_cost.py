"""Which everyday models get a reference, and what it costs beside `pm.sample`.

    python benchmarks/reference_cost.py [MODEL ...]

Each side runs in a fresh process, with a compilation cache of its own that has not seen the model.
Imports and building the model are left out of both.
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
        seconds, trace = timed(lambda: pm.sample(chains=4, model=model, random_seed=1, quiet=True))
        trace.to_netcdf(folder / "trace.nc")
        found = [seconds]
    else:
        trace = xr.load_datatree(folder / "trace.nc")
        seconds, result = timed(lambda: cg.check(trace, model, progress=False))
        found = [seconds, sum(x.size for x in model.initial_point().values())]
        found += [result.method or "none", result.verdict]
    (folder / f"{side}.json").write_text(json.dumps(found))


def catalogue() -> dict:
    from everyday_models import DEVELOPMENT
    from held_out_models import HELD_OUT

    return DEVELOPMENT | HELD_OUT


def main(names: list[str]) -> None:
    ratios, memory = [], []
    heading("model", "parameters", "reference", "verdict", "sample, s", "check, s", "ratio", "GB")
    with tempfile.TemporaryDirectory() as place:
        for name in names:
            for side in ("sample", "check"):
                cache = f"base_compiledir={place}/{side}"
                gigabytes = process(
                    sys.executable, __file__, "--side", side, name, place, PYTENSOR_FLAGS=cache
                )[1]
            [sampling], [checking, *found] = (
                json.loads(Path(place, f"{side}.json").read_text()) for side in ("sample", "check")
            )
            for side in Path(place).glob("*.json"):
                side.unlink()
            ratios.append(checking / sampling)
            memory.append(gigabytes)
            row(name, *found, sampling, checking, ratios[-1], gigabytes)
    print(f"\nRatio: median {np.median(ratios):.2f}, most {max(ratios):.2f}; {max(memory):.2f} GB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--side"]:
        one_side(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    else:
        main(sys.argv[1:] or list(catalogue()))
