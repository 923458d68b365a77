"""One module for each conjugate family, and their registry.

It may import `numerics` and `core`.
"""
