"""Recognise closed forms, whole or conditional, in a PyMC model that someone else wrote.

It may import the log density in `references`, and `models`.
"""

from conjugauge.analysis.references.conjugate.search import recognise

__all__ = ["recognise"]
