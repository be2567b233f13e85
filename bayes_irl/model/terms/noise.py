"""The soft Bellman residual: the part of the reward that the features leave unexplained."""

from collections.abc import Callable
from dataclasses import dataclass

from bayes_irl.data.argument_types import Values
from bayes_irl.data.checking import type_checked
from bayes_irl.model.priors import GivenScale, read_scale
from bayes_irl.model.terms.term import Term
from bayes_irl.spaces.space import PairValues, Space


@dataclass(frozen=True, eq=False)
class StateNoise(Term):
    """A value for each state, which its actions share. It is smooth where the space is."""


@dataclass(frozen=True, eq=False)
class PairNoise(Term):
    """A value for each state and action, whose variance is divided by any `weights`."""

    weights: PairValues | None = None


@type_checked
@dataclass(frozen=True)
class Residual:
    """The part of the reward that the features leave unexplained.

    `state` is the standard deviation of a term that a state's actions share, and `action` that of
    a term for each pair, both in the reward's units. Each is a number (fixed), a NumPyro
    distribution (learnt), or "learnt", which is `HalfNormal(temperature)`. `weights` (S, A)
    divide the variance of the per-pair term.

    >>> Residual(state=0.0, action=1.0)
    Residual(state=0.0, action=1.0, weights=None)
    """

    state: GivenScale = "learnt"
    action: GivenScale = "learnt"
    weights: Values | Callable | None = None


def noise_terms(space: Space, residual: Residual) -> tuple[StateNoise, PairNoise]:
    state = read_scale("state", residual.state, space, "Residual(state=...)")
    action = read_scale("action", residual.action, space, "Residual(action=...)")
    weights = None if residual.weights is None else space.checked_weights(residual.weights)
    return StateNoise("state", (state,)), PairNoise("action", (action,), weights)
