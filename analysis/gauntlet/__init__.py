"""Run any sampler through a fixed suite of exact posteriors, from easy to hard."""

from .run import gauntlet
from .scoreboard import Row, Scoreboard
from .suite import SUITE

__all__ = ["SUITE", "Row", "Scoreboard", "gauntlet"]
