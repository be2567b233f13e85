"""The networks, and the training of their hidden layers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from bayes_irl.decisions.pro_rl.numeric.steps import LoggedSteps
from bayes_irl.spaces.space import StateFunction

if TYPE_CHECKING:
    import jax

WIDTHS = (64, 128)
BATCH, STEPS_PER_CALL = 256, 250
LEARNING_RATE = 3e-3

type Batch = tuple[np.ndarray, ...]
type NetworkWeights = list[tuple[np.ndarray, np.ndarray]]


def forward(layers: NetworkWeights, inputs: np.ndarray) -> list[np.ndarray]:
    """Each layer's output, in NumPy or JAX. Normalising bounds the units and keeps them alive."""
    outputs = [inputs]
    for weight, bias in layers[:-1]:
        values = outputs[-1] @ weight + bias
        values = values - values.mean(axis=1, keepdims=True)
        values = values * ((values**2).mean(axis=1, keepdims=True) + 1e-5) ** -0.5
        outputs.append(values * (values > 0))
    return [*outputs[1:], outputs[-1] @ layers[-1][0] + layers[-1][1]]


@dataclass(frozen=True)
class HiddenUnits:
    """A trained network's outputs, then the principal components of its hidden units."""

    scaler: StateFunction
    layers: NetworkWeights
    components: np.ndarray

    def __call__(self, states: np.ndarray) -> np.ndarray:
        *hidden, outputs = forward(self.layers, self.scaler(states))
        return np.hstack([outputs, np.hstack(hidden) @ self.components])


def train_hidden_units(
    log: LoggedSteps,
    scaler: StateFunction,
    n_actions: int,
    values: np.ndarray,
    noise: float,
    rng: np.random.Generator,
) -> HiddenUnits:
    """Train on the problem taken one state at a time, where a ratio need only average 1.

    That is a temporal-difference fit, which shapes the hidden layers far sooner than the gradient
    of (8) does. `values` and `noise` are the logged behaviour's, and set the units.
    """
    level, spread = values.mean(), values.std() + noise
    rewards = (log.rewards + (log.onward - 1) * level) / noise
    data = scaler(log.states), log.actions, rewards, scaler(log.next_states), log.onward
    steps = int(np.clip(len(rewards) / 8, 500, 10_000))
    batches = random_batches(data, log.weight, steps, rng)
    shape = log.states.shape[1], 1 + 2 * n_actions
    layers = descend(_local_loss, shape, batches, steps, np.array([spread / noise]), rng)
    hidden = np.hstack(forward(layers, scaler(log.sample(10_000).states))[:-1])
    variances, components = np.linalg.eigh(np.cov(hidden.T))
    return HiddenUnits(scaler, layers, components[:, variances > 1e-10][:, ::-1])


def _local_loss(layers: NetworkWeights, batch: Batch, constants: np.ndarray) -> "jax.Array":
    import jax
    import optax

    states, actions, rewards, next_states, onward = batch
    fixed, outputs = jax.lax.stop_gradient, forward(layers, states)[-1]
    advantages, logits = jax.numpy.split(outputs[:, 1:], 2, axis=1)
    advantage = advantages[np.arange(BATCH), actions]
    later = fixed(forward(layers, next_states)[-1][:, 0])
    surprise = rewards + constants[0] * (onward * later - outputs[:, 0])
    ratio = fixed(0.1 + (1 + advantage / 0.3).clip(0, 5))
    cloning = optax.softmax_cross_entropy_with_integer_labels(logits, actions)
    return (ratio * surprise**2 + (advantage - fixed(surprise)) ** 2 + cloning).mean()


def random_batches(
    data: Batch, weight: np.ndarray, steps: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Stacks of one shape whatever the log's size, so that one compilation serves all."""
    for rows in rng.choice(
        len(weight), (steps // STEPS_PER_CALL, STEPS_PER_CALL, BATCH), p=weight / weight.sum()
    ):
        yield tuple(part[rows].astype("f4" if part.dtype.kind == "f" else "i4") for part in data)


def descend(
    loss: Callable,
    shape: tuple[int, int],
    batches: Iterator[Batch],
    steps: int,
    constants: np.ndarray,
    rng: np.random.Generator,
) -> NetworkWeights:
    """Train a fresh network, whose outputs start at 0, by Adam."""
    import equinox
    import jax
    import optax

    with jax.enable_x64(False):
        sizes, keys = (shape[0], *WIDTHS, int(shape[1])), jax.random.key(rng.integers(2**31))
        fresh = [
            equinox.nn.Linear(inputs, outputs, key=key)
            for inputs, outputs, key in zip(
                sizes, sizes[1:], jax.random.split(keys, 3), strict=False
            )
        ]
        layers = [(np.array(layer.weight).T, np.array(layer.bias)) for layer in fresh]
        layers[-1] = (0 * layers[-1][0], 0 * layers[-1][1])
        state = optax.scale_by_adam().init(layers)
        rates = LEARNING_RATE * (1 + np.cos(np.linspace(0, np.pi, steps, dtype="f4"))) / 2
        for call, batch in enumerate(batches):
            stretch = rates[call * STEPS_PER_CALL :][:STEPS_PER_CALL]
            layers, state = _compiled(loss)(layers, state, batch, stretch, constants.astype("f4"))
        return jax.tree.map(np.array, layers)


@cache
def _compiled(loss: Callable) -> Callable:
    import equinox
    import jax
    import optax

    @equinox.filter_jit
    def run(
        layers: NetworkWeights,
        state: optax.OptState,
        batch: Batch,
        rates: jax.Array,
        constants: jax.Array,
    ) -> tuple[NetworkWeights, optax.OptState]:
        def step(carry: tuple, inputs: tuple) -> tuple[tuple, None]:
            (layers, state), (rows, rate) = carry, inputs
            gradient = jax.grad(loss)(layers, rows, constants)
            updates, state = optax.scale_by_adam(b2=0.99).update(gradient, state)
            updates = optax.scale(-rate).update(updates, optax.EmptyState())[0]
            return (optax.apply_updates(layers, updates), state), None

        return jax.lax.scan(step, (layers, state), (batch, rates))[0]

    return run
