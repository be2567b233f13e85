"""The terms as one Gaussian vector whose coordinates are independent, whatever the scales."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from bayes_irl.data.features import Features
from bayes_irl.errors import SolveError
from bayes_irl.model.model import Model
from bayes_irl.model.priors import GaussianPrior, Scale
from bayes_irl.spaces.layers import Changes, Layers, Solved
from bayes_irl.spaces.tabular.layers import EndlessLayers
from bayes_irl.spaces.tabular.modes import Modes, find_modes, lacks_step_cost
from bayes_irl.spaces.tabular.process import Process
from bayes_irl.spaces.tabular.space import TabularSpace

MOST_RETREATS = 30
# Features that each belong to one action leave less than this share of their entries filled.
SPARSE = 0.25


class Source(NamedTuple):
    """A `scale` whose square, times one of the `shares` (shapes, n), adds to some variances.

    Only the smooth term has several shapes, one for each length.
    """

    scale: Scale
    members: np.ndarray  # (n,) coordinates
    shares: np.ndarray


@dataclass(frozen=True, eq=False)
class Latent:
    """At temperature 1. The vector lists K for the column terms, smooth modes, and then noise.

    It maps to the reward's *parts* (K + S · A): the coefficients, and each pair's residual.
    """

    model: Model

    @cached_property
    def layers(self) -> Layers:
        space = self.model.task.space
        return space.layers or EndlessLayers.of(cast(TabularSpace, space))

    @cached_property
    def columns(self) -> np.ndarray:
        """(cells, K) the reward that each coefficient pays."""
        values = (cast(Features, term.features).values for term in self.model.columns)
        return np.hstack([self.layers.columns(each) for each in values])

    @cached_property
    def prior(self) -> GaussianPrior:
        """The coefficients', at scales of 1."""
        return GaussianPrior.joined([term.prior for term in self.model.columns])

    @property
    def n_columns(self) -> int:
        return len(self.prior.mean)

    @property
    def n_parts(self) -> int:
        return self.n_columns + self.layers.pairs.size * self.has_noise

    @property
    def has_noise(self) -> bool:
        return self.model.smooth is not None or any(
            x.scales[0].fixed != 0 for x in self.model.noise
        )

    @cached_property
    def modes(self) -> Modes | None:
        """None without a smooth term, or where smooth is the same as white."""
        if (smooth := self.model.smooth) is None or (moves := self.layers.moves()) is None:
            return None
        layers = self.layers
        process = Process.of_graph(moves, self.model.task.space.discount, layers.pairs)
        paid = np.maximum(layers.from_pairs.sum(axis=0), 1)[:, None]
        features = (layers.from_pairs.T @ self.columns / paid).reshape(*layers.pairs.shape, -1)
        modes = find_modes(process, features.sum(axis=1), lacks_step_cost(process, features))
        is_wanted = modes.is_local or (modes.vectors.size and not smooth.is_optional)
        return modes.resembling(process, features) if is_wanted else None

    @cached_property
    def loading(self) -> sparse.csc_array:
        """(parts, coordinates)"""
        return sparse.csc_array(self._spread @ self._compact)

    @cached_property
    def coefficient_loading(self) -> sparse.csc_array:
        """(K, coordinates) its first rows."""
        return self._compact[: self.n_columns]

    def load(self, vector: np.ndarray) -> np.ndarray:
        """The `loading` times (coordinates, ...)."""
        return self._spread @ (self._compact @ vector)

    def __len__(self) -> int:
        return self._compact.shape[1]

    @cached_property
    def origin(self) -> np.ndarray:
        """The parts' prior mean."""
        return np.pad(self.prior.mean, (0, self.n_parts - self.n_columns))

    def parts(self, vector: np.ndarray) -> np.ndarray:
        """From (coordinates, ...) to (parts, ...)."""
        return (self.load(vector).T + self.origin).T

    def reward(self, parts: np.ndarray) -> np.ndarray:
        """From (parts, ...) to (cells, ...)."""
        coefficients, residual = np.split(parts, [self.n_columns])
        explained = self._paid @ coefficients
        return explained + self.layers.from_pairs @ residual if len(residual) else explained

    def solve(
        self,
        parts: np.ndarray,
        keys: np.ndarray,
        near: Solved | None = None,
        centre: np.ndarray | None = None,
    ) -> Solved:
        """A reward whose values are not finite has no probability, and moves to the `centre`."""
        reward = self.reward(parts)
        for _ in range(MOST_RETREATS):
            if (solved := self.layers.solve(reward, keys, near)) is not None:
                return solved
            if centre is not None:
                reward = self.layers.feasible(reward, self.reward(centre))
        raise SolveError("The values are not finite under a reward that the posterior allows.")

    def on_parts(self, slopes: np.ndarray) -> np.ndarray:
        """The transpose of `reward`."""
        residual = [self.layers.from_pairs.T @ slopes] if self.has_noise else []
        return np.concatenate([self._paid.T @ slopes, *residual])

    def gather(self, slopes: np.ndarray) -> np.ndarray:
        """From slopes (cells, ...) in the reward to slopes (coordinates, ...)."""
        paying, compact = self._transposes
        return compact @ (paying @ slopes)

    def changes(self, members: np.ndarray | slice = slice(None)) -> Changes:
        """The reward that some coordinates pay."""
        return Changes(self._paying, self._compact[:, members])

    @cached_property
    def sources(self) -> list[Source]:
        """Of every variance that has a scale. The others are 1."""
        model, found = self.model, []
        for term in model.columns:
            for number, scale in enumerate(term.scales):
                members = model.places[term.name].start + np.flatnonzero(term.group == number)
                found.append(Source(scale, members, np.ones((1, len(members)))))
        if not self.has_noise:
            return found
        first = len(self) - self._noise[0].shape[1]
        for noise, shares in zip(model.noise, self._noise[1:], strict=True):
            if noise.scales[0].fixed != 0:
                members = np.flatnonzero(shares)
                found.append(Source(noise.scales[0], first + members, shares[None, members]))
        if (modes := self.modes) is not None and model.smooth is not None:
            members = np.arange(self.n_columns, first)
            found.append(Source(model.smooth.scales[0], members, modes.sds(modes.lengths) ** 2))
        return found

    def variances(self, own: list[np.ndarray]) -> np.ndarray:
        """From what each of the `sources` adds to those of its members."""
        variances = np.ones(len(self))
        for source in self.sources:
            variances[source.members] = 0
        for source, each in zip(self.sources, own, strict=True):
            variances[source.members] += each
        return variances

    @cached_property
    def _paid(self) -> np.ndarray | sparse.csc_array:
        """The `columns`, in the form that multiplies the faster."""
        is_sparse = np.count_nonzero(self.columns) < SPARSE * self.columns.size
        return sparse.csc_array(self.columns) if is_sparse else self.columns

    @cached_property
    def _transposes(self) -> tuple[sparse.sparray, sparse.sparray]:
        return self._paying.T, self._compact.T

    @cached_property
    def _compact(self) -> sparse.csc_array:
        """The `loading`, but with the smooth term apart and once for each state."""
        blocks = [self.prior.covariance_root() if self.n_columns else np.zeros((0, 0))]
        if self.has_noise:
            blocks += [*([] if self.modes is None else [self.modes.vectors]), self._noise[0]]
        return sparse.csc_array(sparse.block_diag(list(map(sparse.csc_array, blocks))))

    @cached_property
    def _spread(self) -> sparse.csr_array:
        """From the rows of that to the parts."""
        same = sparse.eye_array(self.n_parts, format="csc")
        if self.modes is None:
            return sparse.csr_array(same)
        state, action = np.nonzero(pairs := self._unanchored)
        places = self.n_columns + state * pairs.shape[1] + action, state
        copies = sparse.csc_array((np.ones(len(state)), places), (self.n_parts, len(pairs)))
        return sparse.hstack([same[:, : self.n_columns], copies, same[:, self.n_columns :]], "csr")

    @cached_property
    def _paying(self) -> sparse.csr_array:
        """From the same rows to the reward."""
        paid = [sparse.csr_array(self.columns), *[self.layers.from_pairs] * self.has_noise]
        return sparse.csr_array(sparse.hstack(paid, "csr") @ self._spread)

    @cached_property
    def _unanchored(self) -> np.ndarray:
        pairs = self.layers.pairs
        return pairs & (np.arange(pairs.shape[1]) != self.model.noise[1].anchor)

    @cached_property
    def _noise(self) -> tuple[sparse.csc_array, np.ndarray, np.ndarray]:
        """A basis (S · A, n), and the state's and the action's shares (n,) of each variance.

        A reflection turns each state's first coordinate along what its pairs have in common. The
        two terms then need no more coordinates than there are pairs.
        """
        state, action = self.model.noise
        pairs = np.flatnonzero(self._unanchored)
        _, first, group = np.unique(
            self.layers.groups().ravel()[pairs], return_index=True, return_inverse=True
        )
        weights = np.ones(len(pairs)) if action.weights is None else np.ravel(action.weights)[pairs]  # type: ignore[arg-type]
        masses, is_first = np.bincount(group, weights), np.isin(np.arange(len(pairs)), first)
        normal = np.sqrt(weights / masses[group]) + is_first
        normal /= np.sqrt(np.bincount(group, normal**2))[group]
        order = np.arange(len(pairs))
        normals = sparse.csr_array((normal, (order, group)))
        spread = sparse.csr_array(
            (weights**-0.5, (pairs, order)), (self.layers.pairs.size, len(pairs))
        )
        basis = sparse.csc_array(spread @ (2 * normals @ normals.T - sparse.eye_array(len(pairs))))
        kept = (is_first & (state.scales[0].fixed != 0)) | (action.scales[0].fixed != 0)
        return basis[:, kept], (masses[group] * is_first)[kept], np.ones(kept.sum())
