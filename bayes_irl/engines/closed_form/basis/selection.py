"""The choice of basis, by how well each candidate predicts held-out episodes."""

from dataclasses import replace

import numpy as np

from bayes_irl.engines.closed_form.basis.policy import fit_softmax
from bayes_irl.linalg.floats import TINY
from bayes_irl.spaces.basis.columns import Basis, radial_basis
from bayes_irl.spaces.basis.design import Design, Tick
from bayes_irl.spaces.basis.log import ChoiceArrays
from bayes_irl.spaces.basis.network import average, log_probabilities, train_pair
from bayes_irl.spaces.basis.space import checked, row_by_row
from bayes_irl.spaces.space import StateFunction

SAMPLE_ROWS = 10_000
_MOST_KNOTS, _MOST_UNKNOWNS = 200, 1000
_NETWORK_COLUMNS = 24
_HALF_ROWS = 200_000
# A column with this share of the top relevance counts in full, and none for nothing at all.
_FULL_RELEVANCE, _LEAST_STRETCH = 0.25, 0.05


def choose_basis(
    choices: ChoiceArrays,
    kind: str | StateFunction,
    rng: np.random.Generator,
    tick: Tick = lambda count: None,
) -> Basis:
    """Radial functions, drawn to the columns that matter, and a network if it beats them."""
    count, dimension = choices.states.shape
    sample = choices.thinned(SAMPLE_ROWS).states
    if callable(kind):
        shape = np.shape(values := row_by_row(kind, sample, "basis"))
        checked(values, sample, "basis", [(len(sample), shape[1] if len(shape) > 1 else 1)])
        return radial_basis(choices.states, 1).with_extra(kind, sample)
    # A little more than the rate at which a twice differentiable policy can be resolved.
    total = choices.counts.sum()
    size = min(16 + 2.2 * total ** (dimension / (4 + dimension)), 4 + total / 10, _MOST_KNOTS)
    size = int(min(size, _MOST_UNKNOWNS / choices.n_actions))
    basis = radial_basis(choices.states, size)
    if kind == "radial" or count < 20 or (kind == "auto" and (dimension < 3 or count < 2000)):
        return basis

    first, second = halves = _halves(choices, rng)
    one, other = train_pair(halves, basis, rng, tick)
    network = average(one, other)
    relevance = network.relevance(sample) + TINY
    stretch = np.clip((relevance / relevance.max() / _FULL_RELEVANCE) ** 2, _LEAST_STRETCH, 1.0)
    if stretch.min() < 1:
        basis = radial_basis(choices.states, size, stretch)
    if kind == "auto":
        radial = fit_softmax(Design(first, basis, tick=tick), rng)
        gains = log_probabilities(one.logits(second.states), second)
        gains -= log_probabilities(radial.log_probabilities(second.states), second)
        # The network was stopped by these very choices, so a narrow win says little.
        if second.counts @ gains < 2 * np.sqrt(second.counts @ gains**2):
            return basis
    # Averaging halves each network's variance, and their shared bias is taken to make that up.
    variance = (one.logits(sample) - other.logits(sample)).var(axis=1, ddof=1).mean() / 2
    return replace(basis.with_extra(network, sample, _NETWORK_COLUMNS), extra_variance=variance)


def _halves(choices: ChoiceArrays, rng: np.random.Generator) -> tuple[ChoiceArrays, ChoiceArrays]:
    """Split the episodes in two, or else 20 stretches of a log that has few."""
    count = len(choices.states)
    groups = np.unique(choices.episodes, return_inverse=True)[1]
    if groups.max() < 20:
        groups = np.arange(count) * 20 // count
    is_first = (rng.permutation(groups.max() + 1) % 2 == 0)[groups]
    first, second = (choices.take(np.flatnonzero(rows)) for rows in (is_first, ~is_first))
    return first.thinned(_HALF_ROWS), second.thinned(_HALF_ROWS)
