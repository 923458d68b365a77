"""A classifier's calibration, as the model file holds it."""

from typing import Any

from conjugauge.models.classifiers.classifier import ClassifierPosterior


def calibration_entry(posterior: ClassifierPosterior) -> dict[str, Any]:
    """A textbook model adds no key."""
    return {}


def with_calibration(
    posterior: ClassifierPosterior, entry: Any, prediction: str
) -> ClassifierPosterior:
    if entry is not None:
        raise ValueError(f"it has a calibration, but its prediction is {prediction!r}")
    return posterior
