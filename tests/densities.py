"""A PyMC model's log density at a posterior's variables, without the package's formulas."""

import numpy as np
import pytensor
from pymc.model.transform.conditioning import remove_value_transforms

SLOW_TO_RUN_QUICK_TO_BUILD = "FAST_COMPILE"
# Even that mode would call the C compiler for each scalar operation.
without_c = pytensor.config.change_flags(cxx="")


@without_c
def row_density(model, values):
    """The textbook model, as a density of the posterior's own variables."""
    log_density = remove_value_transforms(model).compile_logp(mode=SLOW_TO_RUN_QUICK_TO_BUILD)
    found = []
    for draw in range(len(next(iter(values.values())))):
        own, point, jacobian = {name: x[draw] for name, x in values.items()}, {}, 0
        for variable in model.free_RVs:
            name = variable.name
            if name == "precision":
                point[name] = np.linalg.inv(own["Sigma"])
                jacobian -= (own["Sigma"].shape[-1] + 1) * np.linalg.slogdet(own["Sigma"])[1].sum()
            elif name == "theta_index":
                point[name] = (own["theta"] > 0.5).astype(int)
            elif name in own:
                point[name] = own[name]
            else:
                width = variable.type.shape[-1]
                point[name], own["p"] = own["p"][..., :width], own["p"][..., width:]
        found.append(log_density(point) + jacobian)
    return np.array(found)


@without_c
def fast_density(posterior, count=4):
    """Draws of the variables, and the fast model's density of them. The Jacobian is numerical."""
    model, rng = posterior.to_pymc(), np.random.default_rng(1)
    outputs = model.replace_rvs_by_values([model[name] for name in posterior.variables])
    evaluate = model.compile_fn(
        [model.logp(), *outputs], inputs=model.value_vars, mode=SLOW_TO_RUN_QUICK_TO_BUILD
    )
    start = model.initial_point()
    edges = np.cumsum([x.size for x in start.values()])

    def at(vector):
        parts = np.split(vector, edges[:-1])
        point = {
            k: part.reshape(x.shape).astype(x.dtype)
            for (k, x), part in zip(start.items(), parts, strict=True)
        }
        log_density, *values = evaluate(point)
        return log_density, values

    def flat(vector):
        return np.concatenate([x.ravel() for x in at(vector)[1]])

    found, drawn = [], []
    for draw in range(count):
        if model.discrete_value_vars:
            vector, volume = np.full(edges[-1], draw % 2), 0
        else:
            vector = rng.uniform(-0.5, 0.5, edges[-1])
            slopes = np.array(
                [flat(vector + step) - flat(vector - step) for step in 1e-5 * np.eye(len(vector))]
            )
            # Shares and symmetric matrices lie in a flat subspace, a constant factor in volume.
            volume = np.log(np.linalg.svd(slopes, compute_uv=False)).sum()
        log_density, values = at(vector)
        found.append(log_density - volume)
        drawn.append(values)
    return dict(
        zip(posterior.variables, map(np.array, zip(*drawn, strict=True)), strict=True)
    ), np.array(found)


def assert_three_densities_match(posterior, data, **options):
    values, fast = fast_density(posterior)
    exact = posterior.log_density(values)
    assert np.ptp(exact) > 0.01
    assert np.ptp(fast - exact) < 1e-5
    assert np.ptp(row_density(posterior.to_pymc(data=data, **options), values) - exact) < 1e-7
