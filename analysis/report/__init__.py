"""The HTML report. Each module computes a few sections as plain data, and a template sets them."""

from .page import report

__all__ = ["report"]
