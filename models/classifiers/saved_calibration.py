"""A classifier's calibration, as the model file holds it."""

from typing import Any

import numpy as np

from conjugauge.models.classifiers.calibration import Calibration
from conjugauge.models.classifiers.classifier import ClassifierPosterior


def calibration_entry(posterior: ClassifierPosterior) -> dict[str, Any]:
    """A textbook model adds no key."""
    return {} if posterior.calibration is None else {"calibration": vars(posterior.calibration)}


def with_calibration(
    posterior: ClassifierPosterior, entry: Any, prediction: str
) -> ClassifierPosterior:
    if entry is None and prediction == "calibrated":
        raise ValueError("it lacks the calibration that its prediction needs")
    if entry is None:
        return posterior
    weights, offsets = (np.array(entry[key], dtype=float) for key in ("weights", "offsets"))
    if unknown := sorted(set(entry) - {"weights", "offsets", "by_column"}):
        raise ValueError(
            f"its calibration has {unknown[0]!r}; if a later release wrote it, upgrade conjugauge"
        )
    if not (
        weights.shape == (len(posterior.schema.names),)
        and offsets.shape == (len(posterior.classes),)
        and np.isfinite(np.append(weights, offsets)).all()
        and (weights >= 0).all()
        and isinstance(entry["by_column"], bool)
    ):
        raise ValueError(
            "its calibration needs a weight of 0 or more for each column, and an offset for each "
            "class"
        )
    return posterior.with_calibration(Calibration(weights, offsets, entry["by_column"]))
