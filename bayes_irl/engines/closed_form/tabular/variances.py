"""Pointwise variances of the reward and the potential under a linear model."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_irl.engines.closed_form.tabular.linearised import (
    DRAW_TOLERANCE,
    Linearised,
    WithResidual,
)
from bayes_irl.engines.closed_form.tabular.mixture import batch_sizes, in_batches
from bayes_irl.engines.closed_form.tabular.model import MOST_EXACT_STATES
from bayes_irl.linalg.multifrontal import FrontalSystem
from bayes_irl.linalg.solvers import covariance_root


class Variances(NamedTuple):
    reward: np.ndarray  # (S, A)
    potential: np.ndarray  # (S,)


def variances(
    linear: Linearised, draws: int, rng: np.random.Generator, inverts: bool = True
) -> Variances:
    """Exact, except in some large problems, where `draws` estimate what the potential adds.

    Unless it `inverts`, that is so in all large ones, as formats 1 and 2 had it.
    """
    model, process = linear.model, linear.process
    moved, root = linear.per_coefficient, linear.coefficient_root
    reward = linear.residual(moved.dual, reported=True)
    reward += model.features
    reward = _squares(np.tensordot(reward, root, 1))
    potential = _squares(
        model.restored("potential", process.basis @ moved.coordinates @ root, root)
    )
    if isinstance(linear, WithResidual):
        reward += _variance_given_potential(linear)
        for part in chain(_of_smooth_term(linear), _of_potential(linear, draws, rng, inverts)):
            reward += part.reward
            potential += part.potential
    return Variances(np.maximum(reward, 0), np.maximum(potential, 0) * process.live)


def _of_smooth_term(linear: WithResidual) -> Iterator[Variances]:
    if (part := linear.smooth) is None:
        return
    root = covariance_root(part.covariance)
    for columns in in_batches(linear.model, np.arange(len(root))):
        own, coordinates = part.term.reward(root[:, columns]), part.per_mode @ root[:, columns]
        own += _reward_per_offset(linear, linear.process.shape(coordinates) - own)
        yield Variances(_squares(own), _squares(linear.process.basis @ coordinates))


def _of_potential(
    linear: WithResidual, draws: int, rng: np.random.Generator, inverts: bool
) -> Iterator[Variances]:
    process, basis = linear.process, linear.process.basis
    if inverts and process.stencil and (covariance := _selected_inverse(linear)) is not None:
        blocks = _reward_per_offset(linear, process.stencil.blocks)
        potential = process.potential_variances(covariance)
        yield Variances(process.stencil.variances(blocks, covariance), potential)
        return
    for left, right in _covariance_factors(linear, draws, rng):
        first = _reward_per_offset(linear, process.shape(left))
        second = first if right is left else _reward_per_offset(linear, process.shape(right))
        potential = np.einsum("sd,sd->s", basis @ left, basis @ right)
        yield Variances(np.einsum("sad,sad->sa", first, second), potential)


def _selected_inverse(linear: WithResidual) -> sparse.csr_array | None:
    if isinstance(linear.system, FrontalSystem):
        return linear.system.selected_inverse()
    return linear.process.normal_inverse(linear.weigh, linear.model.potential_precision)


def _variance_given_potential(linear: WithResidual) -> np.ndarray:
    """The diagonal of D - D W D, for the reported noise's covariance D and the weights W."""
    own, shared = linear.action_variance, linear.state_variance
    return (own + shared - linear.weights.explained(own, shared)) * linear.process.available


def _reward_per_offset(linear: WithResidual, offset: np.ndarray) -> np.ndarray:
    return linear.noise(reported=True) @ (linear.weigh @ offset)


def _covariance_factors(
    linear: WithResidual, draws: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of blocks whose products left @ right.T sum to the potential's covariance."""
    model, process = linear.model, linear.process
    size = process.n_states
    if size <= MOST_EXACT_STATES and process.method != "iterative":
        start = 0
        for count in batch_sizes(model, size):
            units = np.eye(size, count, -start)
            yield linear.system.solve(units), units
            start += count
        return
    for count in batch_sizes(model, draws):
        noise = linear.weights.noise(count, rng)
        rhs = process.gather(noise) + model.potential_root.T @ rng.standard_normal((size, count))
        scaled = linear.system.solve(rhs, tolerance=DRAW_TOLERANCE) / np.sqrt(draws)
        yield scaled, scaled


def _squares(columns: np.ndarray) -> np.ndarray:
    return np.einsum("...k,...k->...", columns, columns)
