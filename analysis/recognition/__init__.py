"""Find the exact answer of a PyMC model that someone else wrote."""

from conjugauge.analysis.recognition.search import recognise

__all__ = ["recognise"]
