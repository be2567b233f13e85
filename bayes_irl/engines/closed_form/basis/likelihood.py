"""The log likelihood of the logged choices as a function of Q, and the soft value beside it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from bayes_irl.linalg import softmax
from bayes_irl.linalg.floats import TINY
from bayes_irl.model.likelihoods import Multinomial, behaviour
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.grams import RowBlock

# Deviations are shrunk this much for a second difference.
_NUDGE = 0.01
# No basis holds a given policy exactly, so it counts as this many choices without any noise.
_KNOWN_CHOICES = 1e6


@dataclass(frozen=True)
class Expansion:
    """The log-likelihood and the soft value around one Q."""

    log_likelihood: float
    gradient: np.ndarray  # (p,)
    information: np.ndarray  # (p, p)
    value_slope: np.ndarray  # (m, p): the soft value is value_slope @ Q + value_offset
    value_offset: np.ndarray  # (m,)
    overlap: np.ndarray  # (K, p): the features' coefficients in a fit to any function


def fisher_weights(choices: Multinomial, policy: np.ndarray) -> np.ndarray:
    """The information (n, A) of the expected counts. That of a row's one choice is noise."""
    made = behaviour(policy, np.ones(policy.shape, bool), choices.lapse)
    expected = softmax.total(choices.counts)[:, None] * made
    return choices._replace(counts=expected).information(policy)


@dataclass(frozen=True)
class BasisLikelihood:
    design: Design
    lapse: float = 0.0
    # Known parts (n, A) of the logged choices' logits, which the soft value does not see.
    offset: np.ndarray | None = None
    # A log policy (n, A) that is given, and takes the place of the choices.
    known: np.ndarray | None = None
    # Flags (n,) of the only choices that count. A later fit to all of them reuses their sums.
    only: np.ndarray | None = None

    def expand(self, q: np.ndarray, *, value: bool = True) -> Expansion:
        """One pass over the log. With `value=False` the soft value is left at zero."""
        design = self.design
        size, count, places = design.basis.size, design.n_features, design.places
        by_pair, by_action = design.by_pair(), design.by_action() if value else None
        surprises, (one, other) = np.zeros(places.shape[1::-1]), np.transpose(design.pairs)
        entropy, log_likelihood = np.zeros(size), 0.0
        for block, choices, log_policy in self._blocks(q):
            policy = np.exp(log_policy)
            log_likelihood += float(choices.log_prob(log_policy))
            surprises += block.columns.T @ choices.score(policy)
            weights = fisher_weights(choices, policy)
            weights -= policy * softmax.total(weights)[:, None] / 2
            by_pair.add(
                block, weights[:, one] * policy[:, other] + weights[:, other] * policy[:, one]
            )
            if by_action:
                if self.offset is not None:
                    policy = np.exp(log_policy := _log_softmax(design.values(block, q)))
                counted = by_action.add(block, design.choices.counts[block.rows, None] * policy)
                entropy -= softmax.average(counted, log_policy) @ block.columns[:, :size]

        information, features = np.zeros((design.size, design.size)), slice(count)
        for gram, (first, second) in zip(by_pair.total(design.blocks()), design.pairs, strict=True):
            parts = [
                (design.part(first), slice(size), 1),
                (design.part(second), slice(size), -1),
                (features, slice(size, None), 1),
            ]
            for (rows, left, sign), (columns, right, again) in product(parts, repeat=2):
                information[rows, columns] += sign * again * gram[left, right]
        slope, offset = np.zeros((size, design.size)), entropy
        overlap = np.zeros((count, design.size))
        if by_action:
            grams = by_action.total(design.blocks())
            if count:
                overlap = design.overlap((places.mT @ grams @ places).sum(axis=0))
            gram = grams[:, :size, :size].sum(axis=0)
            slope = design.project(gram, (grams[:, :size] @ places).sum(axis=0))
            offset = design.project(gram, entropy)
        gradient = design.gather(surprises)
        return Expansion(log_likelihood, gradient, information, slope, offset, overlap)

    def at_lapses(self, q: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """The log likelihood at each of some other lapse `rates`."""
        logs = np.zeros(len(rates))
        for _, choices, log_policy in self._blocks(q):
            available = np.ones(log_policy.shape, bool)
            logs += [choices.with_lapse(rate, available).log_prob(log_policy) for rate in rates]
        return logs

    def skew_gradient(self, q: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """What the gradient gains, to second order, when averaged over q + deviations (J, p)."""
        placed, rest = self.design.places @ deviations.T, self.design.n_actions - 1
        total, contrasts = 0.0, np.hstack(list(placed[1:] - placed[0])) / np.sqrt(len(deviations))
        for block, choices, log_policy in self._blocks(q):
            # Only the covariance of a row's logits matters, and A - 1 moves can have the same.
            drawn = (block.columns @ contrasts).reshape(len(log_policy), rest, -1)
            covariance = drawn @ drawn.mT
            covariance[:, range(rest), range(rest)] *= 1 + 1e-10  # it may be singular
            moves = np.linalg.cholesky(covariance + TINY * np.eye(rest)) * _NUDGE * np.sqrt(rest)
            moves, available = (
                np.pad(moves, [(0, 0), (1, 0), (0, 0)]),
                np.ones(log_policy.shape, bool),
            )
            logits = log_policy[..., None] + np.dstack([moves, -moves])
            batched = choices._replace(counts=choices.counts[..., None])
            around = batched.score(softmax.softmax(logits, available)[0]).mean(axis=2)
            total = total + block.columns.T @ (around - choices.score(np.exp(log_policy)))
        return self.design.gather(np.asarray(total)) / _NUDGE**2

    def _blocks(self, q: np.ndarray) -> Iterator[tuple[RowBlock, Multinomial, np.ndarray]]:
        """Each block, its choices, and the log policy (n, A) that those who chose meant."""
        design, choices = self.design, self.design.choices
        for block in design.blocks():
            chosen = np.eye(design.n_actions)[choices.actions[block.rows]]
            if self.known is not None:
                chosen = np.exp(self.known[block.rows]) * _KNOWN_CHOICES / choices.counts.sum()
            if self.only is not None:
                chosen *= self.only[block.rows, None]
            logged = Multinomial(choices.counts[block.rows, None] * chosen)
            logits = design.values(block, q)
            if self.offset is not None:
                logits += self.offset[block.rows]
            available = np.ones(chosen.shape, bool)
            yield block, logged.with_lapse(self.lapse, available), _log_softmax(logits)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return softmax.log_softmax(logits, np.ones(logits.shape, bool))
