"""Refuse work that cannot fit in memory, before it starts."""

import psutil

from bayes_irl.errors import InputError


def require_memory(values: float, what: str, remedy: str) -> None:
    """Raise unless `values` float64 numbers fit in the memory that is free now."""
    needed, free = 8 * values, psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {remedy}"
        )
