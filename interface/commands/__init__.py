"""One module for each job of the command line. `cli` loads only the one that it needs.

It may import everything but `cli`.
"""
