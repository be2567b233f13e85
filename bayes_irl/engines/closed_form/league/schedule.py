"""The smooth modes of a schedule: the patterns over the items in which rivals are alike."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import aslinearoperator, eigsh

from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.linalg.floats import TINY

# Up to this many items, a dense eigensolver is the faster.
MOST_DENSE = 400
# Each mode costs a solve in every round of a fit. These bound their number, and their entries.
MOST_MODES, MOST_ENTRIES = 128, 1_000_000
# A random schedule's likeness reaches the edge of Wigner's semicircle, or up to this far past it.
MARGIN = 1.05
# Under the first, the games measure a mode nearly as well as any other pattern. Over the second it
# counts even if chance could have made it, as in a chain.
LEAST_LIKENESS, PLAIN_LIKENESS = 0.3, 0.95
# A mode on fewer items than this, and under this share of all, is a few that met again and again.
FEWEST_ITEMS, LEAST_SHARE = 5, 0.05
# How many modes Lanczos's method seeks, and to what tolerance. A random schedule ends at the first.
SEARCHES = (1, 0.02), (12, 1e-4), (MOST_MODES, 1e-4)


class SmoothModes(NamedTuple):
    """The mean of a mode over an item's rivals is its `likeness` times the item's own value."""

    vectors: np.ndarray  # (unknowns, k), of unit length, and with a mean of 0 in each linked group
    likeness: np.ndarray  # (k,), falling


def most_modes(league: League) -> int:
    return max(min(MOST_MODES, MOST_ENTRIES // len(league.is_item)), 1)


def smooth_modes(league: League) -> SmoothModes:
    """The leading eigenvectors of a random walk along the games. A random schedule has none."""
    size, games = len(league.is_item), league.counts.sum(axis=1)
    met = sparse.csr_array((games[games > 0], tuple(league.sides[games > 0].T)), (size, size))
    met += met.T
    played = met.sum(axis=1)
    scaling = sparse.diags_array((played > 0) / np.sqrt(played + TINY))
    walk = sparse.csr_array(scaling @ met @ scaling)
    # The level of a linked group is a mode too, but no game tells anything of it.
    groups = connected_components(met, directed=False)[1]
    members = sparse.csr_array((np.ones(size), (np.arange(size), groups)))
    levels = members * np.sqrt(played / (np.bincount(groups, played)[groups] + TINY))[:, None]
    n_levels = len(np.unique(groups[played > 0]))
    free, squares = np.count_nonzero(played) - n_levels, walk.power(2).sum() - n_levels
    for found, vectors in _leading(walk, sparse.csr_array(levels), most_modes(league)):
        likeness = found[: free - 1]
        # Each is held against the semicircle that all those after it would fill.
        left = np.maximum(squares - np.cumsum(likeness**2), 0)
        edge = 2 * np.sqrt(left / (free - 1 - np.arange(len(likeness))))
        stands_out = likeness > np.clip(MARGIN * edge, LEAST_LIKENESS, PLAIN_LIKENESS)
        count = np.flatnonzero(stands_out).max(initial=-1) + 1
        modes = scaling @ vectors[:, :count]
        if count < len(found):
            break
    modes -= members @ (members.T @ modes / np.bincount(groups)[:, None])
    modes /= np.linalg.norm(modes, axis=0)
    is_broad = 1 / np.sum(modes**4, axis=0) > min(FEWEST_ITEMS, LEAST_SHARE * size)
    return SmoothModes(modes[:, is_broad], likeness[:count][is_broad])


def _leading(
    walk: sparse.csr_array, levels: sparse.csr_array, most: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Ever more of the largest eigenvalues and their vectors, without the `levels`."""
    if (size := walk.shape[0]) <= MOST_DENSE:
        dense = (walk - levels @ levels.T).toarray()
        values, vectors = scipy.linalg.eigh(dense, subset_by_index=(max(size - most, 0), size - 1))
        yield values[::-1], vectors[:, ::-1]
        return
    operator = aslinearoperator(walk) - aslinearoperator(levels) @ aslinearoperator(levels.T)
    for wanted, tolerance in SEARCHES:
        values, vectors = eigsh(operator, min(wanted, most), which="LA", tol=tolerance, rng=0)
        yield values[::-1], vectors[:, ::-1]
