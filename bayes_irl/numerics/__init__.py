"""Sparse solves and the soft Bellman equation: arrays in, arrays out."""
