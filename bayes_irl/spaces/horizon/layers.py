"""A problem with a deadline as `Layers`. A cell is a step, a state and an action."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from bayes_irl.errors import SolveError
from bayes_irl.spaces.horizon.lattice import Lattice, Plan
from bayes_irl.spaces.layers import Layers, Solved
from bayes_irl.spaces.tabular.space import TabularSpace

if TYPE_CHECKING:
    from bayes_irl.spaces.horizon.jax_induction import HorizonTwin

# A fit asks again and again for the logged situations, and for those of a summary.
KEPT_LATTICES = 4


class HorizonLayers(Layers):
    """Keys are those of a `Lattice`."""

    def __init__(self, mdp: TabularSpace) -> None:
        self.mdp, self.pairs = mdp, mdp.available
        self.work = len(mdp.steps) * mdp.available.size
        own = sparse.diags_array(mdp.available.ravel().astype(float)).tocsr()
        self.from_pairs = sparse.vstack([own] * len(mdp.steps), "csr")
        # Unlike `lru_cache`, a dict lets the MDP be pickled.
        self._lattices: dict[bytes, Lattice] = {}

    def columns(self, values: np.ndarray) -> np.ndarray:
        shape = len(self.mdp.steps), *values.shape[-3:]
        return np.broadcast_to(values, shape).reshape(self.work, shape[-1])

    def cells(self, keys: np.ndarray) -> np.ndarray:
        return keys[:, None] * self.mdp.n_actions + np.arange(self.mdp.n_actions)

    def solve(
        self, reward: np.ndarray, keys: np.ndarray, near: Solved | None = None
    ) -> "HorizonSolved | None":
        if (lattice := self._lattices.get(name := keys.astype(np.int64).tobytes())) is None:
            if len(self._lattices) >= KEPT_LATTICES:
                self._lattices.clear()
            lattice = self._lattices[name] = Lattice.after(self.mdp, keys)
        try:
            plan = lattice.solve(reward.reshape(-1, self.mdp.n_actions)[lattice.keys])
        except SolveError:
            return None
        return HorizonSolved(self, lattice, plan, lattice.find(keys))

    def twin(self, keys: np.ndarray) -> "HorizonTwin":
        from bayes_irl.spaces.horizon.jax_induction import HorizonTwin

        return HorizonTwin.of(Lattice.whole(self.mdp), keys)

    def moves(self) -> sparse.csr_array:
        return self.mdp.transitions


@dataclass(eq=False)
class HorizonSolved(Solved):
    layers: HorizonLayers
    lattice: Lattice
    plan: Plan
    rows: np.ndarray  # in the lattice, of the situations that were asked for

    def __post_init__(self) -> None:
        self.log_policy, self.value = self.plan.log_policy[self.rows], self.plan.value[self.rows]

    def push(self, changes: np.ndarray) -> np.ndarray:
        own = changes.reshape(-1, self.lattice.mdp.n_actions, changes.shape[1])[self.lattice.keys]
        return self.lattice.slopes(self.plan.policy, own)[self.rows]

    def pull(self, weights: np.ndarray) -> np.ndarray:
        lattice, (_, actions, count) = self.lattice, weights.shape
        own = (self._scatter @ weights.reshape(len(weights), -1)).reshape(-1, actions, count)
        whole = np.zeros((self.layers.work // actions, actions, count))
        whole[lattice.keys] = lattice.gradient(self.plan.policy, own)
        return whole.reshape(-1, count)

    @cached_property
    def _scatter(self) -> sparse.csr_array:
        """A situation may be asked for twice."""
        entries = np.ones(len(self.rows)), (self.rows, np.arange(len(self.rows)))
        return sparse.csr_array(entries, (len(self.lattice.keys), len(self.rows)))
