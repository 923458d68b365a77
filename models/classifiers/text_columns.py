"""A text column as the presence or the counts of its words."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from conjugauge.models.classifiers.columns import ColumnFactor, ColumnSet, Encoded
from conjugauge.models.classifiers.features import Features
from conjugauge.models.core.arrays import Array
from conjugauge.models.core.axes import Axis
from conjugauge.models.core.factor import Factor
from conjugauge.models.core.family import Family
from conjugauge.models.core.statistics import Groups
from conjugauge.models.families.beta_bernoulli import BetaBernoulli, Tally
from conjugauge.models.families.dirichlet import LevelCounts
from conjugauge.models.families.dirichlet_multinomial import DirichletMultinomial

# The first level counts the texts themselves, so that a word that a batch lacks is still known
# to be absent from each of that batch's texts.
ANY_TEXT = ""


class WordCounts(ColumnSet):
    kind = "multinomial"
    families: ClassVar[tuple[type[Family], ...]] = (DirichletMultinomial,)
    prefix = "word_"
    independent = False

    def _vectoriser(self, vocabulary: Any = None) -> Any:
        from sklearn.feature_extraction.text import CountVectorizer

        return CountVectorizer(binary=self.kind == "bernoulli", vocabulary=vocabulary, dtype=float)

    def _texts(self, table: Features) -> tuple[list[str], Array]:
        column = table.column(self.positions[0])
        texts = column.astype(object).where(column.notna(), "").astype(str).tolist()
        return texts, np.array([not text.strip() for text in texts], dtype=bool)

    def fitted(self, table: Features, groups: Groups) -> Self:
        texts, missing = self._texts(table)
        vectoriser, counts, words = self._vectoriser(), groups.total(1.0 * ~missing[:, None]), []
        if any(map(vectoriser.build_analyzer(), texts)):
            counts = np.hstack([counts, groups.total(vectoriser.fit_transform(texts))])
            words = sorted(vectoriser.vocabulary_)
        return replace(self, statistics=LevelCounts(counts), levels=[ANY_TEXT, *words])

    @cached_property
    def words(self) -> Sequence[str]:
        return (self.levels or ())[1:]

    @cached_property
    def _fixed_vectoriser(self) -> Any:
        return self._vectoriser(self.words)

    def encode(self, table: Features, chosen: Array | None, fitted: bool) -> Encoded:
        texts, missing = self._texts(table)
        return Encoded(sparse.csr_array(self._fixed_vectoriser.transform(texts)), {}, missing)

    def _statistics(self) -> Any:
        return LevelCounts(self.statistics.counts[:, 1:])

    def terms(self, classes: Axis, priors: Mapping[Any, Family], prefix: str) -> list[ColumnFactor]:
        general, special = self.priors(priors)
        presence = self.kind == "bernoulli"
        if len(self.words) < (1 if presence else 2):
            return []
        statistics, axis = self._statistics(), Axis(prefix.rstrip("_"), self.words)
        prior = (special.get(0) or general or self.families[0]()).resolved(statistics, self.words)
        axes = prior.axes((classes, axis), None) if presence else prior.axes((classes,), axis)
        return [ColumnFactor(Factor(prior, statistics, axes, prefix), self, None, True)]


class WordPresence(WordCounts):
    kind = "bernoulli"
    families = (BetaBernoulli,)

    def _statistics(self) -> Tally:
        texts, present = self.statistics.counts[:, :1], self.statistics.counts[:, 1:]
        return Tally(present, np.maximum(texts - present, 0))
