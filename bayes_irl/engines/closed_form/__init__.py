"""Laplace's method, moved to the mean and mixed over the scales."""
