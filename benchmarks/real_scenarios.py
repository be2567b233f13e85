"""Simulated problems that break the simple model, as real logs do.

The maps, the missing features and the choices are made here, without the package's own model.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpyro import distributions
from scenarios import EPISODE_STEPS, MISSING_SCALE, Problem, engine, grid
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import Delaunay

import bayes_irl as birl

DISCOUNT, DISCOUNT_SHAPES = 0.95, (18.0, 2.0)
LAPSES, STICKINESS, SLIP = (0.05, 0.2), 1.0, 0.1
PEOPLE, SPREAD = 100, 0.3
COEFFICIENTS = np.array([0.8, -0.5, 0.6, -0.9])


@dataclass(frozen=True)
class RealScenario:
    family: str
    states: int
    steps_a_state: int
    missing: str = "nothing"  # or "white", "smooth", "patchy", "heavy tails" or "confounded"
    expert: str = "logit"  # or "lapses", "greedy", "probit", "sticky" or "unknown discount"
    people: str = "alike"  # or "differ"
    replications: int = 50

    @property
    def has_our_units(self):
        """Otherwise only the coefficients' ratios have a true value."""
        return self.expert not in ("greedy", "probit")


def ring(states, rng):
    places = np.arange(states)
    return walk(sparse.coo_array((np.ones(states), (places, (places + 1) % states))), rng)


def maze(states, rng):
    """A random spanning tree of a square, with a tenth of the other doors open too."""
    cells = np.arange(states, dtype=np.int32).reshape(round(states**0.5), -1)
    doors = np.hstack([[each[:-1].ravel(), each[1:].ravel()] for each in (cells, cells.T)])
    keys = sparse.coo_array((1 + rng.random(doors.shape[1]), tuple(doors)), (states, states))
    return walk(csgraph.minimum_spanning_tree(keys) + (keys > 1.9), rng)


def roads(states, rng, slow=None):
    """Random junctions, each joined to its nearest neighbours."""
    points = rng.random((states, 2))
    corners = Delaunay(points).simplices
    ends = np.unique(np.sort(np.vstack([corners[:, :2], corners[:, 1:], corners[:, ::2]])), axis=0)
    lengths = np.linalg.norm(np.subtract(*points[ends.T]), axis=1)
    links = sparse.coo_array((lengths, tuple(ends.T)), (states, states))
    short = links.multiply(links > 0) - links.multiply(links > np.median(lengths))
    return walk(csgraph.minimum_spanning_tree(links) + short, rng, slow)


def walk(links, rng, slow=None):
    """Stay, or take a link, which sometimes fails. Two features are smooth, and two are patchy."""
    links = sparse.csr_array((links + links.T) > 0)
    states, degrees = links.shape[0], np.diff(links.indptr)
    available = np.arange(degrees.max() + 1) <= degrees[:, None]
    here = np.repeat(np.arange(states)[:, None], available.shape[1], axis=1)
    there = here.copy()
    there[:, 1:][available[:, 1:]] = links.indices
    pairs = np.tile(np.arange(here.size), 2), np.append(there, here)
    moves = sparse.csr_array((np.repeat([1 - SLIP, SLIP], here.size), pairs))
    mdp = birl.MDP(moves, DISCOUNT, available=available)
    shapes = slow or contrast, slow or contrast, patchy, patchy
    features = {f"{each.__name__} {k}": each(links, rng) / 2 for k, each in enumerate(shapes)}
    return mdp, features, COEFFICIENTS


def contrast(links, rng):
    """How much nearer a few shops are than a few others. Unlike a distance, it favours no place."""
    return standard(smooth(links, rng) - smooth(links, rng))


def smooth(links, rng):
    """The distance to the nearest of a few hazards."""
    return standard(csgraph.dijkstra(links, False, sources(links, 3, rng), min_only=True))


def patchy(links, rng):
    """A value for each of some regions."""
    centres = sources(links, max(8, links.shape[0] // 25), rng)
    nearest = csgraph.dijkstra(links, False, centres, True, min_only=True)[2]
    return standard(rng.normal(size=links.shape[0])[nearest])


def sources(links, count, rng):
    return rng.choice(links.shape[0], count, replace=False)


def standard(values):
    return (values - values.mean()) / values.std()


FAMILIES = {
    "grid": lambda states, rng: grid(states, DISCOUNT, rng),
    "engine": lambda states, rng: engine(states, DISCOUNT, rng),
    "ring": ring,
    "maze": maze,
    "roads": roads,
}
MISSING = {
    "nothing": lambda links, rng: np.zeros(links.shape[0]),
    "white": lambda links, rng: rng.normal(size=links.shape[0]),
    "heavy tails": lambda links, rng: rng.standard_t(3, links.shape[0]) / np.sqrt(3),
    "smooth": smooth,
    "patchy": patchy,
    "confounded": smooth,
}


def simulate(scenario: RealScenario, seed: int) -> Problem:
    rng = np.random.default_rng([seed, scenario.states, scenario.steps_a_state, 1])
    # The outskirts are far from everything, so distances are related to each other.
    related = [smooth] * (scenario.missing == "confounded")
    mdp, features, coefficients = FAMILIES[scenario.family](scenario.states, rng, *related)
    design = np.stack([mdp.pair_array(each, name) for name, each in features.items()], axis=2)
    pair, to = mdp.transitions.nonzero()
    links = sparse.csr_array((np.ones(len(to)), (pair // mdp.n_actions, to))) > 0
    missing = MISSING_SCALE * MISSING[scenario.missing](links, rng)[:, None]

    truth, keywords, world = {}, {}, mdp
    if scenario.expert == "unknown discount":
        truth["discount"] = np.array([rng.beta(*DISCOUNT_SHAPES)])
        world = mdp.replace(discount=truth["discount"][0])
        keywords["discount_prior"] = distributions.Beta(*DISCOUNT_SHAPES)
    lapse = rng.uniform(*LAPSES) * (scenario.expert in ("lapses", "greedy"))
    sharpness = 1e4 if scenario.expert == "greedy" else 1

    def logits(own):
        solved = world.solve(sharpness * (design @ own + missing) * mdp.available).policy
        return np.where(mdp.available, np.log(solved + 1e-300), -np.inf)

    own = coefficients[None]
    if scenario.people == "differ":
        own = coefficients * (1 + SPREAD * rng.normal(size=(PEOPLE, len(coefficients))))
    episodes = scenario.steps_a_state * scenario.states // EPISODE_STEPS
    demos = log_of(mdp, np.array(list(map(logits, own))), scenario.expert, lapse, episodes, rng)
    truth["coefficients"] = coefficients
    if scenario.has_our_units and scenario.expert != "sticky":
        uniform = mdp.available / mdp.available.sum(axis=1, keepdims=True)
        truth["policy"] = (1 - lapse) * np.exp(logits(coefficients)) + lapse * uniform
        truth["reward"] = (design @ coefficients + missing) * mdp.available
    if lapse:
        truth["lapse"] = np.array([lapse])
    return Problem(demos, mdp, features, truth, keywords)


def log_of(mdp, logits, expert, lapse, episodes, rng):
    """`logits` are (people, S, A)."""
    person = np.arange(episodes) % len(logits)
    state, last = rng.integers(mdp.n_states, size=episodes), np.full(episodes, -1)
    ends, rows = np.cumsum(mdp.transitions.data), []
    for step in range(EPISODE_STEPS):
        appeal = logits[person, state]
        noise = rng.normal if expert == "probit" else rng.gumbel
        if expert == "sticky":
            appeal = appeal + STICKINESS * (np.arange(mdp.n_actions) == last[:, None])
        slipped = np.where(mdp.available[state], 0, -np.inf)
        appeal = np.where(rng.random((episodes, 1)) < lapse, slipped, appeal)
        last = np.argmax(appeal + noise(size=appeal.shape), axis=1)
        columns = {"person": person, "episode": np.arange(episodes), "step": step}
        rows.append(pd.DataFrame(columns | {"state": state, "action": last}))
        first = mdp.transitions.indptr[state * mdp.n_actions + last]
        drawn = np.append(0, ends)[first] + rng.random(episodes)
        state = mdp.transitions.indices[np.searchsorted(ends, drawn)]
    frame = pd.concat(rows, ignore_index=True)
    for name, labels in (("state", mdp.states), ("action", mdp.actions)):
        frame[name] = labels.to_flat_index()[frame[name]]
    who = "person" if len(logits) > 1 else None
    return birl.Demonstrations(frame, episode="episode", step="step", person=who)
