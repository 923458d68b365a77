"""Try each variable, join those that belong together, and say how much the answer covers."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from conjugauge.analysis.references.conjugate.closed_form import RecognisedPosterior
from conjugauge.analysis.references.conjugate.confirm import ConjugateBlock, find_block
from conjugauge.analysis.references.conjugate.distributions import Gamma, Wishart
from conjugauge.analysis.references.conjugate.joint import independent, integrate_out
from conjugauge.analysis.references.conjugate.normal import Normal
from conjugauge.analysis.references.conjugate.parts import Fixed, Given, Recognised, Scaled
from conjugauge.analysis.references.conjugate.screen import Branches, support
from conjugauge.analysis.references.flatten import NotRecognised
from conjugauge.analysis.references.model import ModelGraphs, cause_of
from conjugauge.analysis.references.terms import BlockDensity, ModelDensity

MOST_JOINED = 100
"""Past this many elements, normal variables that are solved anew at each draw are kept apart."""


def closed_form(graphs: ModelGraphs) -> RecognisedPosterior | None:
    """The whole posterior, if it has a closed form.

    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     _ = pm.Binomial("heads", 10, pm.Uniform("theta"), observed=7)
    >>> round(float(closed_form(ModelGraphs(model))["theta"].mean()), 6)
    0.666667
    """
    # Most models fail at a glance, and need no probing.
    try:
        for rv in graphs.model.free_RVs:
            support(graphs.model, rv)
        density = ModelDensity(graphs)
        for name in graphs.variables:
            Branches(BlockDensity(density, [name]))
    except Exception:
        return None
    parts, unchecked = recognise(graphs, density, give_up=True)
    whole = [part for part in parts if not isinstance(part, Given)]
    return (
        None
        if unchecked or len(whole) < len(parts)
        else RecognisedPosterior(graphs, density, whole)
    )


def recognise(
    graphs: ModelGraphs, density: ModelDensity | None = None, give_up: bool = False
) -> tuple[list[Recognised], dict[str, str]]:
    """What has a closed form, alone or given the rest, and why each other variable has none."""
    # The probes are fixed, so that a model always gets the same answer.
    model, rng = graphs.model, np.random.default_rng(0)
    blocks, reasons = {}, {}
    with np.errstate(all="ignore"):
        try:
            density = density or ModelDensity(graphs)
        except Exception as error:
            return [], dict.fromkeys(graphs.shapes, cause_of(error))
        # Unconstrained variables go first, to move the starting points towards the data.
        for rv in sorted(model.free_RVs, key=lambda rv: model.rvs_to_transforms[rv] is not None):
            try:
                blocks[rv.name] = find_block(density, [rv.name], support(model, rv), rng)
            except Exception as error:
                reasons[rv.name] = cause_of(error)
                if give_up:
                    return [], reasons
        parts = [
            part for own in _linked_groups(density) for part in _parts(density, own, blocks, rng)
        ]
    return parts, {name: reasons[name] for name in density.shapes if name in reasons}


def _linked_groups(density: ModelDensity) -> list[list[str]]:
    """Variables joined by a chain of shared terms. Different groups are independent."""
    group_of = {name: frozenset([name]) for name in density.shapes}
    for term in density.terms:
        group = frozenset[str]().union(*(group_of[name] for name in term.reads))
        group_of.update(dict.fromkeys(group, group))
    groups = dict.fromkeys(group_of.values())
    return [[name for name in density.shapes if name in group] for group in groups]


def _parts(
    density: ModelDensity,
    names: Sequence[str],
    found: dict[str, ConjugateBlock],
    rng: np.random.Generator,
) -> list[Recognised]:
    apart = [found[name] for name in names if name in found]
    normals = [block for block in apart if isinstance(block.distribution, Normal)]
    others = [block for block in apart if not isinstance(block.distribution, Normal)]
    complete = len(apart) == len(names)
    small = sum(block.density.size for block in normals) <= MOST_JOINED
    may_be_closed = complete and (
        not others or (len(others) == 1 and isinstance(others[0].distribution, Gamma | Wishart))
    )
    if len(normals) > 1 and (small or may_be_closed):
        # Normal given each other does not make them jointly normal: a product a * b is not.
        with suppress(NotRecognised):
            normals = [find_block(density, [block.names[0] for block in normals], "real", rng)]
    blocks = normals + others
    if complete:
        if len(blocks) == 1 or independent(blocks, rng):
            return [Fixed(block) for block in blocks]
        if len(normals) == len(others) == 1 and (joint := integrate_out(blocks[0], blocks[1], rng)):
            return [Scaled(joint)]
    return [Given(block) for block in (blocks if small else apart)]
