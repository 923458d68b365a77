"""The contracts: family, statistics, posterior, reference, pivots, errors and labels.

It imports no other package of conjugauge.
"""
