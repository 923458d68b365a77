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
from conjugauge.analysis.references.density import ModelDensity, NotRecognised
from conjugauge.analysis.references.graph import NumpyGraph
from conjugauge.models.core.axes import Axes, Axis
from conjugauge.models.core.errors import InputError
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
    if not isinstance(model, pm.Model):
        raise InputError(f"expected a pm.Model; got {type(model).__name__}")
    if not model.free_RVs:
        raise InputError("the model has no free variables, so there are no draws to check")
    # The probes are fixed, so that a model always gets the same answer.
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        try:
            density = ModelDensity(model, rng)
        except Exception as error:
            return Answer(
                {}, "marginal", {rv.name: _reason(error) for rv in model.free_RVs}, [], {}
            )
        blocks, unchecked = _single_blocks(model, density, rng)
        groups = _linked_groups(density)
        by_group = [_parts(density, names, blocks, rng) for names in groups]
    parts = [part for own in by_group for part in own]
    linked = [[part.block for part in own if isinstance(part, Given)] for own in by_group]

    if not all(_is_covered(density, names, set(blocks)) for names in groups):
        scope = "marginal"
    else:
        scope = "conditional" if any(isinstance(part, Given) for part in parts) else "joint"
    read = {name for names in groups if not set(names).isdisjoint(blocks) for name in names}
    variables = {
        name: _axes(model, name, shape) for name, shape in density.shapes.items() if name in read
    }
    limits = {name: bounds(model, model[name]) for name in variables if name in unchecked}
    discrete = {
        term.name: NumpyGraph(density.inputs, [term.value])
        for term in density.terms
        if term.name in limits and not model[term.name].dtype.startswith("float")
    }
    linked = [own for own in linked if len(own) > 1]
    return Answer(variables, scope, unchecked, parts, limits, discrete, linked)


def _single_blocks(
    model: pm.Model, density: ModelDensity, rng: np.random.Generator
) -> tuple[dict[str, ConjugateBlock], dict[str, str]]:
    blocks, reasons = {}, {}
    # Unconstrained variables go first, to move the starting points towards the data.
    for rv in sorted(model.free_RVs, key=lambda rv: model.rvs_to_transforms[rv] is not None):
        try:
            blocks[rv.name] = find_block(density, [rv.name], support(model, rv), rng)
        except Exception as error:
            reasons[rv.name] = _reason(error)
    return blocks, {name: reasons[name] for name in density.shapes if name in reasons}


def _reason(error: Exception) -> str:
    """A model may hold any code at all, so failing to run it is one more reason for no answer."""
    if isinstance(error, NotRecognised):
        return str(error)
    summary = str(error).partition("\n")[0]
    return f"its log density could not be examined ({type(error).__name__}: {summary})"


def _linked_groups(density: ModelDensity) -> list[list[str]]:
    """Variables joined by a chain of shared terms. Different groups are independent."""
    group_of = {name: frozenset([name]) for name in density.shapes}
    for term in density.terms:
        group = frozenset[str]().union(*(group_of[name] for name in term.reads))
        group_of.update(dict.fromkeys(group, group))
    groups = dict.fromkeys(group_of.values())
    return [[name for name in density.shapes if name in group] for group in groups]


def _is_covered(density: ModelDensity, names: Sequence[str], checked: set[str]) -> bool:
    """Whether a check of these variables would test the draws against all of their data.

    A prior mean is conjugate given its group means whatever the likelihood is. Agreement there
    would say nothing about a model whose likelihood is a near miss.
    """
    terms = density.terms_of(names)
    reached = {
        kind: [not term.reads.isdisjoint(checked) for term in terms if term.kind == kind]
        for kind in ("likelihood", "Potential")
    }
    if reached["likelihood"]:
        return all(reached["likelihood"])
    # With nothing observed, any Potential may be the likelihood.
    return all(reached["Potential"]) and not checked.isdisjoint(names)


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


def _axes(model: pm.Model, name: str, shape: tuple[int, ...]) -> Axes:
    dims = model.named_vars_to_dims.get(name) or (None,) * len(shape)
    axes = []
    for position, (dim, length) in enumerate(zip(dims, shape, strict=True)):
        labels = model.coords.get(dim)
        axes.append(Axis(dim or f"{name}_dim_{position}", labels or range(length)))
    return tuple(axes)
