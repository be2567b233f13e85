"""From weighted rows to a policy, its certificate and its coverage."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from bayes_irl.decisions.pro_rl.regularizer import Quadratic, Regularizer
from bayes_irl.decisions.pro_rl.rows import Pairs, Rows
from bayes_irl.decisions.pro_rl.saddle import Iterate, Saddle
from bayes_irl.decisions.pro_rl.search import FIRST_RATIO_BOUND, NEGLIGIBLE, find_saddle
from bayes_irl.errors import FitWarning, InputError, warn

LONGEST_EPISODES = 1000  # at discount 1, as a multiple of the logged length


@dataclass(frozen=True)
class Coverage:
    """How well the logs support the new policy.

    Attributes:
        largest_ratio: The most that the policy leans on any logged pair.
        effective_sample_size: (Σw)² / Σw² over the steps that fitted the ratio.
        sample_size: The number of those steps.
        uncovered: Boolean (S,): states, other than terminal ones, with no logged action.
        stranded: The discounted chance, in the logged dynamics, of reaching an uncovered state
            or one whose actions are all at the cap. Such flow is given the lowest value.
    """

    largest_ratio: float
    effective_sample_size: float
    sample_size: float
    uncovered: np.ndarray
    stranded: float


@dataclass(frozen=True)
class SaddlePoint:
    """What PRO-RL found. Values and gaps are in the reward's units.

    Attributes:
        policy: (S, A) probabilities.
        ratio: (S, A) the new policy's occupancy over that of the logs.
        value: (S,) the regularised value: net of the regulariser, so not a forecast of return.
        value_gap: Bounds how far `value` is from minimising the objective at `ratio`.
        ratio_gap: Bounds how far `ratio` is from attaining the max-min.
        value_bounds: The lowest and highest value allowed.
        coverage: How well the logs support the policy.
    """

    policy: np.ndarray
    ratio: np.ndarray
    value: np.ndarray
    value_gap: float
    ratio_gap: float
    value_bounds: tuple[float, float]
    coverage: Coverage

    @property
    def gap(self) -> float:
        """The whole optimisation error: `value_gap + ratio_gap`."""
        return self.value_gap + self.ratio_gap


def solve_pro_rl(
    rows: Rows,
    shape: tuple[int, int],
    initial: np.ndarray,
    discount: float,
    *,
    regularization: float,
    terminal: np.ndarray | None = None,
    available: np.ndarray | None = None,
    behaviour: np.ndarray | None = None,
    max_ratio: float | None = None,
    min_ratio: float | None = None,
    regularizer: Regularizer | None = None,
    value_features: np.ndarray | None = None,
    ratio_features: np.ndarray | None = None,
    cloning_share: float = 0.2,
    seed: int = 0,
    tolerance: float = 1e-6,
    max_iterations: int = 20_000,
) -> SaddlePoint:
    """PRO-RL on indices. The options are those of `bayes_irl.pro_rl`, and are checked here.

    The arrays are trusted: no row with weight may start in a terminal state, or take an action
    that is unavailable or that `behaviour` never takes.

    Args:
        rows: The weighted transitions.
        shape: (S, A).
        initial: (S,) counts or probabilities of the first state.
        terminal: Boolean (S,): states where nothing more is chosen or earned.
        available: Boolean (S, A): the actions that the policy may take.
        behaviour: (S, A) probabilities, or None to clone from the rows.
        value_features: (S, K), or None for a table.
        ratio_features: (S, A, J), or None for a table.

    >>> stay = np.zeros(2, int)
    >>> rows = Rows(stay, np.array([0, 1]), np.array([0.0, 1.0]), stay, np.array([0.5, 0.5]))
    >>> solve_pro_rl(rows, (1, 2), np.ones(1), 0.9, regularization=1.0).policy.round(3)
    array([[0.25, 0.75]])
    """
    _require("discount", discount, "from 0 to 1", 0, 1)
    _require("regularization", regularization, "of 0 or more, in the reward's units", 0)
    _require("cloning_share", cloning_share, "from 0 to 0.9", 0, 0.9)
    _require("seed", seed, "of 0 or more", 0)
    _require("tolerance", tolerance, "from 1e-12 to 1", 1e-12, 1)
    _require("max_iterations", max_iterations, "of 1 or more", 1)
    if max_ratio is not None:
        _require("max_ratio", max_ratio, "above 1, or None for no cap", np.nextafter(1, 2))
    if min_ratio is not None:
        _require("min_ratio", min_ratio, "from 0 to below 1", 0, np.nextafter(1, 0))
    regularizer = regularizer or Quadratic()
    regularizer.check(FIRST_RATIO_BOUND)
    terminal = np.zeros(shape[0], bool) if terminal is None else terminal
    available = np.ones(shape, bool) if available is None else available

    fitting, cloning = rows.split(shape, cloning_share if behaviour is None else 0, int(seed))
    pairs, counts = Pairs.from_rows(fitting, shape, discount, terminal), fitting.counts(shape)
    # The rate at which the logged flow leaves by discounting or ending, and so must enter.
    turnover = 1 - discount + discount * pairs.ending_share
    if turnover == 0:
        raise InputError(
            "discount=1 needs episodes that end, but no row enters a terminal state. "
            "List such states in terminal, or use a discount below 1."
        )
    start = turnover * initial / initial.sum() * ~terminal
    if not start.any():
        raise InputError("Every initial state is terminal, so there is nothing to decide.")

    # Solve in units free of the reward's origin and scale. The origin is free only if no episode
    # ends. Either way f′(1) is refunded, or its charge at every step would reward ending early.
    episodic = pairs.ending_share > 0
    origin = 0.0 if episodic else float(pairs.share @ pairs.reward)
    scale = float(np.ptp(np.append(pairs.reward, origin))) + regularization or 1.0
    refund = regularization * float(regularizer.slope(1.0))
    value_origin = 0.0 if episodic else (origin - refund) / (1 - discount)
    most_flow = 2 * turnover / (1 - discount) if discount < 1 else LONGEST_EPISODES
    floor_weights, floor = _floor(
        pairs, counts if behaviour is None else behaviour, start, min_ratio, regularization
    )
    ratio_basis = None if ratio_features is None else _ratio_basis(ratio_features, pairs)
    saddle = Saddle(
        pairs=replace(pairs, reward=(pairs.reward - origin + refund) / scale),
        start=start,
        regularization=regularization / scale,
        regularizer=regularizer,
        lowest=-np.inf,
        highest=np.inf,
        ceiling=np.minimum(max_ratio or np.inf, most_flow / pairs.share),
        floor_weights=floor_weights,
        floor=floor,
        value_basis=None if value_features is None else linalg.orth(_standard(value_features)),
        ratio_basis=None if ratio_basis is None else ratio_basis[pairs.state, pairs.action],
    )
    saddle, found = find_saddle(saddle, discount, max_ratio, tolerance, int(max_iterations))
    value_gap, ratio_gap = (scale * error for error in saddle.errors(found))
    _warn(value_gap + ratio_gap, scale * tolerance, (pairs.share * found.ratio).max() / most_flow)

    ratio = np.zeros(shape)
    if ratio_basis is not None:
        coefficients = (pairs.share * found.ratio) @ saddle.ratio_basis
        ratio = np.clip(ratio_basis @ coefficients, 0, max_ratio or found.ratio.max())
        ratio *= available & ~terminal[:, None]
    ratio[pairs.state, pairs.action] = found.ratio
    if behaviour is None:
        # Over all tabular policies, the cloning objective is zero at the ratio-weighted counts.
        choices = [ratio * cloning.counts(shape), ratio * counts, rows.counts(shape)]
    else:
        choices = [ratio * behaviour, behaviour]
    guided = ratio.max(axis=1, keepdims=True) * NEGLIGIBLE + NEGLIGIBLE < ratio
    choices[:-1] = [guided * weights for weights in choices[:-1]]
    return SaddlePoint(
        policy=_first_policy([available * weights for weights in (*choices, 1.0)]),
        ratio=ratio,
        value=np.where(terminal, 0.0, value_origin + scale * found.value),
        value_gap=value_gap,
        ratio_gap=ratio_gap,
        value_bounds=(value_origin + scale * saddle.lowest, value_origin + scale * saddle.highest),
        coverage=_coverage(saddle, found, float(counts.sum()), terminal, turnover),
    )


def _require(name: str, number: float, wanted: str, low: float, high: float = 1e150) -> None:
    if not low <= number <= high:
        raise InputError(f"{name} must be a finite number {wanted}; got {number!r}.")


def _floor(
    pairs: Pairs,
    behaviour: np.ndarray,
    start: np.ndarray,
    min_ratio: float | None,
    regularization: float,
) -> tuple[sparse.csr_array, np.ndarray]:
    """The lower bounds on Σ_a behaviour(a | s) w(s, a), for the logged states that have one."""
    weight = behaviour[pairs.state, pairs.action]
    weight = weight / np.bincount(pairs.state, weight)[pairs.state]
    state_share = np.zeros(len(start))
    np.maximum.at(state_share, pairs.state, pairs.share / weight)
    floor = np.where(state_share > 0, min_ratio or 0.0, 0.0)
    if min_ratio is None and regularization == 0:
        # Half of what the initial flow alone guarantees, so that no policy is ruled out.
        np.divide(np.minimum(start, state_share), 2 * state_share, floor, where=state_share > 0)
    places = (pairs.state, np.arange(len(weight)))
    weights = sparse.csr_array((weight, places), shape=(len(start), len(weight)))
    return weights[floor > 0], floor[floor > 0]


def _standard(features: np.ndarray) -> np.ndarray:
    """Columns (n, K) on one scale, and a constant, so that their rank is free of units."""
    centred = features - features[0]
    spread = abs(centred).max(axis=0)
    return np.column_stack([np.ones(len(features)), centred / np.where(spread > 0, spread, 1)])


def _ratio_basis(features: np.ndarray, pairs: Pairs) -> np.ndarray:
    """(S, A, J), orthonormal under the logs, and zero at pairs whose ratio they leave open."""
    table = _standard(features.reshape(-1, features.shape[2])).reshape(*features.shape[:2], -1)
    logged = np.sqrt(pairs.share)[:, None] * table[pairs.state, pairs.action]
    _, singular, directions = linalg.svd(logged, full_matrices=False)
    kept = singular > 1e-10 * singular[0]
    coordinates = table @ directions[kept].T
    determined = abs(table - coordinates @ directions[kept]).max(axis=2) < 1e-7
    determined[pairs.state, pairs.action] = True
    return determined[..., None] * coordinates / singular[kept]


def _first_policy(choices: list[np.ndarray]) -> np.ndarray:
    """In each state, the first of the tables (S, A) that has any weight there, normalised."""
    policy = np.zeros(choices[0].shape)
    for weights in reversed(choices):
        total = weights.sum(axis=1, keepdims=True)
        np.divide(weights, total, out=policy, where=total > 0)
    return policy


def _coverage(
    saddle: Saddle, found: Iterate, steps: float, terminal: np.ndarray, turnover: float
) -> Coverage:
    share, ratio = saddle.pairs.share, found.ratio
    stuck = ~saddle.has_action
    if saddle.tabular:
        stuck |= found.value < saddle.lowest + 1e-6 * (saddle.highest - saddle.lowest)
    second_moment = share @ ratio**2
    return Coverage(
        largest_ratio=float(ratio.max()),
        effective_sample_size=float(second_moment and steps * (share @ ratio) ** 2 / second_moment),
        sample_size=steps,
        uncovered=~saddle.has_action & ~terminal,
        stranded=float(np.clip(saddle.imbalance(ratio)[stuck].sum() / turnover, 0, 1)),
    )


def _warn(gap: float, allowed: float, flow_used: float) -> None:
    if not gap <= allowed:
        warn(
            f"The optimiser stopped short: its answer may be up to {gap:.2g} from the best, in "
            f"the reward's units, where the aim was {allowed:.2g}. The policy may be poor. "
            "Raise max_iterations or regularization, or lower the discount.",
            FitWarning,
        )
    elif flow_used > 0.99:
        warn(
            "The logs hold a loop of rewarding steps that the policy need never leave, so its "
            "return has no limit. Use a discount below 1, more regularization or a max_ratio.",
            FitWarning,
        )
