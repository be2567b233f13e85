"""Nested dissection: cut a graph in two, and each half again, all the cuts of a depth at once.

The vertices at one distance from a landmark separate the nearer from the further ones. So each
part is cut at the median distance from whichever landmark gives the shortest cut.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

# A part this small is kept whole: one dense block is quicker than several tiny ones.
MOST_UNCUT = 24
# Enough for the corners of a plane or a box.
LANDMARKS = 4
# Landmarks outside a room all see it alike, so each part gets new ones after this many cuts.
CUTS_A_SURVEY = 5


class Tree(NamedTuple):
    """Node 0 holds the hubs. An edge joins two nodes only if one descends from the other."""

    node: np.ndarray  # (vertices,) the separator or uncut part that holds each
    parent: np.ndarray  # (nodes,)
    depth: np.ndarray  # (nodes,)


def dissect(graph: sparse.csr_array, hubs: np.ndarray) -> Tree:
    """`graph` is symmetric."""
    node, parents = np.zeros(len(hubs), np.intp), [np.zeros(1, np.intp)]
    left = np.flatnonzero(~hubs)
    above, distances = node[left], np.zeros((0, len(left)), np.int32)
    while len(left):
        if len(parents) % CUTS_A_SURVEY == 1:
            local = graph[left][:, left]
            # Those of a symmetric graph are the same, and need no transpose.
            _, part = csgraph.connected_components(local, connection="strong")
            distances = np.vstack([distances[:LANDMARKS], _survey(local, part)])
        sizes = np.bincount(part)
        parent = np.empty(len(sizes), np.intp)
        parent[part] = above
        above = part + sum(map(len, parents))
        parents.append(parent)
        side = _sides(distances, part, sizes) * (sizes > MOST_UNCUT)[part]
        node[left], kept = above, np.flatnonzero(side)
        halves = (2 * part + (side > 0))[kept]
        part = (np.cumsum(np.bincount(halves) > 0) - 1)[halves]
        left, above, distances = left[kept], above[kept], distances.take(kept, axis=1)
    depth = np.repeat(np.arange(len(parents)), list(map(len, parents)))
    return Tree(node, np.concatenate(parents), depth)


def _survey(graph: sparse.csr_array, part: np.ndarray) -> np.ndarray:
    """Distances (LANDMARKS, vertices), each from the vertex of its part furthest from the rest."""
    size, degree = len(part), np.diff(graph.indptr)
    # Of vertices equally far, one with few neighbours is likeliest to be a corner.
    ties = (degree.max() - degree.astype(np.int64)) * size + np.arange(size)
    # One more vertex leads to each part's landmark, so that one search serves all the parts.
    count, edges, span = part.max() + 1, graph.nnz, (int(degree.max()) + 1) * size
    ends = np.append(graph.indices, np.zeros(count, graph.indices.dtype))
    starts = np.append(graph.indptr, edges + count).astype(ends.dtype)
    wider = sparse.csr_array((np.ones(len(ends)), ends, starts), (size + 1, size + 1))
    found, nearest = [], np.zeros(size, np.int64)
    for index in range(LANDMARKS + 1):
        best = np.zeros(count, np.int64)
        np.maximum.at(best, part, nearest * span + ties)
        wider.indices[edges:] = best % size
        found.append(_distances(wider))
        nearest = found[-1].astype(np.int64) if index < 2 else np.minimum(nearest, found[-1])
    return np.array(found[1:])


def _distances(graph: sparse.csr_array) -> np.ndarray:
    """Of the other vertices from the last. Dijkstra's search takes several times as long."""
    size = graph.shape[0] - 1
    order, source = csgraph.breadth_first_order(graph, size)
    # The first n vertices in the order lead to the first `reached[n - 1]`.
    reached = np.cumsum(np.bincount(source[order[1:]], minlength=size + 1)[order]) + 1
    bounds = [1]
    while bounds[-1] <= size:
        bounds.append(reached[bounds[-1] - 1])
    distances = np.empty(size, np.int32)
    distances[order[1:]] = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    return distances


def _sides(distances: np.ndarray, part: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """-1, 0 or 1 for a vertex before, on or past its part's cut."""
    before, medians, costs = np.cumsum(sizes) - sizes, [], []
    for distance in distances:
        low, high = np.full(len(sizes), distance.max()), np.zeros(len(sizes), distance.dtype)
        np.minimum.at(low, part, distance)
        np.maximum.at(high, part, distance)
        # One histogram, in which each part has a stretch of its own.
        origin = np.cumsum(high - low + 1) - high - 1
        counts = np.bincount(origin[part] + distance)
        within = np.cumsum(counts)
        middle = np.searchsorted(within, before + (sizes + 1) // 2)
        further = before + sizes - within[middle]
        medians.append(middle - origin)
        costs.append(counts[middle] / (1 + np.minimum(further, sizes - further - counts[middle])))
    best = np.argmin(costs, axis=0)
    cut = np.array(medians)[best, np.arange(len(sizes))]
    return np.sign(distances[best[part], np.arange(len(part))] - cut[part])
