"""Sampling, references, the check, reports and the gauntlet. It may import `models`."""
