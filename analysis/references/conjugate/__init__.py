"""Recognise closed forms, whole or conditional, in a PyMC model that someone else wrote.

It may import the rest of `references` but `numerical`.
"""
