"""Bayesian reward inference from logs of decisions."""
