"""A model's posterior by importance sampling from its own log density.

The variables are split into a few outer ones, which a mixture of Student-t proposes, and inner
ones, which are drawn given those. It may import the rest of `references` but `conjugate`.
"""
