"""What a league's bands lack under sampling weights, as in `people/sampling.py` but sparse."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from bayes_irl.engines.closed_form.league.league import League
from bayes_irl.engines.closed_form.people.panel import Panel
from bayes_irl.linalg.floats import TINY


def lacking_scores(league: League, mean: np.ndarray) -> sparse.csr_array | None:
    """A root (people, unknowns) of the score's variance beyond the information, if there is any.

    Heavy people add to it and light ones take away. Bands may only widen, so a heavy one counts
    as far as the light ones leave something over at the same items.
    """
    log, space, odds = league.demos.to_log(), league.space, league.odds.matrix
    if log.weight is None or not np.ptp(log.weight):
        return None
    pair, _ = league.demos.check_choices(space.states, space.actions, space.available)
    panel = Panel.of(log, np.arange(len(pair)), pair, space.available.shape)
    chances = expit(odds @ mean)
    scores = (panel.counts[:, ::2] * (1 - chances) - panel.counts[:, 1::2] * chances) @ odds
    excess, squares = panel.weights * (panel.sampling - 1), scores.power(2)
    heavy = np.maximum(excess, 0)
    left = np.maximum(excess @ squares, 0) / (heavy @ squares + TINY)
    counted = heavy * (squares @ left) / (squares.sum(axis=1) + TINY)
    return sparse.csr_array(scores * np.sqrt(counted)[:, None])[counted > 0]
