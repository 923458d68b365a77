"""The HTML report: sections as plain data, plots, templates, and the groups that ArviZ reads.

It may import `checking` and all below it.
"""
