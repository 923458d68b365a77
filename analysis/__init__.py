"""Sampling, the check, reports and the sampler gauntlet."""
