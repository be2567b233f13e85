"""Sums over the actions, for arrays (S, A) or (S, A, batch) with some actions unavailable."""

import numpy as np


def like(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Append axes to `values` so that it broadcasts along the batch axis of `other`."""
    return values.reshape(values.shape + (1,) * (other.ndim - values.ndim))


def total(values: np.ndarray) -> np.ndarray:
    """Sum over actions. On a short axis, `einsum` is several times faster than `sum`."""
    return np.einsum("sa...->s...", values)


def average(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum of `values` over actions, with `weights` (S, A)."""
    return np.einsum("sa,sa...->s...", weights, values)


def inner(columns: np.ndarray, other: np.ndarray) -> np.ndarray:
    """(K, ...) from (S, A, K) and (S, A, ...). `tensordot` would first copy the columns."""
    pairs = columns.shape[0] * columns.shape[1]
    return columns.reshape(pairs, columns.shape[2]).T @ other.reshape(pairs, *other.shape[2:])


def softmax(logits: np.ndarray, available: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities and their log-sum-exp. Both are 0 in a state with no action."""
    everywhere = available.all()
    masked = logits if everywhere else np.where(like(available, logits), logits, -np.inf)
    top = masked[:, 0].copy()
    for action in range(1, logits.shape[1]):
        np.maximum(top, masked[:, action], out=top)
    if not everywhere:
        top[np.isneginf(top)] = 0
    policy = masked - top[:, None]
    np.exp(policy, out=policy)
    mass = np.maximum(total(policy), 1)
    policy /= mass[:, None]
    return policy, top + np.log(mass)


def log_softmax(logits: np.ndarray, available: np.ndarray) -> np.ndarray:
    """Log probabilities, with 0 in place of minus infinity at unavailable pairs."""
    return (logits - softmax(logits, available)[1][:, None]) * like(available, logits)
