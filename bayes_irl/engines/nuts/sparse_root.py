"""A root of the potential's covariance in JAX, which stays sparse where its precision is."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from bayes_irl.linalg.staged_root import find_stages, staged_root

# Small dense tiles multiply ten times as fast as single entries, and are about half zeros.
TILE = 8


class Tiles(NamedTuple):
    values: np.ndarray  # (n, (1 + slopes) · TILE, TILE) at the centre, and then each slope
    rows: np.ndarray  # (n,) of each tile, sorted
    columns: np.ndarray


class SparseRoot(NamedTuple):
    """It is linear in a few `changes` of the precision, but for its sds, whose logarithms are.

    It works on a vector that holds one stage after another, each padded to whole tiles.
    """

    log_sds: np.ndarray  # (1 + slopes, S)
    stages: tuple[Tiles, ...]
    unknowns: np.ndarray  # at each place of that vector
    places: np.ndarray  # of each unknown

    @classmethod
    def of(cls, precisions: list[sparse.csr_array], differences: np.ndarray) -> Self:
        """`differences` (1 + slopes, precisions) turns their roots into a centre and slopes."""
        stages = find_stages(precisions[0])
        sds, matrices = zip(*(staged_root(each, stages) for each in precisions), strict=True)
        places, length = np.zeros(len(sds[0]), np.int32), 0
        for own in stages:
            places[own] = length + np.arange(len(own))
            length += len(own) + -len(own) % TILE
        unknowns, tiles, count = np.zeros(length, np.int32), [], len(differences)
        unknowns[places] = np.arange(len(places))
        combined = sparse.kron(differences, sparse.eye_array(len(places))) @ sparse.vstack(matrices)
        entries = combined.tocoo()
        part, unknown = np.divmod(entries.row, len(places))
        tile, within = np.divmod(places[unknown], TILE)
        rows, columns = (tile * count + part) * TILE + within, places[entries.col]
        for own in stages:
            kept = np.isin(unknown, own)
            placed = entries.data[kept], (rows[kept], columns[kept])
            tiled = sparse.csr_array(placed, (count * length, length)).tobsr((count * TILE, TILE))
            row = np.arange(length // TILE, dtype=np.int32).repeat(np.diff(tiled.indptr))
            tiles.append(Tiles(tiled.data, row, tiled.indices))
        return cls(differences @ np.log(sds), tuple(tiles), unknowns, places)

    def __call__(self, normal: jax.Array, changes: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A draw of the potential from a standard `normal` one, and the log Jacobian."""
        weights = jnp.append(1, changes)
        log_sds = weights @ self.log_sds
        vector = (jnp.exp(log_sds) * normal)[self.unknowns].reshape(-1, TILE)
        for values, rows, columns in self.stages:
            products = jnp.sum(values * vector[columns][:, None], axis=2)
            sums = jax.ops.segment_sum(products, rows, len(vector), indices_are_sorted=True)
            moved = jnp.sum(weights[:, None] * sums.reshape(len(vector), -1, TILE), axis=1)
            own = np.arange(len(vector))[:, None]
            vector = jnp.where((own >= rows[0]) & (own <= rows[-1]), moved, vector)
        return vector.ravel()[self.places], log_sds.sum()
