"""Whether the chains agree with each other, and how many draws they really hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.analysis.draws.diagnostics import convergence, ess, rank_scores
from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import Axes, element_labels, quantity_names

LEAST_ESS = 400
# An estimated ESS is too hopeful on slow chains: it counts half up to 400, and fully from 1,200.
DISCOUNT = ([400, 1200], [0.5, 1.0])
MOST_DIVERGENT_SHARE = 0.001
# Chains that disagree this much, though each has this many effective draws, have each settled.
APART_RHAT, SETTLED_ESS = 1.05, 50
# By chance alone, R-hat exceeds 1 by a few times the inverse of one chain's effective draws.
BEYOND_CHANCE = 25
# A value that holds this share of the draws is a fault of shape, which repeats must not excuse.
PILE_SHARE = 0.1


@dataclass(frozen=True)
class Doubt:
    """Why draws that no test rejects do not yet agree."""

    description: str
    growth: float | None = None
    """The factor by which the draws would have to grow, if more of them would help."""


def rhat_limit(parameters: int) -> float:
    """1.01 for one parameter, and more where the largest of many passes that by chance."""
    return 1 + 0.01 * (1 + np.log10(parameters) / 2)


def chain_health(series: Array) -> dict[str, Array]:
    """Of (series, chain, draw): ArviZ's diagnostics, and the ways of not mixing that last."""
    found = convergence(series)
    # Few chains end where they began, and only those need reading through.
    still = series[..., 0] == series[..., -1]
    suspects = series[still]
    still[still] = (suspects == suspects[:, :1]).all(1)
    constant = still.all(1) & (series[:, :, 0] == series[:, :1, 0]).all(1)
    apart = found["r_hat"] > APART_RHAT
    for i in np.flatnonzero(apart) if series.shape[1] > 1 else ():
        own = min(np.median(ess(rank_scores(series[i, :, None]))), series.shape[2])
        apart[i] = own >= max(SETTLED_ESS, BEYOND_CHANCE / (found["r_hat"][i] - 1))
    apart &= series.shape[1] > 1
    return found | {"constant": constant, "frozen": still.any(1), "apart": apart}


def variable_health(values: Values, variables: Mapping[str, Axes]) -> pd.DataFrame:
    """A row for each element of each variable, for those that have no marginal to be tested by."""
    tables = []
    for name, array in values.items():
        labels = quantity_names(name, element_labels(variables[name]))
        if not labels:
            continue
        table = pd.DataFrame(
            chain_health(array.reshape(*array.shape[:2], -1).transpose(2, 0, 1)), labels
        )
        # Some elements of a discrete variable may rightly keep one value, but hardly all.
        continuous = array.dtype.kind == "f"
        table["frozen"] &= continuous or table["frozen"].all()
        tables.append(table.assign(usable_ess=table["ess_bulk"]))
    return pd.concat(tables)


def mixing_doubts(health: pd.DataFrame, divergent_share: float) -> list[Doubt]:
    limit, rhat, bulk = rhat_limit(len(health)), health["r_hat"].fillna(1), health["usable_ess"]
    unmixed = f"R-hat of {rhat.idxmax()} is {rhat.max():.3f}, above {limit:.3f}"
    found = []
    if health["frozen"].any():
        found.append(
            Doubt(
                f"{health['frozen'].idxmax()} never moves in a chain, so more draws will not help"
            )
        )
    elif health["apart"].iloc[rhat.argmax()]:
        found.append(
            Doubt(
                f"the chains have not mixed ({unmixed}): they have settled in different regions, "
                "so more draws will not help"
            )
        )
    else:
        if rhat.max() > limit:
            growth = min((rhat.max() - 1) / (limit - 1) * 1.5, 1000)
            found.append(Doubt(f"the chains have not mixed ({unmixed})", growth))
        if bulk.min() < LEAST_ESS:
            few = (
                f"{bulk.idxmin()} has only {bulk.min():.0f} effective draws, of {LEAST_ESS} needed"
            )
            found.append(Doubt(few, 1.5 * LEAST_ESS / bulk.min()))
    if divergent_share > MOST_DIVERGENT_SHARE:
        advice = "raise target_accept or change coordinates"
        found.append(Doubt(f"{divergent_share:.1%} of the draws diverged; {advice}"))
    return found


def distinct_draws(values: Values, table: pd.DataFrame) -> float:
    """The most independent draws that these can be worth, given the ones that repeat.

    Resampled particles repeat in random order, which no autocorrelation shows. If the distinct
    draws come m times each, they are worth (sum of m)^2 / (sum of m^2). A sampler's rejections
    repeat in runs, which autocorrelation does show, so a run counts once.
    """
    chains, length = next(iter(values.values())).shape[:2]
    smooth = table[table["marginal"] & (table["first_mass"] == 0) & table["variable"].isin(values)]
    if smooth.empty:
        return chains * length
    finest = smooth.iloc[smooth["blur"].argmin()]
    place = table.index[table["variable"] == finest["variable"]].get_indexer_for([finest.name])[0]
    series = values[finest["variable"]].reshape(chains, length, -1)[..., place]
    runs = series[np.diff(series, prepend=np.nan) != 0]
    # Whole numbers are where draws pile up at an edge.
    counts = np.unique(runs[runs % 1 != 0], return_counts=True)[1]
    counts = counts[counts < PILE_SHARE * len(runs)]
    by_rounding = len(runs) * finest["blur"]
    return (
        chains * length / max(float(counts @ counts) / max(int(counts.sum()), 1) - by_rounding, 1)
    )


def trusted(effective: Any, draws: float) -> Array:
    effective = np.minimum(np.asarray(effective), draws)
    return effective * np.interp(effective, *DISCOUNT)
