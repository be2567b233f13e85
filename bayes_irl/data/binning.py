"""Turning a numeric state column into bins, each labelled by its lower edge."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from bayes_irl.data.argument_types import ArrayLike
from bayes_irl.data.arguments import real_array
from bayes_irl.data.labels import listing, show
from bayes_irl.data.limits import check_size
from bayes_irl.data.table import InputTable
from bayes_irl.errors import InputError

type Bins = int | ArrayLike


def check_bins(bins: Mapping | None, state: list[Hashable]) -> Mapping[Hashable, Bins]:
    if not set(bins or ()) <= set(state):
        raise InputError(
            f"bins must map state columns ({listing(state)}) to their edges or to a number of "
            f"bins, not {show(bins)}."
        )
    return bins or {}


def bin_edges(bins: Bins, low: float, high: float, column: Hashable) -> np.ndarray:
    """Rising edges, from a list of them or from a number of equal bins over [low, high]."""
    name = f"bins[{show(column)}]"
    count = int(bins) if isinstance(bins, int | np.integer) else 0
    check_size(count or np.size(bins) - 1, "bins", name, "Use wider bins.")
    if count > 0:
        edges = np.linspace(low, high if high > low else low + 1, count + 1)
        edges[1:-1] = edges[1:-1].round(9 - int(np.log10(edges[1] - edges[0])))
        return edges
    edges = real_array(bins, name)
    if edges.ndim != 1 or len(edges) < 2 or not (np.diff(edges) > 0).all() or edges[0] == -np.inf:
        raise InputError(
            f"{name} must be a positive number of bins, or two or more rising edges of which "
            "only the last may be infinite."
        )
    return edges


def outside_bins(edges: np.ndarray) -> str:
    return f"That is outside the bins, {edges[0]:g} to {edges[-1]:g}. Widen them."


def bin_columns(table: InputTable, columns: list[pd.Series], bins: Bins) -> list[pd.Series]:
    """Bin a state column, and its next-state column if there is one, on the same edges."""
    values = [table.numbers(column, blanks=True) for column in columns]
    edges = bin_edges(bins, np.nanmin(values), np.nanmax(values), columns[0].name)
    binned = []
    for column, numbers in zip(columns, values, strict=True):
        table.refuse((numbers < edges[0]) | (numbers > edges[-1]), column, outside_bins(edges))
        lower = edges[np.searchsorted(edges[1:-1], numbers, side="right")]
        binned.append(pd.Series(np.where(np.isnan(numbers), np.nan, lower), name=column.name))
    return binned
