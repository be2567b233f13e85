"""Simulated schedules of games, with the items' true strengths."""

from functools import partial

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


def window(rng, ratings, games, share):
    """Rivals lie within a `share` of the ranking by some `ratings`."""
    items = len(ratings)
    first = rng.integers(items, size=games)
    gap = rng.integers(1, max(int(items * share), 2), games) * rng.choice([-1, 1], games)
    second = np.where((first + gap < 0) | (first + gap >= items), first - gap, first + gap)
    return np.argsort(ratings)[[first, second]]


def divisions(rng, ratings, games, size, crossing, adjacent=True):
    """Divisions by `ratings`. A share of the games is with the next division, or else with any."""
    items = len(ratings)
    first, anyone = random_pairs(rng, items, games)
    start = first - first % size
    sizes = np.minimum(size, items - start)
    rival = start + (first - start + rng.integers(1, sizes)) % sizes
    beyond = np.where(rival + size < items, rival + size, rival - size)
    second = np.where(rng.random(games) < crossing, beyond if adjacent else anyone, rival)
    return np.argsort(ratings)[[first, second]]


def queue(rng, ratings, games, reach):
    """Some play far more than others. Each meets the nearest to a rating within about `reach`."""
    order, activity = np.argsort(ratings), rng.lognormal(size=len(ratings))
    waiting = np.sort(rng.choice(len(order), 4 * games, p=activity / activity.sum()))
    first, ranked = rng.choice(waiting, games), ratings[order]
    sought = ranked[first] + reach * ratings.std() * rng.standard_normal(games)
    second = waiting[np.minimum(np.searchsorted(ranked[waiting], sought), len(waiting) - 1)]
    return order[[first[first != second], second[first != second]]]


def earlier(rng, strengths, error):
    """Ratings from before the table, off by `error` times the spread."""
    return strengths + error * strengths.std() * rng.standard_normal(len(strengths))


def in_rounds(rng, strengths, games, play, step, blur, hidden=0):
    """Each round pairs neighbours in the standings, after a `blur` of those.

    They are Elo ratings that move by `step`, or without one the wins, as in a Swiss tournament.
    The table lacks the first `hidden` rounds.
    """
    items, rounds = len(strengths), []
    standings = np.zeros(items)
    for _ in range(hidden + 2 * games // items):
        pairs = np.argsort(standings + blur * rng.standard_normal(items)).reshape(-1, 2)
        home, away = rng.permuted(pairs, axis=1).T
        won = play(home, away)
        change = step * (won - expit(standings[home] - standings[away])) if step else won - 0.5
        standings[home] += change
        standings[away] -= change
        rounds.append([home, away, won])
    return np.hstack(rounds[hidden:])


def knockouts(rng, strengths, games, play):
    """One cup after another, each with a new draw."""
    rounds, left = [], []
    while games > 0:
        left = rng.permutation(left if len(left) > 1 else len(strengths))
        half = len(left) // 2
        home, away = left[:half], left[half : 2 * half]
        rounds.append([home, away, won := play(home, away)])
        left, games = np.append(np.where(won, home, away), left[2 * half :]), games - half
    return np.hstack(rounds)


# These ignore the strengths.
BLIND = {"random": random_pairs, "leagues": leagues, "heavy": heavy_tails, "ladder": ladder}
# These follow what was known before the table: the error of those ratings, and the schedule.
SORTED = {
    "matched": (0.0, partial(window, share=0.2)),
    "wide": (0.0, partial(window, share=0.5)),
    "narrow": (0.0, partial(window, share=0.05)),
    "rated": (0.5, partial(window, share=0.1)),
    "vague": (1.5, partial(window, share=0.1)),
    "queue": (0.3, partial(queue, reach=0.4)),
    "classes": (0.6, partial(divisions, size=100, crossing=0.03)),
    "tiers": (0.3, partial(divisions, size=LEAGUE_SIZE, crossing=0.05)),
    "cups": (0.5, partial(divisions, size=LEAGUE_SIZE, crossing=0.02, adjacent=False)),
    "groups": (0.3, partial(divisions, size=6, crossing=0.05)),
}
# These follow the results. A step of 0.18 is Elo's usual 32 points.
ADAPTIVE = {
    "knockout": knockouts,
    "swiss": partial(in_rounds, step=None, blur=0.01),
    "elo": partial(in_rounds, step=0.18, blur=0.1),
    "loose": partial(in_rounds, step=0.18, blur=0.4),
    "ongoing": partial(in_rounds, step=0.18, blur=0.3, hidden=200),
    "jumpy": partial(in_rounds, step=0.4, blur=0.5, hidden=100),
    "young": partial(in_rounds, step=0.18, blur=0.2, hidden=20),
}


def season(schedule, items, games, spread=1.0, advantage=0.0, seed=0):
    """A table of `home`, `away`, `winner` and `loser`, and the strengths of the items in it."""
    rng = np.random.default_rng(seed)
    strengths = spread * rng.standard_normal(items)

    def play(home, away):
        return rng.random(len(home)) < expit(strengths[home] - strengths[away] + advantage)

    if schedule in ADAPTIVE:
        home, away, won = ADAPTIVE[schedule](rng, strengths, games, play)
    else:
        if schedule in SORTED:
            error, pairs = SORTED[schedule]
            home, away = pairs(rng, earlier(rng, strengths, error), games)
        else:
            home, away = BLIND[schedule](rng, items, games)
        won = play(home, away)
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
