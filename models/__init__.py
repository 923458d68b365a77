"""The mathematics: statistics, exact posteriors, PyMC models and decisions."""
