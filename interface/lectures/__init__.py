"""Every case of the two lectures: the lecture's value, the closed form and MCMC side by side."""
