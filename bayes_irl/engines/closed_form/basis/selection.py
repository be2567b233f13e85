"""The choice of basis, by how well each candidate predicts held-out episodes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayes_irl.engines.closed_form.basis.likelihood import BasisLikelihood
from bayes_irl.engines.closed_form.basis.policy import Start, find_logits, floored_log_policy
from bayes_irl.linalg.floats import TINY
from bayes_irl.spaces.basis.columns import radial_basis
from bayes_irl.spaces.basis.design import Design, Tick
from bayes_irl.spaces.basis.log import ChoiceArrays, thin
from bayes_irl.spaces.basis.network import average, log_probabilities, train_pair
from bayes_irl.spaces.basis.space import checked, row_by_row
from bayes_irl.spaces.space import StateFunction

SAMPLE_ROWS = 10_000
_MOST_KNOTS, _MOST_UNKNOWNS = 200, 1000
_NETWORK_COLUMNS = 24
_HALF_ROWS = 200_000
# A column with this share of the top relevance counts in full, and none for nothing at all.
_FULL_RELEVANCE, _LEAST_STRETCH = 0.25, 0.05


class Selection(NamedTuple):
    design: Design
    start: Start | None = None  # from any policy that was fitted on the way


def choose_basis(
    choices: ChoiceArrays,
    kind: str | StateFunction,
    rng: np.random.Generator,
    tick: Tick = lambda count: None,
) -> Selection:
    """Radial functions, drawn to the columns that matter, and a network if it beats them."""
    count, dimension = choices.states.shape
    sample = choices.thinned(SAMPLE_ROWS).states
    if callable(kind):
        shape = np.shape(values := row_by_row(kind, sample, "basis"))
        checked(values, sample, "basis", [(len(sample), shape[1] if len(shape) > 1 else 1)])
        basis = radial_basis(choices.states, 1).with_extra(kind, sample)
        return Selection(Design(choices, basis, tick=tick))
    # A little more than the rate at which a twice differentiable policy can be resolved.
    total = choices.counts.sum()
    size = min(16 + 2.2 * total ** (dimension / (4 + dimension)), 4 + total / 10, _MOST_KNOTS)
    size = int(min(size, _MOST_UNKNOWNS / choices.n_actions))
    basis = radial_basis(choices.states, size)
    if kind == "radial" or count < 20 or (kind == "auto" and (dimension < 3 or count < 2000)):
        return Selection(Design(choices, basis, tick=tick))

    first, second = _halves(choices, rng)
    held_out = choices.take(second)
    one, other = train_pair((choices.take(first), held_out), basis, rng, tick)
    network = average(one, other)
    relevance = network.relevance(sample) + TINY
    stretch = np.clip((relevance / relevance.max() / _FULL_RELEVANCE) ** 2, _LEAST_STRETCH, 1.0)
    if stretch.min() < 1:
        basis = radial_basis(choices.states, size, stretch)
    if kind == "auto":
        design = Design(choices, basis, tick=tick)
        half = BasisLikelihood(design, only=np.isin(np.arange(count), first))
        radial = find_logits(half, Start.near(one.logits, design), rng)
        logits = np.vstack([design.values(block, radial.q) for block in design.blocks()])[second]
        gains = log_probabilities(one.logits(held_out.states), held_out)
        gains -= log_probabilities(floored_log_policy(logits), held_out)
        # The network was stopped by these very choices, so a narrow win says little.
        if held_out.counts @ gains < 2 * np.sqrt(held_out.counts @ gains**2):
            return Selection(design, Start(radial.q, radial.sampler))
    # Averaging halves each network's variance, and their shared bias is taken to make that up.
    variance = (one.logits(sample) - other.logits(sample)).var(axis=1, ddof=1).mean() / 2
    basis = replace(basis.with_extra(network, sample, _NETWORK_COLUMNS), extra_variance=variance)
    design = Design(choices, basis, tick=tick)
    return Selection(design, Start.near(network.logits, design))


def _halves(choices: ChoiceArrays, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of two halves of the episodes, or else of 20 stretches of a log that has few."""
    count = len(choices.states)
    groups = np.unique(choices.episodes, return_inverse=True)[1]
    if groups.max() < 20:
        groups = np.arange(count) * 20 // count
    is_first = (rng.permutation(groups.max() + 1) % 2 == 0)[groups]
    halves = map(np.flatnonzero, (is_first, ~is_first))
    return [rows[thin(len(rows), _HALF_ROWS)] for rows in halves]
