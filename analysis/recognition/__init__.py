"""Find the exact answer of a PyMC model that someone else wrote."""
