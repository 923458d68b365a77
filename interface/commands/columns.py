"""The role of each column in a run, and a pass over the file's rows."""

import argparse
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from conjugauge.commands.model_names import CLASSIFIER_MODELS, CLASSIFIERS
from conjugauge.commands.terminal import assignments
from conjugauge.models.classifiers.schema import KINDS
from conjugauge.models.core.errors import InputError, require_choice
from conjugauge.models.families.registry import families_of_one_column
from conjugauge.readers.tables import TableFile, open_table

SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 5_000_000
COUNT_NAME = re.compile(r"(?i)n|freq|frequency|counts?|weights|n_?obs")


@dataclass
class Columns:
    table: TableFile
    target: str
    features: list[str]
    chosen: bool
    """The user listed the features."""
    by: list[str]
    weights: str | None
    kinds: dict[str, str]
    no_weights: bool
    seed: int
    notes: list[str] = field(default_factory=list)
    size: str | None = None
    """The column of trials or exposure."""
    size_flag: str | None = None
    """The option that would name one, if the model takes it."""
    rows: int = 0
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)
    """After a pass, all rows or a random sample of them, for the report."""

    @classmethod
    def of(
        cls, options: argparse.Namespace, uses_features: bool, size_name: str | None = None
    ) -> "Columns":
        for name in {"trials", "exposure"} - {size_name}:
            if getattr(options, name):
                known = families_of_one_column().items()
                models = " or ".join(model for model, own in known if own.size_name == name)
                raise InputError(f"--{name} goes with --model {models}")
        table = open_table(
            options.file,
            encoding=options.encoding,
            separator=options.separator,
            decimal=options.decimal,
            wanted=[options.target, *options.by, *(options.features or ())[:100]],
        )
        target, by = table.find(options.target), [table.find(name) for name in options.by]
        weights = options.weights and table.find(options.weights)
        size = (options.trials or options.exposure) and table.find(
            options.trials or options.exposure
        )
        taken = [target, *by, *filter(None, [weights, size])]
        listed = [
            n
            for item in options.features or ()
            for n in ([item] if item in table.columns else item.split(","))
        ]
        features = list(dict.fromkeys(map(table.find, listed)))
        if features and not uses_features:
            raise InputError(f"--model {options.model} fits the target alone; for groups use --by")
        for name in taken:
            if (taken + features).count(name) > 1:
                roles = f"group, weights and {size_name}" if size else "group and weights"
                raise InputError(f"{name!r} can be only one of target, feature, {roles}")
        kinds = {
            table.find(k): v.lower()
            for k, v in assignments(options.kind, "--kind", "COLUMN=KIND").items()
        }
        for name, kind in kinds.items():
            require_choice(f"the kind of {name!r}", kind, KINDS)
        if not features and uses_features:
            features = [name for name in table.columns if name not in taken]
        _require_usable_kinds(kinds, options.model, target, features, uses_features)
        unused = [name for name in kinds if name not in (target, *by, *features)]
        notes = [f"--kind has no effect on {name!r}, which is no feature." for name in unused]
        kinds = dict.fromkeys(table.coded, "categorical") | kinds
        return cls(
            table,
            target,
            features,
            bool(listed),
            by,
            weights,
            kinds,
            options.no_weights,
            options.seed,
            notes,
            size,
            size_name and f"--{size_name}",
        )

    def chunks(self, *, numeric_target: bool) -> Iterator[pd.DataFrame]:
        numbers = [name for name, kind in self.kinds.items() if kind in ("gaussian", "poisson")]
        amounts = [name for name in (self.weights, self.size) if name]
        numbers += [self.target] * numeric_target + amounts
        labels = self.by + [self.target] * (not numeric_target)
        strings = [name for name, kind in self.kinds.items() if kind == "categorical"]
        wanted = [self.target, *self.features, *self.by, *amounts]
        suspects = self._possible_counts()
        wanted = self.table.columns if suspects else wanted
        most = max(min(SAMPLE_ROWS, SAMPLE_CELLS // len(wanted)), 1000)
        rng, keys, self.rows = np.random.default_rng(abs(self.seed)), np.zeros(0), 0
        for frame in self.table.chunks(wanted, labels=labels, strings=strings, numbers=numbers):
            if not self.rows:
                self._ask_about_counts(frame, suspects)
                self.sample = frame.iloc[:0]
            self._require_weights(frame)
            self.rows += len(frame)
            # The rows with the smallest random keys are a uniform sample of all that have passed.
            fresh = rng.random(len(frame))
            small = fresh < (keys.max() if len(keys) == most else 1)
            keys = np.append(keys, fresh[small])
            kept = np.sort(keys.argsort()[:most])
            self.sample = (
                pd.concat([self.sample, frame[small]]).iloc[kept]
                if len(self.sample)
                else frame.iloc[kept]
            )
            keys = keys[kept]
            yield frame

    def weights_of(self, frame: pd.DataFrame) -> Any:
        return None if self.weights is None else frame[self.weights].to_numpy()

    def _require_weights(self, frame: pd.DataFrame) -> None:
        weights = self.weights_of(frame)
        if weights is not None and (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
            found = "a missing value" if np.isnan(weights[wrong][0]) else f"{weights[wrong][0]:g}"
            raise InputError(
                f"--weights are counts of 0 or more, but {self.weights!r} has {found} in row "
                f"{frame.index[wrong][0]}"
            )

    def _possible_counts(self) -> list[str]:
        if self.weights or self.no_weights:
            return []
        settled = {
            self.target,
            self.size,
            *self.by,
            *self.kinds,
            *(self.features if self.chosen else ()),
        }
        return [
            name
            for name in self.table.columns
            if COUNT_NAME.fullmatch(name) and name not in settled
        ]

    def _ask_about_counts(self, frame: pd.DataFrame, suspects: Iterable[str]) -> None:
        """In a table of counts, fitting each row once would be plainly wrong, so that stops."""
        for name in suspects:
            counts = frame[name].dropna()
            if (
                counts.dtype.kind != "f"
                or ((counts < 0) | (counts % 1 > 0)).any()
                or not counts.max() > 1
            ):
                continue
            question = (
                f"Does {name!r} hold row counts? If so, pass --weights {name}; if each row "
                "counts once, "
                "pass --no-weights."
            )
            if self.size_flag and not self.size:
                question += (
                    f" If {self.target!r} is counted out of it, pass {self.size_flag} {name}."
                )
            # A table of counts has one row for each combination of its repeating columns.
            others = frame.drop(columns=name)
            cells = others.loc[
                :, (others.nunique() <= len(frame) / 2) | (others.columns == self.target)
            ]
            if not cells.duplicated().any():
                raise InputError(question)
            self.note(question)

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)


def _require_usable_kinds(
    kinds: Mapping[str, str], model: str, target: str, features: list[str], uses_features: bool
) -> None:
    """An option that the model cannot follow must not pass in silence."""
    regression = uses_features and model not in CLASSIFIER_MODELS
    for name, kind in kinds.items():
        given = f"--kind {name}={kind} does not go with --model {model}"
        if name in features and CLASSIFIERS.get(model) and kind != "gaussian":
            raise InputError(
                f"{given}, which takes only Gaussian columns; use --model naive-bayes, or leave "
                "the column out with --features"
            )
        if name in features and regression and kind == "multinomial":
            raise InputError(f"{given}, which takes numbers and levels")
        if name == target and model in CLASSIFIER_MODELS and kind in ("gaussian", "poisson"):
            raise InputError(f"{given}, whose target holds classes; use --model regression")
        if name == target and regression and kind != "gaussian":
            raise InputError(f"{given}, whose target is Gaussian; choose another --model")


@dataclass(frozen=True)
class Fit:
    """A fitted posterior, and what a run says and saves about it."""

    posterior: Any
    model: str
    column_types: dict[str, str]
    left_out: dict[str, str]
    rows: dict[str, Any]
    """`data`, `weights` and `by` of the sampled rows, as the report takes them."""
    source: dict[str, Any]
    comparison: pd.DataFrame | None = None
    contrasts: list[dict[str, Any]] = field(default_factory=list)
    prediction: str | None = None
    """How a classifier predicts."""
    calibration: dict[str, Any] | None = None
    """Its weights and offsets, for result.json."""
    remarks: list[str] = field(default_factory=list)
    """Lines for the terminal, below the priors."""
