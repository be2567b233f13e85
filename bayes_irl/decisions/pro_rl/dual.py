"""Tables with regularisation: maximise over ratios in closed form, then run L-BFGS-B on values.

Nothing is factorised, so memory is linear in the rows however widely the dynamics mix.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import Bounds, minimize

from bayes_irl.decisions.pro_rl.saddle import Iterate, Saddle

STEPS_PER_ROUND = 250


def solve_dual(saddle: Saddle, value: np.ndarray | None, tolerance: float, steps: int) -> Iterate:
    """The best candidate found from `value` within `steps` iterations."""
    if value is None:
        value = np.zeros(len(saddle.start))
        # Weak regularisation leaves the dual nearly piecewise linear: approach it from above.
        for stronger in 10.0 ** -np.arange(1, 7):
            if stronger > 2 * saddle.regularization:
                value = _descend(_with_regularization(saddle, stronger), value, STEPS_PER_ROUND)
    best = _candidate(saddle, saddle.clip_value(value))
    value, best_gap = best.value, saddle.gap(best)
    for done in range(0, steps, STEPS_PER_ROUND):
        if best_gap <= tolerance / 100:
            break
        previous, value = value, _descend(saddle, value, min(STEPS_PER_ROUND, steps - done))
        candidate = _candidate(saddle, value)
        if (gap := saddle.gap(candidate)) < best_gap:
            best, best_gap = candidate, gap
        elif best_gap <= tolerance or np.array_equal(previous, value):
            break
    return best


def _with_regularization(saddle: Saddle, regularization: float) -> Saddle:
    """The problem at another strength, with the net reward at a ratio of 1 unchanged."""
    refund = (regularization - saddle.regularization) * saddle.regularizer.slope(1.0)
    pairs = replace(saddle.pairs, reward=saddle.pairs.reward + refund)
    return replace(saddle, pairs=pairs, regularization=regularization)


def _candidate(saddle: Saddle, value: np.ndarray) -> Iterate:
    advantage = saddle.advantage(value)
    ratio = saddle.best_ratio(advantage)
    return Iterate(value, ratio, saddle.imbalance(ratio), advantage, np.zeros(0))


def _descend(saddle: Saddle, origin: np.ndarray, steps: int) -> np.ndarray:
    """One run of L-BFGS-B on the change from `origin`.

    The line search sees the change in the dual and not the dual itself, whose round-off would
    stop it at half the digits that the certificate needs.
    """
    share, shaping, strength = saddle.pairs.share, saddle.pairs.shaping, saddle.regularization
    at = _candidate(saddle, origin := saddle.clip_value(origin))
    free = saddle.has_action
    # Scale by the Hessian's diagonal. Pairs held at a bound count a little: they may come off it.
    moving = (at.ratio > 0) & (at.ratio < saddle.ceiling)
    response = np.where(moving, 1 / saddle.regularizer.curvature(at.ratio), 0) + 0.02
    diagonal = (share * response) @ shaping.power(2) / strength
    unit = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    # L-BFGS-B takes a first step of length 1, so make that the size of the step expected.
    size = np.linalg.norm((unit * at.excess)[free & ((origin > saddle.lowest) | (at.excess < 0))])
    if size == 0:
        return origin
    unit *= size
    transposed = shaping.T.tocsr()

    def change(step: np.ndarray) -> tuple[float, np.ndarray]:
        move = unit * step
        advantage = at.price - shaping @ move
        ratio = saddle.best_ratio(advantage)
        extra = share * (ratio - at.ratio)
        cost = strength * (share @ saddle.regularizer.change(at.ratio, ratio))
        gradient = unit * (at.excess - transposed @ extra)
        return (at.excess @ move + extra @ advantage - cost) / size**2, gradient / size**2

    bounds = Bounds((saddle.lowest - origin) / unit, free * (saddle.highest - origin) / unit)
    options = {"maxiter": steps, "ftol": 0, "gtol": 1e-7, "maxls": 50}
    found = minimize(
        change, np.zeros(len(origin)), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return saddle.clip_value(origin + unit * found.x)
