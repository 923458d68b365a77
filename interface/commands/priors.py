"""The TOML file of --prior."""

import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from conjugauge.models.classifiers.classifier import ClassifierPosterior
from conjugauge.models.core.errors import InputError, listed
from conjugauge.models.core.family import Family
from conjugauge.models.families.dirichlet_categorical import DirichletCategorical
from conjugauge.readers.tables import TableFile


def read_priors(path: str | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else f"it is not TOML ({error})"
        raise InputError(f"cannot read the prior file {path}: {cause}") from error


def family_from(family: type[Family], settings: Any, where: str) -> Any:
    names = _parameters(family)
    if not isinstance(settings, Mapping) or not set(settings) <= set(names):
        given = listed(settings) if isinstance(settings, Mapping) else repr(settings)
        raise InputError(
            f"{where} is a {family.__name__!r}, which takes {listed(names)}; got {given}"
        )
    try:
        return family.from_settings(settings)
    except InputError:
        raise
    except (KeyError, AttributeError, TypeError, ValueError) as error:
        example = f"such as: {family.settings_example}" if family.settings_example else ""
        raise InputError(
            f"{family.__name__} needs a --prior file {example or 'with ' + listed(names)}"
        ) from error


def _parameters(family: type[Family]) -> list[str]:
    return [field.name for field in fields(family) if field.repr]


def with_priors(
    posterior: ClassifierPosterior, settings: Mapping[str, Any], table: TableFile
) -> ClassifierPosterior:
    """Tables are [class], a kind such as [gaussian], or [columns.NAME]."""
    settings = dict(settings)
    class_prior, own = None, settings.pop("class", None)
    if isinstance(own, Mapping) and set(own) == {"probabilities"}:
        class_prior = own["probabilities"]
    elif own is not None:
        class_prior = family_from(
            DirichletCategorical, own, "without 'probabilities', the prior in [class]"
        )
    by_column = settings.pop("columns", {})
    if not isinstance(by_column, Mapping):
        raise InputError("in the prior file, columns must hold tables, as in [columns.NAME]")
    families = {part.kind: part.families for part in posterior.parts}
    if unknown := set(settings) - set(families):
        raise InputError(
            f"the prior file has {listed(sorted(unknown))}, but its tables are [class], "
            f"[columns.NAME] and the kinds in this model: {listed(families)}"
        )
    priors, kinds = {}, posterior.schema.kinds
    for key, own in [*settings.items(), *((table.find(k), v) for k, v in by_column.items())]:
        if key not in settings and (key not in kinds or posterior.covariance in ("full", "shared")):
            raise InputError(f"the column {key!r} has no prior of its own in this model")
        suitable = families[key if key in settings else kinds[key]]
        keys = set(own) if isinstance(own, Mapping) else set()
        nearest = max(suitable, key=lambda family: len(keys & set(_parameters(family))))
        priors[key] = family_from(nearest, own, f"the prior for {key!r}")
    return replace(posterior, class_prior=class_prior, priors=priors)
