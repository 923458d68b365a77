"""Try each variable, join those that belong together, and say how much the answer covers."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pymc as pm

from conjugauge.analysis.references.conjugate.answer import Answer, Fixed, Given, Recognised, Scaled
from conjugauge.analysis.references.conjugate.confirm import ConjugateBlock, find_block
from conjugauge.analysis.references.conjugate.distributions import Gamma, Wishart
from conjugauge.analysis.references.conjugate.joint import independent, integrate_out
from conjugauge.analysis.references.conjugate.normal import Normal
from conjugauge.analysis.references.conjugate.screen import bounds, support
from conjugauge.analysis.references.flatten import NotRecognised
from conjugauge.analysis.references.graph import NumpyGraph
from conjugauge.analysis.references.model import ModelGraphs, cause_of
from conjugauge.analysis.references.terms import ModelDensity
from conjugauge.models.core.reference import Reference

MOST_JOINED = 100
"""Past this many elements, normal variables that are solved anew at each draw are kept apart."""


def recognise(model: pm.Model) -> Reference:
    """The exact posterior of a model, or as much of it as has a closed form.

    >>> with pm.Model() as model:
    ...     theta = pm.Uniform("theta")
    ...     _ = pm.Binomial("heads", 10, theta, observed=7)
    >>> reference = recognise(model)
    >>> [pivot] = reference.pivots({"theta": np.array([0.5])})
    >>> reference.scope, round(float(pivot.distribution.mean()), 6)
    ('joint', 0.666667)
    """
    graphs = ModelGraphs(model)
    # The probes are fixed, so that a model always gets the same answer.
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        try:
            density = ModelDensity(graphs)
        except Exception as error:
            unchecked = dict.fromkeys(graphs.shapes, cause_of(error))
            return Answer(graphs.variables, "conditional", unchecked, [], {}, graphs=graphs)
        blocks, unchecked = _single_blocks(model, density, rng)
        parts = [
            part for own in _linked_groups(density) for part in _parts(density, own, blocks, rng)
        ]
    whole = not unchecked and not any(isinstance(part, Given) for part in parts)
    limits = {name: bounds(model, model[name]) for name in unchecked}
    discrete = {
        term.name: NumpyGraph(density.inputs, [term.value])
        for term in density.terms
        if term.name in graphs.discrete
    }
    scope = "joint" if whole else "conditional"
    return Answer(graphs.variables, scope, unchecked, parts, limits, discrete, graphs)


def _single_blocks(
    model: pm.Model, density: ModelDensity, rng: np.random.Generator
) -> tuple[dict[str, ConjugateBlock], dict[str, str]]:
    blocks, reasons = {}, {}
    # Unconstrained variables go first, to move the starting points towards the data.
    for rv in sorted(model.free_RVs, key=lambda rv: model.rvs_to_transforms[rv] is not None):
        try:
            blocks[rv.name] = find_block(density, [rv.name], support(model, rv), rng)
        except Exception as error:
            reasons[rv.name] = cause_of(error)
    return blocks, {name: reasons[name] for name in density.shapes if name in reasons}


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
