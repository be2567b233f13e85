"""Sparse, dense and iterative systems, and sums over draws: arrays in, arrays out."""
