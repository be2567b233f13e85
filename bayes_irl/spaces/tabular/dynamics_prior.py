"""The centre and the weight of the Dirichlet prior on each pair's next state, learnt from the log.

Everything here is fitted by second moments, and a pair's centre never uses the pair's own moves.
That makes the estimate the best linear predictor of the true dynamics, Dirichlet or not. Any other
shrinkage would bias the coefficients.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from bayes_irl.linalg.floats import TINY

# In moves. A centre may by chance seem to fit perfectly, or to be worse than none.
LEAST_WEIGHT, MOST_WEIGHT = 0.01, 100
# A state that more states than this lead to is a hub, and says little about where it leads back.
MOST_SOURCES = 12
# The weight on a jump to anywhere where moves are local, and the guesses' misses are close by.
LOCAL_DOUBT = 0.001
MOST_PATTERNS = 8
LEAST_PATTERN_SHARE = 0.01
# Of a guess's log weight. The upper bound keeps some chance of a move that nothing has hinted at.
MIX_BOUNDS = -9, 7
# What other actions did may not take a next state under this share of its chance, nor under 0.
LEAST_KEPT = 0.05


class Centre(NamedTuple):
    """For each pair, the distribution `near + far * arrivals`."""

    near: sparse.csr_array  # (S·A, S)
    far: np.ndarray  # (S·A,)
    arrivals: np.ndarray  # (S,): where any move leads


def scale_rows(matrix: sparse.sparray, factors: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(factors, dtype=float) @ matrix)


def normalise_rows(matrix: sparse.sparray) -> sparse.csr_array:
    return scale_rows(matrix, 1 / np.maximum(matrix.sum(axis=1), TINY))


def state_sums(counts: sparse.csr_array) -> sparse.csr_array:
    """The (S, S·A) matrix that sums each state's pairs."""
    pairs, states = counts.shape
    return sparse.kron(sparse.eye_array(states), np.ones((1, pairs // states)), "csr")


def first_centre(counts: sparse.csr_array, support: sparse.csr_array | None, learn: bool) -> Centre:
    """For each action, the mix of a few guesses that best predicts its moves.

    The guesses are where the action led from other states, and how far it moved them along the
    order of the states. With a support there is the uniform distribution on it, which stands alone
    unless told to `learn`. Without one there are where the state's other actions led, the states
    that led to it, the state itself, and anywhere.
    """
    moves, by_state = counts.sum(axis=1), state_sums(counts)
    n_actions = counts.shape[0] // counts.shape[1]
    # Each pair has about one vote. By raw counts, the favourite actions would set the prior, and
    # the rare ones would seem to lead to better places than they do.
    votes = scale_rows(counts, 1 / (moves + 1))
    arrivals = votes.sum(axis=0) + 0.5
    arrivals /= arrivals.sum()
    guesses = [_from_other_states(votes, n_actions, relative) for relative in (False, True)]
    if support is None:
        others = _over_other_actions(by_state, votes)
        sources = sparse.csr_array((by_state @ counts).T > 0, dtype=float)
        sources = sources - sparse.diags_array(sources.diagonal())
        sources = scale_rows(sources, (sources.sum(axis=1) <= MOST_SOURCES).astype(float))
        guesses += [others, by_state.T @ sources, by_state.T]
        fallback = sparse.csr_array(counts.shape)
    else:
        allowed = sparse.csr_array(support != 0, dtype=float)
        guesses, fallback = [guess * allowed * learn for guess in guesses], normalise_rows(allowed)

    guesses = [sparse.csr_array(guess) for guess in guesses]
    anywhere = arrivals * (support is None)
    mix = _best_mix(counts, [*guesses, fallback], anywhere, n_actions)
    near = fallback + sum(map(scale_rows, guesses, mix.T))
    far = np.full(len(moves), float(support is None))
    if support is None and _moves_are_local(by_state @ counts, arrivals):
        far[near.sum(axis=1) > 0] = LOCAL_DOUBT
    scale = 1 / np.maximum(near.sum(axis=1) + far, TINY)
    return Centre(scale_rows(near, scale), far * scale, arrivals)


def _moves_are_local(links: sparse.csr_array, arrivals: np.ndarray) -> bool:
    """Whether linked states are also joined by a short detour, far more often than by chance."""
    both_ways = sparse.triu(links + links.T, 1, "csr")
    both_ways = sparse.csr_array(both_ways + both_ways.T > 0, dtype=float)
    ordinary = sparse.diags_array((both_ways.sum(axis=1) <= MOST_SOURCES).astype(float))
    graph = sparse.csr_array(ordinary @ both_ways @ ordinary)
    if graph.nnz < both_ways.nnz / 2 or graph.nnz == 0:
        return False
    degree, (start, end) = graph.sum(axis=1), graph.nonzero()
    two = graph @ graph
    walks = two + two @ graph
    # Three steps can also go back and forth along a link, and those walks are no detour.
    detoured = np.mean(walks[start, end] > degree[start] + degree[end] - 1)
    return bool(detoured - np.mean(((walks > 0) @ arrivals)[start]) > 0.25)


def _from_other_states(votes: sparse.csr_array, n_actions: int, relative: bool) -> sparse.csr_array:
    """Each action's common destinations, or with `relative` its common changes of position."""
    size, cast = votes.shape[1], votes.tocoo()
    state, action = np.divmod(cast.row, n_actions)
    keys = size + cast.col - relative * state
    pairs, targets, tallies = [], [], []
    for each in range(n_actions):
        tally = np.bincount(keys[action == each], cast.data[action == each], 2 * size)
        common = np.argsort(-tally, kind="stable")[:MOST_PATTERNS]
        by_chance = 2 + 3 * tally.sum() / size
        common = common[tally[common] > max(by_chance, LEAST_PATTERN_SHARE * tally.sum())]
        target = common - size + relative * np.arange(size)[:, None]
        origin, pattern = np.nonzero((target >= 0) & (target < size))
        pairs.append(origin * n_actions + each)
        targets.append(target[origin, pattern])
        tallies.append(tally[common][pattern])
    places = np.concatenate(pairs), np.concatenate(targets)
    found = sparse.csr_array((np.concatenate(tallies), places), shape=votes.shape)
    found = found - votes * (found > 0)
    totals = np.bincount(action, cast.data, n_actions) + 1
    return scale_rows(found, np.tile(1 / totals, size))


def _best_mix(
    counts: sparse.csr_array, guesses: list[sparse.csr_array], anywhere: np.ndarray, n_actions: int
) -> np.ndarray:
    """Each pair's weights on the guesses, beside 1 on the last guess plus `anywhere`."""
    tried = np.flatnonzero(counts.sum(axis=1))
    rows = [guess[tried] for guess in guesses]
    last = np.eye(len(rows))[-1][:, None]

    def products(matrix: sparse.csr_array) -> np.ndarray:
        return np.array([(matrix * row).sum(axis=1) for row in rows]) + last * (matrix @ anywhere)

    sizes = np.array([row.sum(axis=1) for row in rows]) + last * anywhere.sum()
    overlaps, gram = products(normalise_rows(counts[tried])), np.array([*map(products, rows)])
    gram[-1] += np.array([row @ anywhere for row in rows]) + last * (anywhere @ anywhere)

    def best(chosen: np.ndarray, start: np.ndarray) -> np.ndarray:
        size, overlap, products = sizes[:, chosen], overlaps[:, chosen], gram[..., chosen]

        def misfit(logs: np.ndarray) -> float:
            mix = np.exp(np.append(logs, 0))
            totals = mix @ size
            squares = np.tensordot(np.outer(mix, mix), products, 2) / totals**2
            # A slight pull towards the start settles the mix where the log says nothing.
            pull = 0.01 * np.sum((logs - start) ** 2)
            return float(np.sum(squares - 2 * (mix @ overlap) / totals) + pull)

        return optimize.minimize(misfit, start, bounds=[MIX_BOUNDS] * len(start)).x

    shared = best(np.ones(len(tried), bool), np.zeros(len(rows) - 1))
    # An action that was never tried has only the last guess.
    mixes = [
        np.exp(best(chosen, shared)) * chosen.any()
        for chosen in tried % n_actions == np.arange(n_actions)[:, None]
    ]
    return np.tile(mixes, (counts.shape[1], 1))


def fit_weight(counts: sparse.csr_array, centre: Centre) -> np.ndarray:
    """The Dirichlet weights (S·A,) that give each action's pairs their distance from the centre."""
    n_states, n_actions = counts.shape[1], counts.shape[0] // counts.shape[1]
    repeated = np.flatnonzero(counts.sum(axis=1) > 1)
    counts, near, far = counts[repeated], centre.near[repeated], centre.far[repeated]
    moves, arrivals = counts.sum(axis=1), centre.arrivals
    overlap = ((counts * near).sum(axis=1) + far * (counts @ arrivals)) / moves
    square = (
        (near * near).sum(axis=1) + 2 * far * (near @ arrivals) + far**2 * (arrivals @ arrivals)
    )
    # The chance that two moves of one pair agree gives that distance without bias.
    agreeing = ((counts * counts).sum(axis=1) - moves) / (moves * (moves - 1))
    distance, room = (
        np.bincount(repeated % n_actions, each, n_actions)
        for each in (agreeing - 2 * overlap + square, 1 - square)
    )
    # Made-up pairs settle it where the log says little: one of weight 1, three like all the rest.
    shared = (distance.sum() + 0.5) / (room.sum() + 1)
    share = (distance + 0.5 + 3 * shared) / (room + 4)
    return np.tile(np.clip(1 / np.maximum(share, TINY) - 1, LEAST_WEIGHT, MOST_WEIGHT), n_states)


def follow_other_actions(counts: sparse.csr_array, centre: Centre) -> Centre:
    """Move each pair's centre by how its state's other actions departed from theirs.

    A state's actions may lead to the same places, or to different ones as on a grid. One
    correlation, learnt from the log, covers both.
    """
    moves, by_state, weight = counts.sum(axis=1), state_sums(counts), fit_weight(counts, centre)
    near, tried = normalise_rows(centre.near), (moves > 0).astype(float)
    reach = sparse.csr_array(near > 0, dtype=float)
    departures = normalise_rows(counts) * reach - scale_rows(centre.near, tried)
    spread = np.sqrt(np.maximum(1 - (near * near).sum(axis=1), 0) / (weight + 1)) * tried
    together = (departures * _over_other_actions(by_state, departures)).sum()
    correlation = together / (spread @ _over_other_actions(by_state, spread) + 1)
    other_actions = max(len(moves) // by_state.shape[0] - 1, 1)
    # Just inside the range in which the actions' correlation matrix is positive definite.
    correlation = np.clip(correlation, -0.96 / other_actions, 0.95)
    trust = moves / ((1 - correlation) * moves + weight)
    share = correlation / (1 + correlation * _over_other_actions(by_state, trust))
    moved = scale_rows(_over_other_actions(by_state, scale_rows(departures, trust)), share) * reach
    near = normalise_rows((centre.near + moved).maximum(LEAST_KEPT * centre.near))
    return centre._replace(near=scale_rows(near, 1 - centre.far))


def _over_other_actions[Values: (np.ndarray, sparse.csr_array)](
    by_state: sparse.csr_array, values: Values
) -> Values:
    return by_state.T @ (by_state @ values) - values
