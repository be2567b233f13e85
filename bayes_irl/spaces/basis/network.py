"""A ReLU network for the policy. It says which state columns matter, and can join the basis.

It is the average of two networks that saw different halves of the log. Their disagreement
measures the error of the hidden layers, which a posterior on the last layer would leave out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_softmax, softmax

from bayes_irl.linalg.threads import one_blas_thread
from bayes_irl.spaces.basis.adam import Adam, forward
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.design import BLOCK_ROWS, Tick
from bayes_irl.spaces.basis.log import ChoiceArrays

_WIDTHS = (24, 64)
_BATCH = 256
_STEPS_PER_CHECK = (50, 500)
_CHECKS = 80
# Training ends after so many steps with no better score, but within these numbers of checks.
_IDLE_STEPS, _PATIENCE = 600, (3, 6)


@dataclass(frozen=True)
class Network:
    """Trained weights. Each layer is (inputs + 1, outputs), with the bias in the last row."""

    scaler: Basis
    layers: tuple[np.ndarray, ...]

    def logits(self, states: np.ndarray) -> np.ndarray:
        return _logits(self.layers, self.scaler.standardised(states))

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """The centred logits, then each last-layer unit in proportion to its effect on them."""
        values = forward(self.layers, self.scaler.standardised(states))
        hidden, logits = (each[:-1].T for each in values[-2:])
        contrasts = self.layers[-1] - self.layers[-1].mean(axis=1, keepdims=True)
        effects = np.linalg.norm(contrasts[:-1], axis=1)
        return np.hstack([logits - logits.mean(axis=1, keepdims=True), hidden * effects])

    def relevance(self, states: np.ndarray) -> np.ndarray:
        """(d,): how much the policy changes when a column is swapped among `states` (n, d)."""
        inputs = self.scaler.standardised(states)

        def policy(inputs: np.ndarray) -> np.ndarray:
            return softmax(_logits(self.layers, inputs), axis=1)

        others, own = np.roll(inputs, len(inputs) // 2, axis=0), policy(inputs)
        swaps = np.eye(inputs.shape[1], dtype=bool)
        return np.array([np.std(policy(np.where(swap, others, inputs)) - own) for swap in swaps])


def log_probabilities(logits: np.ndarray, choices: ChoiceArrays) -> np.ndarray:
    """(n,): of each choice, under `logits` (n, A)."""
    return log_softmax(logits, axis=1)[np.arange(len(logits)), choices.actions]


@one_blas_thread()
def train_pair(
    halves: tuple[ChoiceArrays, ChoiceArrays], scaler: Basis, rng: np.random.Generator, tick: Tick
) -> tuple[Network, Network]:
    """Penalised maximum likelihood on each half. The other half sets the width and when to stop."""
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
    inputs, total = scaler.standardised(training.states), training.counts.sum()
    held_out = held_out.thinned(30_000)
    sizes = inputs.shape[1], width, width, training.n_actions
    descent = Adam(sizes, 1 / np.sqrt(total), min(0.3, 1e3 / total), rng)
    steps = int(np.clip(len(inputs) // _BATCH, *_STEPS_PER_CHECK))
    patience = np.clip(_IDLE_STEPS // steps, *_PATIENCE)
    unseen, edges = scaler.standardised(held_out.states), np.cumsum(training.counts)
    tried: list[tuple[float, Network]] = []
    while len(tried) < _CHECKS:
        # Systematic sampling: as near to one pass over the choices as their number allows.
        marks = (np.arange(steps * _BATCH) + rng.random()) * edges[-1] / (steps * _BATCH)
        rows = rng.permutation(edges[:-1].searchsorted(marks)).reshape(steps, _BATCH)
        layers = descent.run(inputs[rows], training.actions[rows])
        scores = log_probabilities(_logits(layers, unseen), held_out)
        tried.append(
            (held_out.counts @ scores, Network(scaler, tuple(x.astype(float) for x in layers)))
        )
        tick(1)
        if np.argmax([score for score, _ in tried]) < len(tried) - patience:
            break
    return max(tried, key=lambda pair: pair[0])


def _logits(layers: Sequence[np.ndarray], inputs: np.ndarray) -> np.ndarray:
    blocks = np.split(inputs, range(BLOCK_ROWS, len(inputs), BLOCK_ROWS))
    return np.hstack([forward(layers, block)[-1][:-1] for block in blocks]).T
