"""The mathematics: statistics, closed-form posteriors, their PyMC models, and decisions.

It imports nothing else of conjugauge. Closed forms import no PyMC.
"""
