"""Limits of floating point."""

# Keeps 0 / 0 and log(0) finite. The very smallest float would overflow under a modest numerator.
TINY = 1e-300
