"""A simulated slippery grid whose true reward is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_irl.data.argument_types import ArrayLike
from bayes_irl.data.arguments import random_generator, real_array, require_count
from bayes_irl.data.checking import type_checked
from bayes_irl.data.demonstrations import Demonstrations
from bayes_irl.data.limits import check_size
from bayes_irl.errors import InputError
from bayes_irl.front.mdp import MDP

MOVES = {"stay": (0, 0), "up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
# The reward for a step spent on each terrain. The first is the base.
TERRAINS = {
    "grass": 0.0,
    "road": 0.5,
    "sand": -0.4,
    "mud": -1.0,
    "orchard": 0.9,
    "water": -1.4,
    "forest": 0.2,
    "rock": -0.7,
    "meadow": 0.7,
    "marsh": -1.2,
    "gravel": -0.2,
    "ice": -0.5,
}
CELLS_PER_PATCH = 4


@type_checked
@dataclass(frozen=True, eq=False)
class Gridworld:
    """The inputs of a fit, and the truth behind them.

    `coefficients` is labelled by feature, `reward` and `policy` are (S, A), and `terrain` names
    the terrain of each state.
    """

    demos: Demonstrations
    mdp: MDP
    features: dict[str, np.ndarray]
    coefficients: pd.Series
    reward: np.ndarray
    policy: np.ndarray
    terrain: pd.Series


@type_checked
def gridworld(
    size: int = 10,
    *,
    discount: float = 0.95,
    terrains: int = 5,
    episodes: int = 200,
    steps: int = 25,
    slip: float = 0.2,
    state_residual: float = 0.0,
    action_residual: float = 0.0,
    coefficients: ArrayLike | None = None,
    seed: int = 0,
) -> Gridworld:
    """A soft-optimal walker on a `size` by `size` grid of terrain patches.

    States are (row, column). The walker stays or moves up, down, left or right, and with
    probability `slip` does one of the five at random. Of the `terrains` (2 to 12), grass is the
    base, and each other has an indicator feature; `coefficients` (terrains - 1,) overrides their
    true values. `state_residual` and `action_residual` are the standard deviations of Gaussian
    terms in the true reward, one a state and one a pair, that no feature explains.

    >>> world = gridworld(size=5)
    >>> world.mdp
    MDP(25 states, 5 actions, discount 0.95, temperature 1)
    >>> world.coefficients.to_dict()
    {'road': 0.5, 'sand': -0.4, 'mud': -1.0, 'orchard': 0.9}
    """
    require_count(size, "size", 2)
    check_size(size * size * len(MOVES), "state-action pairs", "gridworld", "Lower `size`.")
    if terrains not in range(2, (most := min(len(TERRAINS), size * size)) + 1):
        raise InputError(f"terrains must be a whole number from 2 to {most}, not {terrains!r}.")
    if not (0 <= slip <= 1 and state_residual >= 0 and action_residual >= 0):
        raise InputError("slip must be from 0 to 1, and the residuals at least 0.")
    names = list(TERRAINS)[: int(terrains)]
    truth = [TERRAINS[name] for name in names[1:]] if coefficients is None else coefficients
    truth = real_array(truth, "coefficients")
    if truth.shape != (terrains - 1,):
        raise InputError(f"coefficients must be {terrains - 1} numbers, for {names[1:]}.")

    rng = random_generator(seed)
    states = pd.MultiIndex.from_product([range(size)] * 2, names=["row", "column"])
    mdp = MDP(_slippery_moves(size, slip), discount, states=states, actions=list(MOVES))
    kind = _patches(size, len(names), rng)
    reward = np.append(0, truth)[kind, None] + state_residual * rng.normal(size=(len(kind), 1))
    reward = reward + action_residual * rng.normal(size=mdp.available.shape)
    policy = mdp.solve(reward).policy
    return Gridworld(
        demos=mdp.simulate(policy, episodes, steps, rng),
        mdp=mdp,
        features={name: (kind == k).astype(float) for k, name in enumerate(names) if k},
        coefficients=pd.Series(truth, pd.Index(names[1:], name="feature")),
        reward=reward,
        policy=policy,
        terrain=pd.Series(np.array(names)[kind], states, name="terrain"),
    )


def _slippery_moves(size: int, slip: float) -> sparse.csr_array:
    cells = np.indices((size, size)).reshape(2, -1).T
    targets = np.clip(cells[:, None] + np.array(list(MOVES.values())), 0, size - 1) @ [size, 1]
    n_pairs = targets.size
    intended = sparse.csr_array(
        (np.ones(n_pairs), targets.ravel(), np.arange(n_pairs + 1)), shape=(n_pairs, size * size)
    )
    mixing = (1 - slip) * np.eye(len(MOVES)) + slip / len(MOVES)
    return sparse.kron(sparse.eye_array(size * size), mixing, format="csr") @ intended


def _patches(size: int, terrains: int, rng: np.random.Generator) -> np.ndarray:
    """Each cell takes the terrain of the nearest of some random cells. Every terrain occurs."""
    from scipy.spatial import KDTree

    cells = np.indices((size, size)).reshape(2, -1).T
    centres = rng.choice(cells, max(terrains, len(cells) // CELLS_PER_PATCH), replace=False)
    return KDTree(centres + rng.uniform(-0.1, 0.1, centres.shape)).query(cells)[1] % terrains
