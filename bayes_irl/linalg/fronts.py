"""The layout of a multifrontal factorisation, which all matrices of one pattern share.

A node's *front* is a dense block over its own vertices, the pivots, and its boundary: the vertices
of its ancestors that it or its descendants touch. Fronts of one depth and like size are padded to
one shape, so that NumPy takes a batch in one call. A *slot* is a place among the padded pivots.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_irl.linalg.dissection import Tree

# A batch stays in a processor's cache.
BATCH_ENTRIES = 200_000
# Sizes within this ratio are padded alike, and so are all of a depth with fewer entries than this.
LIKE_SIZE, FEW_ENTRIES = 1.3, 50_000


class Batch(NamedTuple):
    """Of m fronts, each with p pivots and a boundary of b."""

    shape: tuple[int, int, int]  # m, p and b
    entries: slice  # of its depth's fronts, laid end to end
    slots: slice
    updates: slice  # of all the boundaries, laid end to end
    boundary: np.ndarray  # (m, b) slots. Padding has the last, which no vertex has
    # (m, b) each. An entry's place among the fronts one depth up is its row's plus its column's.
    rows: np.ndarray
    columns: np.ndarray

    def places(self) -> np.ndarray:
        """(m, b, b) where the boundary's block lies in the parent's front."""
        return self.rows[:, :, None] + self.columns[:, None, :]


class Depth(NamedTuple):
    batches: list[Batch]
    padding: np.ndarray  # the places of the padded pivots on the diagonal
    own: np.ndarray  # which entries of the pattern start in these fronts
    places: np.ndarray  # and where

    @property
    def size(self) -> int:
        return self.batches[-1].entries.stop

    @property
    def slots(self) -> slice:
        return slice(self.batches[0].slots.start, self.batches[-1].slots.stop)


class Fronts:
    """`depths` run from the leaves to the root. The `pattern` is symmetric, with a diagonal."""

    def __init__(self, pattern: sparse.csr_array, tree: Tree) -> None:
        numbers = np.arange(1, pattern.nnz + 1, dtype=pattern.indices.dtype)
        self._last = self.pattern = sparse.csr_array((numbers, pattern.indices, pattern.indptr))
        rows, columns = self.pattern.tocoo().coords
        plan = _Plan(tree)
        # Nodes are numbered from the root down, and an entry starts in the deeper of its two.
        owner = np.maximum(tree.node[rows], tree.node[columns])
        found = []
        for nodes, own in zip(_groups(tree.depth), _groups(tree.depth[owner]), strict=True):
            members = plan.add_depth(nodes, owner[own], columns[own])
            places = plan.places(owner[own], rows[own], columns[own])
            found.append((members, plan.padding(nodes), own, places))
        self.slot, self.n_slots = plan.first_slot[tree.node] + plan.rank, plan.n_slots + 1
        self.depths = [
            Depth([plan.batch(each, self.slot) for each in members], *rest)
            for members, *rest in found
        ]
        targets = np.concatenate([x.boundary.ravel() for d in self.depths for x in d.batches])
        self.n_updates = len(targets)
        parts = np.ones(len(targets)), targets, np.arange(len(targets) + 1)
        collector = sparse.csc_array(parts, (self.n_slots, len(targets))).tocsr()
        # Each sums what all the boundaries hold for one depth's slots.
        self.collectors = [collector[each.slots] for each in self.depths]

    def values(self, matrix: sparse.csr_array) -> np.ndarray | None:
        """At each entry of the pattern, or None if the matrix has others."""
        last, layout = self._last, (matrix.indices, matrix.indptr)
        if not all(map(np.array_equal, (last.indices, last.indptr), layout)):
            numbers = self.pattern[matrix.tocoo().coords]
            if not numbers.all():
                return None
            last = self._last = sparse.csr_array((numbers, *layout), matrix.shape, copy=True)
        return np.bincount(last.data, matrix.data, self.pattern.nnz + 1)[1:]


class _Plan:
    """The nodes' boundaries and places, found a depth at a time from the deepest."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.size, count = tree, len(tree.node), len(tree.parent)
        self.pivots, self.rank = np.bincount(tree.node, minlength=count), np.empty_like(tree.node)
        self.rank[np.argsort(tree.node, kind="stable")] = _ranks(self.pivots)
        # By node: where its front and its pivots begin, and their padded sizes.
        self.start, self.first_slot, self.side, self.width = np.zeros((4, count), np.intp)
        self.n_slots = self.n_updates = 0
        # For each depth so far, its boundaries as sorted keys: node · size + vertex.
        self.keys = [np.zeros(0, np.intp)]
        # And for each key, its vertex's row in the parent's front.
        self.above: list[np.ndarray] = []

    def add_depth(self, nodes: np.ndarray, by: np.ndarray, touched: np.ndarray) -> list[np.ndarray]:
        """The batches of these `nodes`. Each `touched` vertex has an entry in a front `by` it."""
        children, passed = np.divmod(self.keys[-1], self.size)
        parents = self.tree.parent[children]
        by, touched = np.append(parents, by), np.append(passed, touched)
        keys = np.sort((by * self.size + touched)[self.tree.node[touched] != by])
        self.keys.append(keys[np.diff(keys, prepend=-1) > 0])
        boundaries = np.bincount(self.keys[-1] // self.size, minlength=len(self.pivots))
        batches, n_entries = list(_batched(nodes, self.pivots, boundaries)), 0
        for members in batches:
            m, p, b = len(members), self.pivots[members].max(), boundaries[members].max()
            self.start[members] = n_entries + np.arange(m) * (p + b) ** 2
            self.first_slot[members] = self.n_slots + np.arange(m) * p
            self.width[members], self.side[members] = p, p + b
            n_entries, self.n_slots = n_entries + m * (p + b) ** 2, self.n_slots + m * p
        self.above.append(self._rows(parents, passed))
        return batches

    def places(self, nodes: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        within = self._rows(nodes, rows) * self.side[nodes] + self._rows(nodes, columns)
        return self.start[nodes] + within

    def padding(self, nodes: np.ndarray) -> np.ndarray:
        spare = (self.width - self.pivots)[nodes]
        nodes = np.repeat(nodes, spare)
        return self.start[nodes] + (self.pivots[nodes] + _ranks(spare)) * (self.side[nodes] + 1)

    def _rows(self, nodes: np.ndarray, vertices: np.ndarray) -> np.ndarray:
        """Of some vertices, in fronts of the latest depth."""
        rows, beyond = self.rank[vertices], np.flatnonzero(self.tree.node[vertices] != nodes)
        nodes, keys = nodes[beyond], self.keys[-1]
        firsts = np.searchsorted(keys, np.arange(len(self.pivots)) * self.size)
        within = np.searchsorted(keys, nodes * self.size + vertices[beyond]) - firsts[nodes]
        rows[beyond] = self.width[nodes] + within
        return rows

    def batch(self, members: np.ndarray, slot: np.ndarray) -> Batch:
        """Once all depths are in, and for each batch in order."""
        first, parents = members[0], self.tree.parent[members, None]
        m, p, b = len(members), int(self.width[first]), int(self.side[first] - self.width[first])
        index = self.tree.depth[-1] + 1 - self.tree.depth[first]
        keys = self.keys[index]
        starts, stops = np.searchsorted(keys, np.add.outer([0, 1], members)[..., None] * self.size)
        at = starts + np.arange(b)
        is_real = at < stops
        at *= is_real
        # Padding holds zeros, which may be added anywhere.
        columns = self.above[index][at] if b else at
        self.n_updates += m * b
        return Batch(
            (m, p, b),
            slice(self.start[first], self.start[first] + m * (p + b) ** 2),
            slice(self.first_slot[first], self.first_slot[first] + m * p),
            slice(self.n_updates - m * b, self.n_updates),
            np.where(is_real, slot[keys[at] % self.size], self.n_slots),
            self.start[parents] + columns * is_real * self.side[parents],
            columns * is_real,
        )


def _groups(depths: np.ndarray) -> list[np.ndarray]:
    """The positions of each depth, from the deepest."""
    # Short integers get a radix sort.
    order = np.argsort(depths.astype(np.int16), kind="stable")
    return np.split(order, np.cumsum(np.bincount(depths))[:-1])[::-1]


def _ranks(counts: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... anew for each of the `counts`."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _batched(nodes: np.ndarray, pivots: np.ndarray, boundaries: np.ndarray) -> Iterator[np.ndarray]:
    sides = pivots[nodes] + boundaries[nodes]
    if len(nodes) * sides.max() ** 2 < FEW_ENTRIES:
        yield nodes
        return
    grades = (np.log1p([pivots[nodes], sides]) / np.log(LIKE_SIZE)).astype(int)
    grade = grades[0] * (grades[1].max() + 1) + grades[1]
    order = np.lexsort([sides, grade])
    for alike in np.split(order, np.flatnonzero(np.diff(grade[order])) + 1):
        count = -(-np.sum(sides[alike] ** 2) // BATCH_ENTRIES)
        yield from np.array_split(nodes[alike], np.clip(count, 1, len(alike)))
