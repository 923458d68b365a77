"""Compiled loops, moments, matrices and Student-t densities. It may import `core`."""
