"""What every reference offers its user, whether it is a closed form or was found numerically."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from conjugauge.models.core.arrays import Array, Values
from conjugauge.models.core.axes import Axes, element_labels, quantity_names, shape_of
from conjugauge.models.core.errors import LimitError, listed
from conjugauge.models.core.labels import coordinate
from conjugauge.models.core.reference import Pivot
from conjugauge.models.core.validation import checked_seed, require_counts

if TYPE_CHECKING:
    import xarray as xr


MAX_DRAWN_VALUES = 500_000_000


class KnownPosterior(ABC):
    """It is a `Reference` of the check."""

    scope = "joint"
    method: str | None = "closed form"
    unchecked: Mapping[str, str] = {}
    caveat: str | None = None
    """What a verdict against it does not show."""

    @property
    @abstractmethod
    def variables(self) -> Mapping[str, Axes]: ...

    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def marginal(self, variable: str) -> Any: ...

    @abstractmethod
    def random(self, rng: np.random.Generator, draws: int) -> dict[str, Array]: ...

    @abstractmethod
    def pivots(self, draws: Values) -> Iterator[Pivot]: ...

    @property
    def size(self) -> int:
        """The number of values in one draw."""
        return sum(int(np.prod(shape_of(axes))) for axes in self.variables.values())

    def __getitem__(self, variable: str) -> Any:
        """The marginal distribution, with the methods of scipy.stats.

        A moment is infinite where its integral diverges, and NaN where it has no value at all.
        """
        if variable not in self.variables:
            raise KeyError(f"no variable {variable!r}; there are {listed(self.variables)}")
        return self.marginal(variable)

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def draw(self, chains: int = 4, draws: int = 1000, seed: int | None = None) -> "xr.DataTree":
        """Independent draws, in the layout of a sampler's trace."""
        import xarray as xr

        self.require_room(chains, draws)
        values = self.random(np.random.default_rng(self.stream(seed)), chains * draws)
        shaped = {name: x.reshape(chains, draws, *x.shape[1:]) for name, x in values.items()}
        return xr.DataTree.from_dict({"posterior": self.dataset(shaped)})

    def stream(self, seed: int | None) -> np.random.SeedSequence:
        return np.random.SeedSequence(checked_seed(seed))

    def require_room(self, chains: int, draws: int) -> None:
        require_counts(chains=chains, draws=draws)
        if self.size * chains * draws > MAX_DRAWN_VALUES:
            raise LimitError(
                f"{self.size:,} parameters x {chains * draws:,} draws is past the limit of "
                f"{MAX_DRAWN_VALUES:,} values; ask for fewer draws, choose fewer columns or a "
                "diagonal model, or use the closed form alone"
            )

    def dataset(self, values: Values) -> "xr.Dataset":
        """Label arrays of shape (chain, draw, ...)."""
        import xarray as xr

        chains, draws = next(iter(values.values())).shape[:2]
        coords: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(draws)}
        arrays = {}
        for name, axes in self.variables.items():
            coords |= {axis.name: coordinate(axis.labels) for axis in axes}
            arrays[name] = (("chain", "draw", *(axis.name for axis in axes)), values[name])
        return xr.Dataset(arrays, coords)

    def summary(self, probability: float = 0.95, most: int | None = None) -> pd.DataFrame:
        """Mean, SD and central interval of each parameter, or of the first `most` of each kind.

        A reference that has numerical errors adds the standard error of each, as `mean_error` and
        so on.
        """
        tables = []
        for name, axes in self.variables.items():
            marginal, shape = self[name], shape_of(axes)
            if 0 in shape:
                continue
            columns = {
                "mean": marginal.mean(),
                "sd": marginal.std(),
                "lower": np.nan,
                "upper": np.nan,
            }
            if not getattr(marginal, "slow_quantiles", False):
                columns["lower"], columns["upper"] = marginal.interval(probability)
            if hasattr(marginal, "errors"):
                columns |= marginal.errors(probability)
            flat = {key: np.broadcast_to(value, shape).ravel() for key, value in columns.items()}
            tables.append(
                pd.DataFrame(flat, quantity_names(name, element_labels(axes))).iloc[:most]
            )
        return pd.concat(tables)

    def _display(self) -> tuple[str, pd.DataFrame]:
        table = self.summary(most=10).iloc[:, :5]
        part = f"{len(table)} of {self.size:,} values; " * (len(table) < self.size)
        return f"{self.title} ({part}95% intervals)", readable(table)

    def __repr__(self) -> str:
        heading, table = self._display()
        return f"{heading}\n{table.to_string()}"

    def _repr_html_(self) -> str:
        heading, table = self._display()
        return f"<p><b>{escape(heading)}</b></p>{table.to_html()}"


def readable(table: pd.DataFrame, sd: str = "sd") -> pd.DataFrame:
    """Numbers as text, each row with enough digits to show a hundredth of its SD."""

    def text(value: float, spread: float) -> str:
        extra = np.log10(abs(value) / spread) if 0 < spread < abs(value) < np.inf else 0
        return "-" if np.isnan(value) else f"{value:.{int(min(3.5 + extra, 15))}g}"

    return table.apply(lambda column: [*map(text, column, table[sd])])
