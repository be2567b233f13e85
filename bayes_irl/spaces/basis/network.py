"""A ReLU network for the policy. It says which state columns matter, and can join the basis.

It is the average of two networks that saw different halves of the log. Their disagreement
measures the error of the hidden layers, which a posterior on the last layer would leave out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_softmax, softmax

from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.design import Tick
from bayes_irl.spaces.basis.log import ChoiceArrays

_WIDTHS = (24, 64)
_BATCH = 256
_STEPS_PER_CHECK = (50, 500)
_CHECKS, _PATIENCE = 80, 6
_LEARNING_RATE = 4e-3


@dataclass(frozen=True)
class Network:
    """Trained weights. Each layer is (inputs + 1, outputs), with the bias in the last row."""

    scaler: Basis
    layers: tuple[np.ndarray, ...]

    def logits(self, states: np.ndarray) -> np.ndarray:
        return _affine(self._hidden(self.scaler.standardised(states)), self.layers[-1])

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """The centred logits, then each last-layer unit in proportion to its effect on them."""
        hidden = self._hidden(self.scaler.standardised(states))
        contrasts = self.layers[-1] - self.layers[-1].mean(axis=1, keepdims=True)
        effects = np.linalg.norm(contrasts[:-1], axis=1)
        return np.hstack([_affine(hidden, contrasts), hidden * effects])

    def relevance(self, states: np.ndarray) -> np.ndarray:
        """(d,): how much the policy changes when a column is swapped among `states` (n, d)."""
        inputs = self.scaler.standardised(states)

        def policy(inputs: np.ndarray) -> np.ndarray:
            return softmax(_affine(self._hidden(inputs), self.layers[-1]), axis=1)

        others, own = np.roll(inputs, len(inputs) // 2, axis=0), policy(inputs)
        swaps = np.eye(inputs.shape[1], dtype=bool)
        return np.array([np.std(policy(np.where(swap, others, inputs)) - own) for swap in swaps])

    def _hidden(self, values: np.ndarray) -> np.ndarray:
        for layer in self.layers[:-1]:
            values = np.maximum(_affine(values, layer), 0.0)
        return values


def log_probabilities(logits: np.ndarray, choices: ChoiceArrays) -> np.ndarray:
    """(n,): of each choice, under `logits` (n, A)."""
    return log_softmax(logits, axis=1)[np.arange(len(logits)), choices.actions]


def train_pair(
    halves: tuple[ChoiceArrays, ChoiceArrays], scaler: Basis, rng: np.random.Generator, tick: Tick
) -> tuple[Network, Network]:
    """Penalised maximum likelihood on each half. The other half sets the width and when to stop."""
    import jax

    with jax.enable_x64(True):
        trained = {width: _train(*halves, scaler, width, rng, tick) for width in _WIDTHS}
        width = max(trained, key=lambda width: trained[width][0])
        return trained[width][1], _train(halves[1], halves[0], scaler, width, rng, tick)[1]


def average(one: Network, other: Network) -> Network:
    """One network, twice as wide, whose logits are the mean of the two."""
    first, *middle, last = zip(one.layers, other.layers, strict=True)
    joined = [
        np.vstack([block_diag(left[:-1], right[:-1]), np.r_[left[-1], right[-1]]])
        for left, right in middle
    ]
    output = np.vstack([last[0][:-1], last[1][:-1], last[0][-1] + last[1][-1]]) / 2
    return Network(one.scaler, (np.hstack(first), *joined, output))


def _train(
    training: ChoiceArrays,
    held_out: ChoiceArrays,
    scaler: Basis,
    width: int,
    rng: np.random.Generator,
    tick: Tick,
) -> tuple[float, Network]:
    import equinox
    import jax
    import optax

    inputs, total = scaler.standardised(training.states), training.counts.sum()
    held_out = held_out.thinned(30_000)
    key = jax.random.key(rng.integers(2**31))
    network = equinox.nn.MLP(inputs.shape[1], training.n_actions, width, depth=2, key=key)
    state = optax.adamw(_LEARNING_RATE).init(equinox.filter(network, equinox.is_array))
    steps = int(np.clip(len(inputs) // _BATCH, *_STEPS_PER_CHECK))
    penalties = np.array([1 / np.sqrt(total), min(0.3, 1e3 / total)])
    tried: list[tuple[float, Network]] = []
    while len(tried) < _CHECKS:
        rows = rng.choice(len(inputs), (steps, _BATCH), p=training.counts / total)
        batches = inputs[rows], training.actions[rows]
        network, state, smoothed = _descent()(network, state, batches, penalties)
        layers = tuple(np.vstack([layer.weight.T, layer.bias]) for layer in smoothed.layers)
        candidate = Network(scaler, layers)
        scores = log_probabilities(candidate.logits(held_out.states), held_out)
        tried.append((held_out.counts @ scores, candidate))
        tick(1)
        if np.argmax([score for score, _ in tried]) < len(tried) - _PATIENCE:
            break
    return max(tried, key=lambda pair: pair[0])


@cache
def _descent() -> Callable:
    """A compiled run of AdamW over some batches, kept so that later fits need not compile it."""
    import equinox
    import jax
    import optax

    @equinox.filter_jit
    def run(
        network: equinox.nn.MLP, state: optax.OptState, batches: tuple, penalties: np.ndarray
    ) -> tuple[equinox.nn.MLP, optax.OptState, equinox.nn.MLP]:
        optimiser = optax.adamw(_LEARNING_RATE, weight_decay=penalties[1])
        weights, structure = equinox.partition(network, equinox.is_array)

        def loss(weights: equinox.nn.MLP, states: jax.Array, actions: jax.Array) -> jax.Array:
            logits = jax.vmap(equinox.combine(weights, structure))(states)
            # A group lasso on the first layer drops the columns that do not matter.
            by_column = jax.numpy.linalg.norm(weights.layers[0].weight, axis=0)
            misfit = optax.softmax_cross_entropy_with_integer_labels(logits, actions).mean()
            return misfit + penalties[0] * by_column.sum()

        def step(carry: tuple, batch: tuple) -> tuple[tuple, equinox.nn.MLP]:
            weights, state = carry
            updates, state = optimiser.update(jax.grad(loss)(weights, *batch), state, weights)
            weights = optax.apply_updates(weights, updates)
            return (weights, state), weights

        (weights, state), path = jax.lax.scan(step, (weights, state), batches)
        # The average along the way is free of the noise of single steps.
        smoothed = jax.tree.map(lambda values: values.mean(axis=0), path)
        return equinox.combine(weights, structure), state, smoothed

    return run


def _affine(values: np.ndarray, layer: np.ndarray) -> np.ndarray:
    return values @ layer[:-1] + layer[-1]
