"""Any class and option: replace the inner minimum by its dual, and give the program to Clarabel.

The unknowns are the ratio's coefficients, the flow dropped at each state (which earns the lowest
value) and the flow made there (which costs the highest). Values are the balance's multipliers.
"""

from dataclasses import replace

import clarabel
import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bayes_irl.decisions.pro_rl.regularizer import Quadratic
from bayes_irl.decisions.pro_rl.saddle import Iterate, Saddle

NEWTON_STEPS = 40


def factorisation_work(saddle: Saddle) -> float:
    """Roughly the arithmetic in one interior-point step on tables, from a banded ordering."""
    links = abs(saddle.pairs.shaping)
    graph = sparse.csr_array(links.T @ links + sparse.eye_array(links.shape[1]))
    position = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    first = np.minimum.reduceat(position[graph.indices], graph.indptr[:-1])
    return float(np.sum((position - first) ** 2.0))


def solve_program(saddle: Saddle, tolerance: float, steps: int) -> Iterate:
    """One program for a quadratic regulariser or none, and Newton's method for any other."""
    ones = np.ones(len(saddle.ceiling))
    best = _solve_quadratic(saddle, ones, steps)
    if saddle.regularization == 0:
        return _without_idle_loops(saddle, best, tolerance, steps)
    if isinstance(saddle.regularizer, Quadratic):
        return best
    current, proposal = replace(best, ratio=ones, excess=saddle.imbalance(ones)), best
    for _ in range(min(NEWTON_STEPS, steps)):
        current = _line_search(saddle, current, proposal)
        proposal = _solve_quadratic(saddle, current.ratio, steps)
        before, best = saddle.gap(best), min(best, proposal, key=saddle.gap)
        # The ratio's error is the root of the gap, so go on while the gap falls fast.
        if before <= tolerance and saddle.gap(best) >= before / 2:
            break
    return best


def _without_idle_loops(saddle: Saddle, found: Iterate, tolerance: float, steps: int) -> Iterate:
    """At discount 1 a loop that earns nothing is free. Break such ties in favour of moving on."""
    if saddle.pairs.share @ found.ratio <= 3:
        return found
    charged = replace(saddle.pairs, reward=saddle.pairs.reward - tolerance / 100)
    brisk = _solve_quadratic(replace(saddle, pairs=charged), found.ratio, steps)
    brisk = replace(found, ratio=brisk.ratio, excess=brisk.excess)
    return brisk if saddle.gap(brisk) <= tolerance else found


def _line_search(saddle: Saddle, start: Iterate, end: Iterate) -> Iterate:
    def between(step: float) -> Iterate:
        return replace(
            end,
            ratio=start.ratio + step * (end.ratio - start.ratio),
            excess=start.excess + step * (end.excess - start.excess),
        )

    def loss(step: float) -> float:
        point = between(step)
        return -saddle.lower_bound(point.ratio, point.excess)

    # Stop short of a ratio of 0, where a steep regulariser's expansion is of no use.
    longest = 0.9 if np.any(end.ratio < 0.1 * start.ratio) else 1.0
    return between(min(longest, minimize_scalar(loss, bounds=(0, longest)).x, key=loss))


def _solve_quadratic(saddle: Saddle, around: np.ndarray, steps: int) -> Iterate:
    """Solve with the regulariser expanded to second order at the ratio `around`."""
    pairs, states, count = saddle.pairs, len(saddle.start), len(around)
    curvature = saddle.regularization * saddle.regularizer.curvature(around)
    slope_at_zero = saddle.regularization * saddle.regularizer.slope(around) - curvature * around
    # Flows are counted in average pairs, which keeps the program's numbers near 1.
    share = count * pairs.share
    # A table's unknowns are flows too, since the ratio at a rare pair may be huge.
    unit = share if saddle.ratio_basis is None else np.ones(count)
    values = _matrix(saddle.value_basis, states)
    unknowns = _matrix(saddle.ratio_basis, count)
    ratios = sparse.diags_array(1 / unit) @ unknowns
    flows = sparse.diags_array(share) @ ratios
    hessian = ratios.T @ sparse.diags_array(curvature) @ flows
    linear = np.concatenate(
        [
            (slope_at_zero - pairs.reward) @ flows,
            np.full(states, -saddle.lowest),
            np.full(states, saddle.highest),
        ]
    )
    floors, floor_unit = saddle.floor_weights @ ratios, 1 / (saddle.floor_weights @ (1 / unit))
    identity = sparse.eye_array(states)
    blocks = [  # each row of blocks, times the unknowns, is at most its limit; the first, equal
        ([(pairs.shaping @ values).T @ flows, values.T, -values.T], count * saddle.start @ values),
        ([-unknowns, None, None], np.zeros(count)),
        ([sparse.diags_array(1 / saddle.ceiling) @ ratios, None, None], np.ones(count)),
        ([-sparse.diags_array(floor_unit) @ floors, None, None], -floor_unit * saddle.floor),
        ([None, -identity, None], np.zeros(states)),
        ([None, None, -identity], np.zeros(states)),
    ]
    ends = np.cumsum([len(limit) for _, limit in blocks])
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.max_iter = False, 1, min(steps, 200)
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
    settings.max_step_fraction = 0.9  # the default of 0.99 stalls on 2% of small random problems
    found = clarabel.DefaultSolver(
        sparse.block_diag([sparse.triu(hessian), sparse.csc_array((2 * states,) * 2)], "csc"),
        linear,
        sparse.block_array([row for row, _ in blocks], format="csc"),
        np.concatenate([limit for _, limit in blocks]),
        [clarabel.ZeroConeT(ends[0]), clarabel.NonnegativeConeT(ends[-1] - ends[0])],
        settings,
    ).solve()
    coefficients, dropped, made = np.split(np.array(found.x), [-2 * states, -states])
    balance, at_zero, at_ceiling, at_floor, _ = np.split(np.array(found.z), ends[:4])
    ratio = ratios @ coefficients
    return Iterate(
        value=_value_in_class(saddle, values @ balance),
        ratio=_ratio_in_class(saddle, ratio),
        excess=(dropped - made) / count,
        price=slope_at_zero
        + curvature * ratio
        + (at_ceiling / saddle.ceiling - at_zero * unit) / share,
        floor_price=np.maximum(at_floor, 0) * floor_unit / count,
    )


def _matrix(basis: np.ndarray | None, size: int) -> sparse.csr_array:
    return sparse.eye_array(size, format="csr") if basis is None else sparse.csr_array(basis)


def _value_in_class(saddle: Saddle, value: np.ndarray) -> np.ndarray:
    """Remove the solver's last infeasibility, since the certificate holds only in the class."""
    if saddle.value_basis is None:
        return saddle.clip_value(value)
    middle, radius = (saddle.highest + saddle.lowest) / 2, (saddle.highest - saddle.lowest) / 2
    return middle + (value - middle) / max(1, abs(value - middle).max() / radius)


def _ratio_in_class(saddle: Saddle, ratio: np.ndarray) -> np.ndarray:
    """The same for the ratio, by shrinking towards 1, which lies inside every class."""
    if saddle.ratio_basis is None:
        ratio = np.clip(ratio, 0, saddle.ceiling)
    overshoot = np.concatenate(
        [
            [1],
            1 - ratio,
            (ratio - 1) / (saddle.ceiling - 1),
            (1 - saddle.floor_weights @ ratio) / (1 - saddle.floor),
        ]
    )
    return np.maximum(1 + (ratio - 1) / overshoot.max(), 0)
