"""Run any sampler through a suite of known posteriors, from easy to hard.

It may import the rest of `analysis`, and `models`.
"""

from conjugauge.analysis.gauntlet.run import gauntlet
from conjugauge.analysis.gauntlet.scoreboard import Row, Scoreboard
from conjugauge.analysis.gauntlet.suite import SUITE

__all__ = ["SUITE", "Row", "Scoreboard", "gauntlet"]
