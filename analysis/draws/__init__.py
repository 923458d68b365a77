"""Draws from files, tables and arrays, as a trace. It may import `models`."""
