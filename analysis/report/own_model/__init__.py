"""The report's sections on a user's own PyMC model. It may import the rest of `report`
but `page`.
"""
