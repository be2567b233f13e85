"""A model of the moves with few parameters for each action: it shifts where a shared drift leads.

The drift and the shifts are constant, affine or curved, as the moves ask, and the noise is the
same throughout. Long tails are drawn in first, so that a price can move by a share of itself.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.spatial import KDTree

from bayes_irl.linalg.floats import TINY
from bayes_irl.linalg.shrinkage import RegressionErrors, shrunk
from bayes_irl.spaces.basis.columns import Basis
from bayes_irl.spaces.basis.design import Design
from bayes_irl.spaces.basis.grams import weighted_gram
from bayes_irl.spaces.basis.log import Moves, thin
from bayes_irl.spaces.space import StateFunction

_MOST_MOVES = 60_000
# Enough of them to show where the noise is large.
_NOISE_ROWS = 5000
_STATES = 3000
# Each meets a shock for every two knots, since a finer basis sees more of the noise's shape. A
# large basis stops at so many kernels a state, over all actions, and so may get only the fewest.
_KNOTS_PER_SHOCK, _MOST_KERNELS, _FEWEST_SHOCKS = 2, 6400, 8
# Multiples of the golden ratio fill the unit interval evenly, however few are taken.
_GOLDEN = (5**0.5 - 1) / 2
_RANGE_FACTORS = np.array([1.0, 3.0, 1000.0])  # from the basis's own tails to none drawn in


class Shifts(NamedTuple):
    scaler: Basis  # standardises the states for the model
    drifts: np.ndarray  # (A, 1 + d + k - 1, d): on the affine and then the curved regressors
    residuals: np.ndarray  # (n, d)
    counts: np.ndarray  # (n,)

    def regressors(self, states: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """What the `drifts` multiply, at states where the radial functions are `columns`."""
        return np.hstack([_affine(self.scaler.standardised(states)), columns[:, 1:]])


def shifted_columns(
    moves: list[Moves], design: Design, is_terminal: StateFunction, rng: np.random.Generator
) -> np.ndarray:
    """(A, m, m): from f to E[f(s') | s] under each action, if only `is_terminal` ends episodes."""
    basis, radial = design.basis, design.basis.radial_part()
    matrices = np.zeros((len(moves), basis.size, basis.size))
    if all(each.ended.all() for each in moves):
        return matrices
    shifts = fit_shifts(moves, radial, is_terminal, design.basis_at)
    # Knots join the logged states, to hold the fit where those are few.
    states = np.vstack([design.choices.thinned(_STATES).states, basis.knot_states()])
    states = states[_neighbourly(radial.scaled(states))]
    columns = radial(states)
    regressors = shifts.regressors(states, columns)
    count = min(radial.size // _KNOTS_PER_SHOCK, _MOST_KERNELS // (radial.size * len(moves)))
    # The actions meet the same shocks, so chance does not part them.
    shocks = _stratified_shocks(shifts, max(count, _FEWEST_SHOCKS), len(states), rng)
    # The user's functions may be undefined at made-up states, so their radial fit stands in.
    own, others = np.split(design.sample.columns[:, : basis.size], [radial.size], axis=1)
    # The cut keeps it from swinging at knots that the sample misses.
    stand_in = np.hstack([np.eye(radial.size), np.linalg.lstsq(own, others, rcond=1e-3)[0]])
    for matrix, drift in zip(matrices, shifts.drifts, strict=True):
        drawn = shifts.scaler.in_own_units(regressors @ drift + shocks)
        reached = sum(radial(each) * ~is_terminal(each)[:, None] for each in drawn) / len(drawn)
        matrix[: radial.size] = design.project(columns.T @ columns, columns.T @ reached) @ stand_in
    return matrices


def _stratified_shocks(
    shifts: Shifts, count: int, n_states: int, rng: np.random.Generator
) -> np.ndarray:
    """(count, n_states, d): for each state, a residual from each of `count` equally likely strata.

    Successive states take far-apart places within a stratum, so their errors cancel if they are
    neighbours. Independent draws would err as much as a long log does, unknown to the bands.
    """
    order = _neighbourly(shifts.residuals * shifts.scaler.stretch)
    residuals, shares = shifts.residuals[order], shifts.counts[order] / shifts.counts.sum()
    within = (rng.random((count, 1)) + _GOLDEN * np.arange(n_states)) % 1
    shocks = residuals[np.cumsum(shares)[:-1].searchsorted((np.c_[:count] + within) / count)]
    # They sum to 0 at each state, and get back the variance which that takes.
    shocks -= shocks.mean(axis=0)
    variances = shares @ (residuals - shares @ residuals) ** 2
    return shocks * np.sqrt(variances / (shocks.var(axis=(0, 1)) + TINY))


def _neighbourly(points: np.ndarray) -> np.ndarray:
    """An order of points (n, d) in which any stretch lies close together: a k-d tree's leaves."""
    return KDTree(points).indices


def fit_shifts(
    moves: list[Moves], radial: Basis, is_terminal: StateFunction, held: StateFunction | None = None
) -> Shifts:
    """Any `held` columns, which begin with the `radial` ones, spare working those out."""
    starts, ends, counts, actions = _shown(moves, is_terminal)
    curved, contrasts = (held or radial)(starts)[:, 1 : radial.size], helmert(len(moves)).T
    levels, edges = contrasts[actions], actions.searchsorted(range(len(moves) + 1))
    parts = list(map(slice, edges, edges[1:]))
    grams = [weighted_gram(curved[rows], counts[rows]) for rows in parts]
    inverse = _pseudoinverse(gram := np.sum(grams, axis=0))

    def uncurved(*arrays: np.ndarray) -> list[np.ndarray]:
        """By Frisch and Waugh's theorem, a regression among these has `curved` free beside it."""
        joined = np.hstack(arrays)
        joined -= curved @ (inverse @ (curved.T @ (counts[:, None] * joined)))
        return np.split(joined, np.cumsum([each.shape[1] for each in arrays[:-1]]), axis=1)

    scaler = _likeliest_scaler(radial, starts, ends, levels, counts, uncurved)
    now, after = scaler.standardised(starts), scaler.standardised(ends)
    affine, smooth = _affine(now), radial.covariance(np.median(radial.lengths))[1:, 1:]
    slopes = (now[:, :, None] * levels[:, None]).reshape(len(now), -1)

    # Slopes and levels are shrunk apart, since most actions have the one without the other.
    shared, by_level, by_slope, target = uncurved(affine, levels, slopes, after)
    on_slopes = _fit(by_slope, target, counts, free=np.hstack([shared, by_level]))
    on_levels = _fit(by_level, target - by_slope @ on_slopes, counts, free=shared)
    after = after - slopes @ on_slopes - levels @ on_levels
    bends = _fit(curved, after, counts, smooth, gram, free=affine)
    drift = np.vstack([_least_squares(affine, after - curved @ bends, counts), bends])
    residuals = after - affine @ drift[: affine.shape[1]] - curved @ bends

    drifts = np.tile(drift, (len(moves), 1, 1))
    shifts = np.vstack([on_levels, on_slopes]).reshape(affine.shape[1], len(moves) - 1, -1)
    drifts[:, : affine.shape[1]] += np.einsum("ac,icj->aij", contrasts, shifts)
    for action in np.unique(actions):
        rows = parts[action]
        own = _fit(curved[rows], residuals[rows], counts[rows], smooth, grams[action])
        drifts[action, affine.shape[1] :] += own
        residuals[rows] -= curved[rows] @ own
    return Shifts(scaler, drifts, residuals, counts)


def showing(moves: list[Moves], is_terminal: StateFunction) -> list[np.ndarray]:
    """Which of each action's moves show where they led.

    Without the moves into terminal states, the drift would seem to turn back at their edge. But
    such states are a mere code, such as -999, if they lie much farther than any other move goes.
    """
    lengths = [np.abs(each.next_states - each.states) for each in moves]
    going_on = [length[~each.ended] for length, each in zip(lengths, moves, strict=True)]
    reach = 2 * np.vstack(going_on).max(axis=0, initial=0)
    return [
        ~ended | (ended.any() and (length <= reach).all() and is_terminal(after))
        for length, (_, after, ended, _) in zip(lengths, moves, strict=True)
    ]


def _shown(moves: list[Moves], is_terminal: StateFunction) -> tuple[np.ndarray, ...]:
    """States, next states, counts and actions of a sample of the moves that show where they led."""
    parts = []
    for action, shows in enumerate(showing(moves, is_terminal)):
        states, after, _, counts = moves[action]
        rows = np.flatnonzero(shows)[thin(shows.sum(), _MOST_MOVES // len(moves))]
        parts.append((states[rows], after[rows], counts[rows], np.full(len(rows), action)))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _likeliest_scaler(
    basis: Basis,
    starts: np.ndarray,
    ends: np.ndarray,
    levels: np.ndarray,
    counts: np.ndarray,
    uncurved: Callable[..., list[np.ndarray]],
) -> Basis:
    """Draw in each column's tails as far as makes its noise most nearly normal and even."""
    ranges = _RANGE_FACTORS[:, None] * basis.linear_range
    now, after = (
        np.hstack([replace(basis, linear_range=each).standardised(states) for each in ranges])
        for states in (starts, ends)
    )
    inputs, targets = uncurved(np.hstack([_affine(now), levels]), after)
    squares = counts @ _unexplained(inputs, targets, counts) ** 2
    log_jacobian = -np.average(np.log(np.cosh(after / ranges.ravel())), axis=0, weights=counts)
    scores = (log_jacobian - np.log(squares + TINY) / 2).reshape(ranges.shape)
    return replace(basis, linear_range=_RANGE_FACTORS[scores.argmax(axis=0)] * basis.linear_range)


def _affine(states: np.ndarray) -> np.ndarray:
    return np.pad(states, [(0, 0), (1, 0)], constant_values=1.0)


def _fit(
    inputs: np.ndarray,
    targets: np.ndarray,
    counts: np.ndarray,
    prior: np.ndarray | None = None,
    gram: np.ndarray | None = None,
    free: np.ndarray | None = None,
) -> np.ndarray:
    """The shrunk coefficients of `inputs`, beside any regressors `free` that are not shrunk."""
    gram = weighted_gram(inputs, counts) if gram is None else gram
    prior = np.eye(len(gram)) if prior is None else prior
    rows = thin(len(counts), _NOISE_ROWS)
    sample = inputs[rows]
    if free is not None:
        targets, overlap = _unexplained(free, targets, counts), _least_squares(free, inputs, counts)
        gram = gram - overlap.T @ weighted_gram(free, counts) @ overlap
        sample -= free[rows] @ overlap
    # Taken without the fit, since that of a few moves would leave no residuals.
    errors = targets[rows] * np.sqrt(counts[rows] * counts.sum() / counts[rows].sum())[:, None]
    cross = inputs.T @ (counts[:, None] * targets)
    return shrunk(gram, cross, prior, RegressionErrors(sample, errors, counts.sum()), alike=False)


def _unexplained(inputs: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return targets - inputs @ _least_squares(inputs, targets, counts)


def _least_squares(inputs: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return _pseudoinverse(weighted_gram(inputs, counts)) @ ((counts[:, None] * inputs).T @ targets)


def _pseudoinverse(gram: np.ndarray) -> np.ndarray:
    return np.linalg.pinv(gram, 1e-10, hermitian=True)
