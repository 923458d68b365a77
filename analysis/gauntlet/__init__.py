"""Run any sampler through a fixed suite of exact posteriors, from easy to hard."""
