"""What a case works with: the fitted models, their draws, and a way to draw a figure."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from conjugauge.lectures.outcome import Picture
from conjugauge.models.core.arrays import Array, Values


@dataclass(frozen=True)
class SampledModels:
    models: Mapping[str, Any]
    draws: Mapping[str, Values]
    """By model and variable, as (draw, ...)."""
    rng: np.random.Generator

    def __getitem__(self, name: str) -> tuple[Any, Values]:
        return self.models[name], self.draws[name]

    def batch(self, number: int, count: int) -> "SampledModels":
        """One of several runs of consecutive draws."""
        draws = {
            model: {name: np.array_split(x, count)[number] for name, x in values.items()}
            for model, values in self.draws.items()
        }
        return replace(self, draws=draws)

    def coin(self, name: str) -> tuple[Any, Array]:
        return self.models[name], self.draws[name]["theta"]


def with_prediction(classifier: Any, prediction: str) -> Any:
    return copy.deepcopy(classifier).set_params(prediction=prediction)


def normal_density(x: Any, mean: Array, covariance: Array) -> Array:
    """The lecture's formula, by Mahalanobis distance. Leading axes broadcast."""
    offset = (np.asarray(x) - mean)[..., None]
    distance_squared = (offset * np.linalg.solve(covariance, offset)).sum((-2, -1))
    return np.exp(-distance_squared / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariance))


def sampled_proba(draws: Values, x: Any) -> Array:
    """Class probabilities from a Gaussian classifier's draws, for equally likely classes."""
    mean = draws["mu"]
    if "sigma2" in draws:
        covariance = draws["sigma2"][..., None] * np.eye(mean.shape[-1])
    else:
        covariance = draws["Sigma"].reshape(len(mean), -1, *draws["Sigma"].shape[-2:])
    density = normal_density(x, mean, covariance).mean(0)
    return density / density.sum()


def new_axes(xlabel: str = "", ylabel: str = "") -> Any:
    """One panel to a figure, so that a narrow screen can stack them."""
    return Figure(figsize=(4.6, 3.3), layout="constrained").subplots(
        subplot_kw={"xlabel": xlabel, "ylabel": ylabel}
    )


def picture(ax: Any, description: str) -> Picture:
    if ax.get_legend() is None and not ax.figure.legends and ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")
    return Picture(description, ax.figure)


def overlay(ax: Any, distribution: Any, draws: Array, label: str, colour: str = "C0") -> None:
    """An exact density as a line, over a histogram of its draws."""
    edges = np.linspace(distribution.ppf(0.001), distribution.ppf(0.999), 31)
    counts, _ = np.histogram(draws, edges)
    ax.stairs(counts / len(draws) / np.diff(edges), edges, fill=True, alpha=0.25, color=colour)
    grid = np.linspace(edges[0], edges[-1], 300)
    ax.plot(grid, distribution.pdf(grid), color=colour, label=label)
