"""model.json: the given priors and the statistics. docs/model-file.md has the format."""

import json
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from conjugauge.analysis.publishing import write_text
from conjugauge.models.classifiers.categorical_columns import Categoricals
from conjugauge.models.classifiers.classifier import (
    COLUMN_TYPES,
    PREDICTIONS,
    ClassifierPosterior,
    empty_parts,
)
from conjugauge.models.classifiers.columns import ColumnSet
from conjugauge.models.classifiers.saved_calibration import calibration_entry, with_calibration
from conjugauge.models.classifiers.schema import Schema
from conjugauge.models.classifiers.text_columns import ANY_TEXT, WordCounts
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.axes import shape_of
from conjugauge.models.core.closed_form import posterior_of
from conjugauge.models.core.errors import InputError, listed, require_choice
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.labels import plain
from conjugauge.models.core.posterior import Posterior
from conjugauge.models.core.statistics import Statistics
from conjugauge.models.families.dirichlet_multinomial import DirichletMultinomial
from conjugauge.models.families.gamma_poisson import Events
from conjugauge.models.families.registry import families

FORMAT = "conjugauge model"
FORMAT_VERSION = 2
NEW_DEFAULTS = (
    "{file} has format 1 and a default prior, which is now derived by a corrected rule, so its "
    "posterior and predictions differ from those of the release that saved it."
)
KEYS = {
    "family": ("prior", "groups", "labels", "statistics", "sized"),
    "classifier": (
        "prediction",
        "calibration",
        "covariance",
        "classes",
        "class_counts",
        "unlabelled",
        "class_prior",
        "priors",
        "columns",
        "column_types",
        "given_kinds",
        "left_out",
        "pairs",
        "parts",
    ),
}


class UnknownFamily(Exception):
    """A file never runs code, so it cannot bring a user's own family with it."""


@dataclass(frozen=True)
class Saved:
    posterior: Any
    prediction: str = "bayes"
    source: Mapping[str, Any] = field(default_factory=dict)
    """Which columns of its file `run` took as target, groups and so on."""
    notes: tuple[str, ...] = ()
    """Sentences that whoever opens the file should be told."""


def save(model: Any, path: Any) -> Path:
    """Write a fitted classifier or a posterior as JSON."""
    saved = Saved(
        posterior_of(model), getattr(model, "prediction", "bayes"), getattr(model, "source", {})
    )
    return write_text(_file(path), dumps(saved))


def load(path: Any) -> Any:
    """The fitted classifier or the posterior in a model file, or in a folder's model.json."""
    saved = read(path)
    for note in saved.notes:
        warnings.warn(note, stacklevel=2)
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
        content |= {"sized": True} if posterior.sized else {}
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
        "column_types": schema.positions,
        "given_kinds": np.flatnonzero(schema.given),
        "left_out": list(schema.left_out.items()),
        "pairs": list(schema.pairs.items()),
        "parts": [
            {"levels": part.levels, "statistics": part.statistics} for part in posterior.parts
        ],
        **calibration_entry(posterior),
    }


def _jsonable(value: Any) -> Any:
    if isinstance(value, Family):
        given = value.hyperparameters | {k: getattr(value, k) for k in value.saved_fields}
        own = {
            k: {"pairs": list(v.items())} if isinstance(v, Mapping) else v for k, v in given.items()
        }
        return {"family": type(value).__name__, **own}
    if isinstance(value, Statistics):
        return vars(value)
    return value.tolist() if isinstance(value, np.ndarray) else plain(value)


def read(path: Any) -> Saved:
    file = _file(path)
    try:
        content = json.loads(file.read_bytes(), parse_constant=_refuse_constant)
        version = content["format_version"]
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise NotImplementedError
        if content["format"] != FORMAT or version not in range(1, FORMAT_VERSION + 1):
            raise ValueError("it does not name a known format")
        if version == 1 and "readings" in content:
            content["column_types"] = content.pop("readings")
        require_choice("model", content["model"], KEYS)
        _require_known(
            content, ["format", "format_version", "model", "source", *KEYS[content["model"]]]
        )
        posterior = (_read_family if content["model"] == "family" else _read_classifier)(content)
        # Building the posterior tries every prior against its statistics.
        for factor in posterior.factors:
            _require_fitting(factor)
        require_choice("prediction", content.get("prediction", "bayes"), PREDICTIONS)
        notes = (NEW_DEFAULTS.format(file=file),) if version == 1 and not posterior.explicit else ()
        return Saved(
            posterior,
            content.get("prediction", "bayes"),
            _source(content["source"], posterior),
            notes,
        )
    except OSError as error:
        raise InputError(f"cannot read the model {file}: {error.strerror}") from error
    except UnknownFamily as error:
        raise InputError(
            f"{file} is damaged, or its family {str(error)!r} is not defined; for one of your own, "
            "import its module in Python before you load the file"
        ) from None
    except NotImplementedError:
        raise InputError(
            f"{file} has format {version}, which is newer than this release reads "
            f"({FORMAT_VERSION}); upgrade conjugauge"
        ) from None
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{file} is damaged, or is no conjugauge model: {cause}") from error


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"it has {constant} for a number")


def _require_known(content: Iterable[str], keys: Iterable[str]) -> None:
    """A later release may add keys to this format. To pass over one would give wrong answers."""
    if unknown := set(content) - set(keys):
        raise ValueError(
            f"it has {listed(sorted(unknown))}; if a later release wrote it, upgrade conjugauge"
        )


def _require_fitting(factor: Factor) -> None:
    """The prior must suit the statistics, and bring in no axes of its own."""
    posterior = factor.posterior
    name, axes = next(iter(factor.axes.items()))
    batch = shape_of(axes)[: len(axes) - posterior.variables[name]]
    for key, value in posterior.hyperparameters.items():
        shape = np.shape(value)[: np.ndim(value) - posterior.vector_fields.get(key, 0)]
        if np.broadcast_shapes(shape, batch) != batch:
            raise ValueError(f"its prior's {key} does not fit the labels")


def _family(content: Mapping[str, Any]) -> Family:
    given: dict[str, Any] = {
        k: dict(v["pairs"]) if isinstance(v, dict) else v for k, v in content.items()
    }
    name, known = given.pop("family"), families()
    if name not in known:
        raise UnknownFamily(name)
    for key, like in known[name].saved_fields.items():
        if given.get(key) is not None:
            given[key] = _array(given[key], np.shape(given[like]), signed=True)
    return known[name](**given)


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
    empty = family.no_statistics(groups, width)
    if "log_factorials" in content and "misfit" in vars(empty):  # format 1
        names = ("count", "total", "log_factorials")
        return Events.from_log_factorials(
            *(_array(content[k], empty.count.shape, k == names[2]) for k in names)
        )
    _require_known(content, vars(empty))
    signed = set(vars(empty)) - set(empty.never_negative)
    # An array that joins a family later has a default, which stands for it in earlier files.
    wanted = [f.name for f in fields(empty) if f.name in content or f.default is MISSING]
    return type(empty)(
        **{k: _array(content[k], getattr(empty, k).shape, k in signed) for k in wanted}
    )


def _list(values: Any, what: str, types: Any = str | int | float) -> list[Any]:
    if not isinstance(values, list) or not all(isinstance(value, types) for value in values):
        raise ValueError(f"its {what} are no list of the right sort")
    return values


def _distinct(labels: Any, what: str, types: Any = str | int | float) -> list[Any]:
    labels = [tuple(x) if isinstance(x, list) else x for x in _list(labels, what, types)]
    if len(set(labels)) < len(labels):
        raise ValueError(f"one of its {what} is repeated")
    return labels


def _positions(values: Any, what: str, width: int) -> Array:
    if not all(0 <= place < width for place in _distinct(values, what, int)):
        raise ValueError(f"its {what} name a column that is not there")
    return np.array(values, dtype=np.intp)


def _source(source: Any, posterior: Any) -> dict[str, Any]:
    _list(source.get("by", []), "by columns", str)
    if "numbers" in source or "levels" in source:
        width = (source.get("intercept") is not False) + len(
            _distinct(source["numbers"], "numbers", str)
        )
        width += sum(len(_distinct(own, "levels", str)[1:]) for own in source["levels"].values())
        if width != len(posterior.labels) or not all(source["levels"].values()):
            raise ValueError("its numbers and levels do not match its coefficients")
    return dict(source)


def _levels(levels: Any, part: ColumnSet) -> Sequence[Any] | None:
    if isinstance(part, Categoricals):
        levels, places = _distinct(levels, "levels", list), range(len(part.positions))
        valid = all(
            len(x) == 2 and isinstance(x[0], int) and x[0] in places and isinstance(x[1], str)
            for x in levels
        )
    elif isinstance(part, WordCounts):
        valid = _distinct(levels, "levels", str)[:1] == [ANY_TEXT]
    else:
        valid = levels is None
    if not valid:
        raise ValueError(f"the levels of its {part.kind} columns are wrong")
    return levels


def _read_family(content: Mapping[str, Any]) -> Posterior:
    family = _family(content["prior"])
    groups, labels = (
        None if content[key] is None else _distinct(content[key], key)
        for key in ("groups", "labels")
    )
    if [] in (groups, labels) or (labels is None) == any(family.variables.values()):
        raise ValueError("its groups or labels do not suit its prior")
    width = None if labels is None else len(labels)
    statistics = _statistics(content["statistics"], family, len(groups or [None]), width)
    sized = content.get("sized", False)
    if not isinstance(sized, bool) or (sized and not family.size_name):
        raise ValueError("its prior takes no trials or exposure")
    return Posterior(family, statistics, groups, labels, sized=sized)


def _read_classifier(content: Mapping[str, Any]) -> ClassifierPosterior:
    names, classes = (_distinct(content[key], key) for key in ("columns", "classes"))
    positions = {
        column_type: _positions(own, "column types", len(names))
        for column_type, own in content["column_types"].items()
    }
    _require_known(positions, COLUMN_TYPES)
    left_out, pairs = (dict(_list(content[key], key, list)) for key in ("left_out", "pairs"))
    typed = [names[place] for own in positions.values() for place in own]
    if Counter([*typed, *left_out]) != Counter(names) or not all(map(len, positions.values())):
        raise ValueError("each column must have one type, or be left out")
    _list(list(left_out.values()), "reasons", str)
    if set(pairs) - set(typed) or any(len(_distinct(x, "pairs", str)) != 2 for x in pairs.values()):
        raise ValueError("its pairs must be two words of a column")
    every = np.arange(len(names))
    given = np.isin(every, _positions(content["given_kinds"], "given kinds", len(names)))
    schema = Schema(
        range(len(names)) if names == every.tolist() else names, positions, given, left_out, pairs
    )
    parts = []
    for part, own in zip(empty_parts(schema, content["covariance"]), content["parts"], strict=True):
        _require_known(own, ("levels", "statistics"))
        levels = _levels(own["levels"], part)
        family = part.families[0] if levels is None else DirichletMultinomial
        width = len(part.positions if levels is None else levels)
        statistics = _statistics(own["statistics"], family, len(classes), width)
        parts.append(replace(part, levels=levels, statistics=statistics))
    class_prior = content["class_prior"]
    posterior = ClassifierPosterior(
        schema,
        content["covariance"],
        classes,
        _array(content["class_counts"], (len(classes),)),
        parts,
        int(_array(content["unlabelled"], ())),
        _family(class_prior) if isinstance(class_prior, dict) else class_prior,
        {key: _family(prior) for key, prior in content["priors"]},
    )
    prediction = content.get("prediction", "bayes")
    return with_calibration(posterior, content.get("calibration"), prediction)
