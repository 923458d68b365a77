"""Models to try, as in: conjugauge verify examples/models.py:logistic"""

from pathlib import Path

import pandas as pd
import pymc as pm

PENGUINS = Path(__file__).parents[1] / "data" / "penguins.csv"


def logistic() -> pm.Model:
    """A penguin's sex from its size."""
    birds = pd.read_csv(PENGUINS).dropna()
    sizes = birds[["bill_length_mm", "bill_depth_mm", "body_mass_g"]]
    x = ((sizes - sizes.mean()) / sizes.std()).to_numpy()
    with pm.Model(coords={"size": sizes.columns}) as model:
        eta = pm.Normal("intercept", 0, 2.5) + x @ pm.Normal("slope", 0, 2.5, dims="size")
        pm.Bernoulli("male", logit_p=eta, observed=birds["sex"].str.lower() == "male")
    return model


def eight_schools() -> pm.Model:
    """Rubin's coaching experiments, centred: a funnel whose neck NUTS does not enter."""
    effects, errors = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("effect", theta, errors, observed=effects)
    return model
