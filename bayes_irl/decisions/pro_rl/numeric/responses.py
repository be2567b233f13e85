"""Best responses by networks, which estimate the optimisation errors (21) and (22)."""

from typing import TYPE_CHECKING, cast

import numpy as np

from bayes_irl.decisions.pro_rl.numeric.classes import BoundedRatio, BoundedValue
from bayes_irl.decisions.pro_rl.numeric.networks import (
    BATCH,
    Batch,
    NetworkWeights,
    descend,
    forward,
    random_batches,
)
from bayes_irl.decisions.pro_rl.numeric.steps import BLOCK_ROWS, LoggedSteps
from bayes_irl.decisions.pro_rl.regularizer import Regularizer
from bayes_irl.spaces.space import StateFunction

if TYPE_CHECKING:
    import jax

STEPS = 750


def network_gains(
    log: LoggedSteps,
    initial: np.ndarray,
    scaler: StateFunction,
    value: BoundedValue,
    ratio: BoundedRatio,
    regularization: float,
    regularizer: Regularizer,
    rng: np.random.Generator,
) -> np.ndarray:
    """(2,): what the value and the ratio each gain in (8) by a response to the other as it is.

    A fresh network is added to both and trained. The log's weights sum to 1.
    """
    places, own = (log.states, log.next_states, initial), ratio.of_steps(log)
    here, there, first = values = list(map(value, places))
    advantage, entering = log.rewards + log.onward * there - here, 1 - log.weight @ log.onward
    starts = rng.integers(len(initial), size=len(own))
    data = (
        *map(scaler, (log.states, log.next_states, initial[starts])),
        np.column_stack([here, there, first[starts]]),
        np.column_stack([-own, own * log.onward, np.full(len(own), entering)]),
        log.actions,
        own,
        advantage - regularization * regularizer.slope(own),
        regularization * regularizer.curvature(own),
    )
    unit = (value.bounds[1] - value.bounds[0]) / 10
    constants = np.array([*value.bounds, unit, ratio.cap])
    shape = initial.shape[1], 1 + ratio.coefficients.shape[1]
    layers = descend(
        _loss, shape, random_batches(data, log.weight, STEPS, rng), STEPS, constants, rng
    )

    def outputs(states: np.ndarray) -> np.ndarray:
        parts = np.array_split(scaler(states).astype(np.float32), 1 + len(states) // BLOCK_ROWS)
        return np.vstack([forward(layers, part)[-1] for part in parts], dtype=float)

    changes = list(map(outputs, places))
    now, later, start = (
        np.clip(old + unit * change[:, 0], *value.bounds) - old
        for old, change in zip(values, changes, strict=True)
    )
    value_gain = (log.weight * own) @ (now - log.onward * later) - entering * start.mean()
    other = np.clip(own + changes[0][np.arange(len(own)), 1 + log.actions], 0, ratio.cap)
    cost = regularization * regularizer.change(own, other)
    return np.array([value_gain, log.weight @ ((other - own) * advantage - cost)])


def _loss(layers: NetworkWeights, batch: Batch, constants: np.ndarray) -> "jax.Array":
    """The regulariser is expanded to second order, since a user's own is not written in JAX."""
    from jax import numpy as jnp

    *places, values, flows, actions, ratio, surplus, concavity = batch
    lowest, highest, unit, cap = constants
    outputs = forward(layers, cast(np.ndarray, jnp.vstack(places)))[-1].reshape(3, BATCH, -1)
    values = (values + unit * outputs[..., 0].T).clip(lowest, highest)
    change = (ratio + outputs[0, np.arange(BATCH), 1 + actions]).clip(0, cap) - ratio
    return ((flows * values).sum(axis=1) - change * (surplus - concavity * change / 2)).mean()
