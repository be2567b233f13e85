"""A ReLU network for the policy, whose last layer then serves as columns of the basis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

from bayes_irl.inference.continuous.design import Tick
from bayes_irl.numerics.basis import Basis
from bayes_irl.problem.continuous_log import Choices

_WIDTHS = (24, 64)
_BATCH = 256
_STEPS_PER_CHECK = (25, 500)
_CHECKS, _PATIENCE = 80, 6


@dataclass(frozen=True)
class Network:
    """Trained weights. Each layer is (inputs + 1, outputs), with the bias in the last row."""

    scaler: Basis
    layers: tuple[np.ndarray, ...]

    def logits(self, states: np.ndarray) -> np.ndarray:
        return _affine(self._hidden(states), self.layers[-1])

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """The centred logits, then each last-layer unit in proportion to its effect on them."""
        hidden = self._hidden(states)
        contrasts = self.layers[-1] - self.layers[-1].mean(axis=1, keepdims=True)
        effects = np.linalg.norm(contrasts[:-1], axis=1)
        return np.hstack([_affine(hidden, contrasts), hidden * effects])

    def _hidden(self, states: np.ndarray) -> np.ndarray:
        values = self.scaler.scaled(states)
        for layer in self.layers[:-1]:
            values = np.maximum(_affine(values, layer), 0.0)
        return values


def mean_log_probability(logits: np.ndarray, choices: Choices) -> float:
    chosen = log_softmax(logits, axis=1)[np.arange(len(logits)), choices.actions]
    return float(np.average(chosen, weights=choices.counts))


def train_network(
    training: Choices, held_out: Choices, scaler: Basis, rng: np.random.Generator, tick: Tick
) -> Network:
    """Penalised maximum likelihood, with the width and the stopping point chosen on `held_out`."""
    import jax

    with jax.enable_x64(True):
        trained = [_train(training, held_out, scaler, width, rng, tick) for width in _WIDTHS]
    return max(trained, key=lambda pair: pair[0])[1]


def _train(
    training: Choices,
    held_out: Choices,
    scaler: Basis,
    width: int,
    rng: np.random.Generator,
    tick: Tick,
) -> tuple[float, Network]:
    import equinox
    import jax
    import optax

    inputs = scaler.scaled(training.states)
    key = jax.random.key(rng.integers(2**31))
    network = equinox.nn.MLP(inputs.shape[1], training.n_actions, width, depth=2, key=key)
    weights, structure = equinox.partition(network, equinox.is_array)
    optimiser = optax.adamw(4e-3, weight_decay=min(0.3, 1e3 / training.counts.sum()))

    def loss(weights: Any, states: Any, actions: Any) -> Any:
        logits = jax.vmap(equinox.combine(weights, structure))(states)
        return optax.softmax_cross_entropy_with_integer_labels(logits, actions).mean()

    def step(carry: Any, batch: Any) -> Any:
        weights, state = carry
        updates, state = optimiser.update(jax.grad(loss)(weights, *batch), state, weights)
        weights = optax.apply_updates(weights, updates)
        return (weights, state), weights

    @jax.jit
    def run(carry: Any, batches: Any) -> Any:
        # The average along the way is free of the noise of single steps.
        carry, path = jax.lax.scan(step, carry, batches)
        return carry, jax.tree.map(lambda values: values.mean(axis=0), path)

    carry = (weights, optimiser.init(weights))
    steps = int(np.clip(len(inputs) // _BATCH, *_STEPS_PER_CHECK))
    shares = training.counts / training.counts.sum()
    tried: list[tuple[float, Network]] = []
    while len(tried) < _CHECKS:
        rows = rng.choice(len(inputs), (steps, _BATCH), p=shares)
        carry, average = run(carry, (inputs[rows], training.actions[rows]))
        layers = tuple(np.vstack([layer.weight.T, layer.bias]) for layer in average.layers)
        candidate = Network(scaler, layers)
        tried.append((mean_log_probability(candidate.logits(held_out.states), held_out), candidate))
        tick(1)
        if np.argmax([score for score, _ in tried]) < len(tried) - _PATIENCE:
            break
    return max(tried, key=lambda pair: pair[0])


def _affine(values: np.ndarray, layer: np.ndarray) -> np.ndarray:
    return values @ layer[:-1] + layer[-1]
