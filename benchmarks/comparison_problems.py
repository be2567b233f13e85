"""Simulated schedules of games, with the items' true strengths."""

import numpy as np
import pandas as pd
from scipy.special import expit

LEAGUE_SIZE = 20


def random_pairs(rng, items, games):
    first = rng.integers(items, size=games)
    return first, (first + rng.integers(1, items, games)) % items


def leagues(rng, items, games):
    """Leagues of 20, with 1% of the games between them."""
    first, second = random_pairs(rng, items, games)
    start = first - first % LEAGUE_SIZE
    rival = start + (first + rng.integers(1, LEAGUE_SIZE, games)) % LEAGUE_SIZE
    return first, np.where((rng.random(games) < 0.01) | (rival >= items), second, rival)


def heavy_tails(rng, items, games):
    """A few items play thousands of games, and many play one or two."""
    activity = rng.pareto(1.2, items) + 0.1
    first, second = rng.choice(items, (2, games), p=activity / activity.sum())
    return first, np.where(first == second, (first + 1) % items, second)


def ladder(rng, items, games):
    """Each plays only its ten next in a fixed order, so the graph is a long ring."""
    first = rng.integers(items, size=games)
    return first, (first + rng.integers(1, 11, games)) % items


def matched(rng, items, games):
    """Rivals lie within a fifth of the true ranking, which the prior does not allow for."""
    first, gap = rng.integers(items, size=games), rng.integers(1, items // 5, games)
    gap *= rng.choice([-1, 1], games)
    return first, np.where((first + gap < 0) | (first + gap >= items), first - gap, first + gap)


SCHEDULES = {
    "matched": matched,
    "random": random_pairs,
    "leagues": leagues,
    "heavy": heavy_tails,
    "ladder": ladder,
}


def season(schedule, items, games, spread=1.0, advantage=0.0, seed=0):
    """A table of `home`, `away`, `winner` and `loser`, and the strengths of the items in it."""
    rng = np.random.default_rng(seed)
    strengths = spread * rng.standard_normal(items)
    if schedule == "matched":
        strengths.sort()
    home, away = SCHEDULES[schedule](rng, items, games)
    won = rng.random(games) < expit(strengths[home] - strengths[away] + advantage)
    winner, loser = np.where(won, [home, away], [away, home])
    table = pd.DataFrame({"home": home, "away": away, "winner": winner, "loser": loser})
    return table, pd.Series(strengths)[np.union1d(home, away)]


def centred_draws(posterior):
    """(draws, items) each strength less the mean of all. The base must be the first item."""
    drawn = posterior.draws.posterior["coefficients"][0]
    drawn = np.pad(drawn.drop_sel(feature="advantage", errors="ignore"), [(0, 0), (1, 0)])
    return drawn - drawn.mean(axis=1, keepdims=True)


def covered(lower, upper, truth):
    return float(np.mean((lower < np.asarray(truth)) & (np.asarray(truth) < upper)))
