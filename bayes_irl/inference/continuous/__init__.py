"""Inference when the state is a vector of numbers. All of it works at temperature 1."""
