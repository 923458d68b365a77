"""model.json: the given priors and the statistics. docs/model-file.md has the format."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from conjugauge.analysis.publishing import write_text
from conjugauge.models.classifiers.classifier import PREDICTIONS, ClassifierPosterior, empty_parts
from conjugauge.models.classifiers.schema import Schema
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.closed_form import posterior_of
from conjugauge.models.core.errors import InputError, require_choice
from conjugauge.models.core.family import Family
from conjugauge.models.core.labels import plain
from conjugauge.models.core.posterior import Posterior
from conjugauge.models.core.statistics import Groups, Statistics
from conjugauge.models.families.registry import FAMILIES

FORMAT = "conjugauge model"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Saved:
    posterior: Any
    prediction: str = "bayes"
    source: Mapping[str, Any] = field(default_factory=dict)
    """Which columns of its file `run` took as target, groups and so on."""


def save(model: Any, path: Any) -> Path:
    """Write a fitted classifier or a posterior as JSON."""
    saved = Saved(
        posterior_of(model), getattr(model, "prediction", "bayes"), getattr(model, "source", {})
    )
    return write_text(_file(path), dumps(saved))


def load(path: Any) -> Any:
    """The fitted classifier or the posterior in a model file, or in a folder's model.json."""
    saved = read(path)
    if isinstance(saved.posterior, Posterior):
        return replace(saved.posterior, source=saved.source)
    from conjugauge.estimators import estimator_of

    return estimator_of(saved.posterior, saved.prediction)


def _file(path: Any) -> Path:
    return Path(path) / "model.json" if Path(path).is_dir() else Path(path)


def dumps(saved: Saved) -> str:
    posterior = saved.posterior
    content: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION}
    if isinstance(posterior, ClassifierPosterior):
        content |= {"model": "classifier", "prediction": saved.prediction} | _classifier(posterior)
    elif isinstance(posterior, Posterior):
        content |= {"model": "family", "prior": posterior.family, "groups": posterior.groups}
        content |= {"labels": posterior.labels, "statistics": posterior.statistics}
    else:
        raise InputError(
            f"save takes a fitted classifier or a posterior; got {type(posterior).__name__}"
        )
    return json.dumps(content | {"source": saved.source}, default=_jsonable, allow_nan=False) + "\n"


def _classifier(posterior: ClassifierPosterior) -> dict[str, Any]:
    schema, shares = posterior.schema, posterior.fixed_shares
    return {
        "covariance": posterior.covariance,
        "classes": posterior.classes,
        "class_counts": posterior.class_counts,
        "unlabelled": posterior.unlabelled,
        "class_prior": posterior.class_prior if shares is None else shares,
        "priors": list(posterior.priors.items()),
        "columns": list(schema.names),
        "readings": schema.positions,
        "given_kinds": np.flatnonzero(schema.given),
        "left_out": list(schema.left_out.items()),
        "pairs": list(schema.pairs.items()),
        "parts": [
            {"levels": part.levels, "statistics": part.statistics} for part in posterior.parts
        ],
    }


def _jsonable(value: Any) -> Any:
    if isinstance(value, Family):
        fields = value.hyperparameters | ({"root": value.root} if hasattr(value, "root") else {})
        listed = {
            k: {"pairs": list(v.items())} if isinstance(v, Mapping) else v
            for k, v in fields.items()
        }
        return {"family": type(value).__name__, **listed}
    if isinstance(value, Statistics):
        return vars(value)
    return value.tolist() if isinstance(value, np.ndarray) else plain(value)


def read(path: Any) -> Saved:
    file = _file(path)
    try:
        content = json.loads(file.read_bytes())
        version = content["format_version"]
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise NotImplementedError
        if (content["format"], version) != (FORMAT, FORMAT_VERSION):
            raise ValueError("it does not name a known format")
        posterior = {"classifier": _read_classifier, "family": _read_family}[content["model"]](
            content
        )
        # Building the posterior tries every prior against its statistics.
        for factor in posterior.factors:
            factor.posterior  # noqa: B018
        require_choice("prediction", content.get("prediction", "bayes"), PREDICTIONS)
        return Saved(posterior, content.get("prediction", "bayes"), dict(content["source"]))
    except OSError as error:
        raise InputError(f"cannot read the model {file}: {error.strerror}") from error
    except NotImplementedError:
        raise InputError(
            f"{file} has format {version}, which is newer than this release reads "
            f"({FORMAT_VERSION}); upgrade conjugauge"
        ) from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file} is damaged, or is no conjugauge model: {cause}") from error


def _family(content: Mapping[str, Any]) -> Family:
    fields: dict[str, Any] = {
        k: dict(v["pairs"]) if isinstance(v, dict) else v for k, v in content.items()
    }
    if fields.get("root") is not None:
        fields["root"] = np.array(fields["root"], dtype=float)
    return FAMILIES[fields.pop("family")](**fields)


def _array(values: Any, shape: tuple[int, ...], signed: bool = False) -> Array:
    array = np.array(values, dtype=float)
    if array.shape != shape:
        raise ValueError(f"an array has shape {array.shape}, not {shape}")
    if not np.isfinite(array).all() or (not signed and (array < 0).any()):
        raise ValueError("a count is negative or not a number")
    return array


def _statistics(
    content: Mapping[str, Any], family: Any, groups: int, width: int | None
) -> Statistics:
    """The statistics of no rows show which arrays there must be, and their shapes."""
    rows = np.zeros((0,) if width is None else (0, width))
    empty = family.statistics(rows, Groups(np.zeros(0, np.intp), np.zeros(0), groups))
    signed = {"mean", "log_factorials"} | ({"scatter"} if hasattr(empty, "diagonal") else set())
    return type(empty)(
        **{k: _array(content[k], v.shape, k in signed) for k, v in vars(empty).items()}
    )


def _distinct(labels: Any) -> Sequence[Any]:
    labels = [tuple(label) if isinstance(label, list) else label for label in labels]
    if len(set(labels)) < len(labels):
        raise ValueError("a label is repeated")
    return labels


def _read_family(content: Mapping[str, Any]) -> Posterior:
    family = _family(content["prior"])
    groups, labels = (content[key] and _distinct(content[key]) for key in ("groups", "labels"))
    width = None if labels is None else len(labels) + ("beta" in family.variables)
    statistics = _statistics(content["statistics"], family, len(groups or [None]), width)
    return Posterior(family, statistics, groups, labels)


def _read_classifier(content: Mapping[str, Any]) -> ClassifierPosterior:
    names, classes = _distinct(content["columns"]), _distinct(content["classes"])
    every = np.arange(len(names))
    schema = Schema(
        range(len(names)) if names == every.tolist() else names,
        {column_type: every[own] for column_type, own in content["readings"].items()},
        np.isin(every, content["given_kinds"]),
        dict(content["left_out"]),
        dict(content["pairs"]),
    )
    parts = []
    for part, own in zip(empty_parts(schema, content["covariance"]), content["parts"], strict=True):
        levels = None if own["levels"] is None else _distinct(own["levels"])
        family = part.families[0] if levels is None else FAMILIES["DirichletMultinomial"]
        width = len(part.positions if levels is None else levels)
        statistics = _statistics(own["statistics"], family, len(classes), width)
        parts.append(replace(part, levels=levels, statistics=statistics))
    class_prior = content["class_prior"]
    return ClassifierPosterior(
        schema,
        content["covariance"],
        classes,
        _array(content["class_counts"], (len(classes),)),
        parts,
        int(content["unlabelled"]),
        _family(class_prior) if isinstance(class_prior, dict) else class_prior,
        {key: _family(prior) for key, prior in content["priors"]},
    )
