"""PRO-RL on arrays, against cvxpy programs written row by row, and against exact planning."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_irl.decisions.pro_rl import Regularizer, Rows, solve_pro_rl
from bayes_irl.errors import FitWarning

pytestmark = pytest.mark.filterwarnings("error::bayes_irl.errors.FitWarning")

S, A = SHAPE = (6, 3)
ENTROPY = Regularizer(lambda w: w * np.log(w), lambda w: np.log(w) + 1)


def optimum(objective, constraints):
    tight = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
    return cp.Problem(objective, constraints).solve(cp.CLARABEL, **tight)


@dataclass
class Case:
    rows: Rows
    initial: np.ndarray
    discount: float = 0.9

    @classmethod
    def random(cls, seed, steps=300):
        rng = np.random.default_rng(seed)
        moves, reward = rng.dirichlet(np.full(S, 0.3), SHAPE), rng.normal(3, 2, SHAPE)
        state, action = rng.integers(S, size=steps), rng.integers(A, size=steps)
        next_state = rng.multinomial(1, moves[state, action]).argmax(axis=1)
        noisy = reward[state, action] + rng.normal(size=steps)
        rows = Rows(state, action, noisy, next_state, np.ones(steps))
        return cls(rows, rng.dirichlet(np.ones(S)))

    def solve(self, **options):
        options.setdefault("cloning_share", 0)
        return solve_pro_rl(self.rows, SHAPE, self.initial, self.discount, **options)

    def terms(self, ratio, strength, cost=lambda w: cp.square(w) / 2):
        """The objective at v = 0 and its gradient in v, for a ratio (S·A,)."""
        rows, eye = self.rows, np.eye(S)
        pick = np.eye(S * A)[rows.state * A + rows.action] / len(rows.state)
        gain = (rows.reward @ pick) @ ratio - strength * (pick.sum(axis=0) @ cost(ratio))
        moved = (self.discount * eye[rows.next_state] - eye[rows.state]).T @ pick
        return gain, (1 - self.discount) * self.initial + moved @ ratio

    def best(self, strength, cap=None, **cost):
        """The regularised linear program, with its flow equations met exactly."""
        ratio = cp.Variable(S * A, nonneg=True)
        gain, flow = self.terms(ratio, strength, **cost)
        best = optimum(cp.Maximize(gain), [flow == 0, *([ratio <= cap] if cap else [])])
        return ratio.value, best

    def estimated_return(self, policy):
        rows, counts = self.rows, self.rows.counts(SHAPE)
        chance = (policy / counts)[rows.state, rows.action]
        chain = np.zeros((S, S))
        np.add.at(chain, (rows.state, rows.next_state), chance)
        reward = np.bincount(rows.state, chance * rows.reward)
        value = np.linalg.solve(np.eye(S) - self.discount * chain, reward)
        return (1 - self.discount) * self.initial @ value


def from_tuples(*steps):
    state, action, reward, next_state, weight = map(np.array, zip(*steps, strict=True))
    return Rows(state, action, reward.astype(float), next_state, weight.astype(float))


@pytest.mark.parametrize("cap", [None, 2.5])
@pytest.mark.parametrize("strength", [0.01, 0.3, 10])
@pytest.mark.parametrize("seed", range(5))
def test_ratio_matches_a_convex_solver(seed, strength, cap):
    case = Case.random(seed)
    result = case.solve(regularization=strength, max_ratio=cap)
    assert_allclose(result.ratio.ravel(), case.best(strength, cap)[0], atol=1e-4)
    assert result.gap < 1e-5


@pytest.mark.parametrize("cap", [None, 2.5])
def test_return_rises_to_that_of_the_best_covered_policy(cap):
    case = Case.random(0)
    results = [case.solve(regularization=a, max_ratio=cap) for a in (10, 1, 0.1, 1e-4, 0)]
    shortfall = [case.best(0, cap)[1] - case.estimated_return(r.policy) for r in results]
    assert shortfall[0] > 0.1
    assert np.all(np.diff(shortfall) < 1e-7)
    assert_allclose(shortfall[-2:], 0, atol=1e-6)


def test_a_cap_that_can_be_met_is_met_however_costly():
    # Action 0 pays well but now and then enters state 1, which has very few rows to carry it.
    rows = from_tuples((0, 0, 1, 0, 990), (0, 0, 1, 1, 10), (0, 1, 0, 0, 1000), (1, 0, 0, 0, 1))
    result = solve_pro_rl(
        rows, (2, 2), np.eye(2)[0], 0.9, regularization=0.01, max_ratio=3, cloning_share=0
    )
    assert result.ratio[0, 0] == pytest.approx(3 / (0.9 * 10))
    assert result.coverage.stranded < 1e-6


def test_own_regularizer_matches_a_convex_solver():
    case = Case.random(1)
    expected, _ = case.best(1.0, cost=lambda w: -cp.entr(w))
    table = np.eye(S * A).reshape(S, A, -1)
    for classes in ({}, {"ratio_features": table}):
        result = case.solve(regularization=1.0, regularizer=ENTROPY, **classes)
        assert_allclose(result.ratio.ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("linear_value", [False, True])
@pytest.mark.parametrize("linear_ratio", [False, True])
@pytest.mark.parametrize(
    ("strength", "floor", "regularizer"), [(0.5, 0, None), (0, 0.8, None), (0.5, 0.8, ENTROPY)]
)
def test_gap_bounds_the_true_errors(linear_value, linear_ratio, strength, floor, regularizer):
    case, rng, cap = Case.random(2), np.random.default_rng(0), 2.0
    by_state, by_pair = rng.normal(size=(S, 2)), rng.normal(size=(S * A, 8))
    values = np.column_stack([np.ones(S), by_state]) if linear_value else np.eye(S)
    ratios = np.column_stack([np.ones(S * A), by_pair]) if linear_ratio else np.eye(S * A)
    cost = {"cost": lambda w: -cp.entr(w)} if regularizer else {}
    counts = case.rows.counts(SHAPE)
    behaviour = counts / counts.sum(axis=1, keepdims=True)
    for steps in (3, 20_000):
        with pytest.warns(FitWarning, match="stopped short") if steps == 3 else nullcontext():
            result = case.solve(
                regularization=strength,
                regularizer=regularizer,
                max_ratio=cap,
                min_ratio=floor,
                value_features=by_state if linear_value else None,
                ratio_features=by_pair.reshape(S, A, -1) if linear_ratio else None,
                max_iterations=steps,
            )
        low, high = result.value_bounds
        found = result.ratio.ravel()
        for basis, member in ((values, result.value), (ratios, found)):
            assert_allclose(basis @ np.linalg.lstsq(basis, member)[0], member, atol=1e-9)
        assert low - 1e-9 <= result.value.min() <= result.value.max() <= high + 1e-9
        assert 0 <= found.min() <= found.max() <= cap + 1e-12
        assert (behaviour * result.ratio).sum(axis=1).min() >= floor - 1e-12

        gain, flow = (term.value for term in case.terms(cp.Constant(found), strength, **cost))
        value = values @ cp.Variable(values.shape[1])
        inner = gain + optimum(cp.Minimize(flow @ value), [value >= low, value <= high])
        assert gain + flow @ result.value - inner <= result.value_gap + 1e-7

        ratio, unmet = ratios @ cp.Variable(ratios.shape[1]), cp.Variable(S)
        gain, flow = case.terms(ratio, strength, **cost)
        mean_ratio = cp.sum(cp.multiply(behaviour, cp.reshape(ratio, SHAPE, "C")), axis=1)
        max_min = optimum(
            cp.Maximize(gain + cp.sum(cp.minimum(low * unmet, high * unmet))),
            [values.T @ (flow - unmet) == 0, ratio >= 0, ratio <= cap, mean_ratio >= floor],
        )
        assert -1e-7 <= max_min - inner <= result.ratio_gap + 1e-7
        assert result.gap > 1e-4 if steps == 3 else result.gap < 1e-5


def test_example_1_of_the_paper():
    # From state 0, action 0 leads to state 1 and action 1 to state 2, which was never logged.
    # Both are truly worth 1. State 3 absorbs.
    discount, initial = 0.5, np.eye(4)[0]
    rows = from_tuples((0, 0, 0, 1, 1), (0, 1, 0, 2, 1), (1, 0, 1, 3, 1), (3, 0, 0, 3, 1))
    safe, uncovered = np.array([2, 0, 1, 1]), np.array([0, 2, 1, 1])

    def objective(value, ratio, strength):
        advantage = rows.reward + discount * value[rows.next_state] - value[rows.state]
        return (1 - discount) * value[0] + np.mean(ratio * advantage - strength * ratio**2 / 2)

    optimal_value = np.array([discount, 1, 1, 0])
    assert objective(optimal_value, safe, 0) == objective(optimal_value, uncovered, 0)

    result = solve_pro_rl(
        rows, (4, 2), initial, discount, regularization=0.1, behaviour=np.full((4, 2), 0.5)
    )
    assert objective(result.value, safe, 0.1) > objective(result.value, uncovered, 0.1) + 0.1
    assert_allclose(result.ratio[rows.state, rows.action], safe, atol=1e-6)
    assert_allclose(result.policy[[0, 2]], [[1, 0], [0.5, 0.5]])
    assert result.coverage.uncovered.tolist() == [False, False, True, False]


@pytest.mark.parametrize("strength", [0, 0.01, 100])
@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.parametrize("reward", [-5, 0, 5])
def test_a_known_road_beats_a_dead_end(reward, discount, strength):
    # A corridor 0, 1, ..., 29 ends at 30. State 31 has no rows. Most rows are about to end.
    corridor = [(s, 0, reward, s + 1, 1 if s < 29 else 200) for s in range(30)]
    rows = from_tuples(*corridor, (0, 1, reward, 31, 1))
    options = {"regularization": strength, "terminal": np.arange(32) == 30, "cloning_share": 0}
    result = solve_pro_rl(rows, (32, 2), np.eye(32)[0], discount, **options)
    assert result.policy[0, 0] == pytest.approx(1)
    assert result.coverage.stranded < 1e-6


@pytest.mark.parametrize("options", [{}, {"max_ratio": 1.5}, {"value_features": np.eye(S)[:, :2]}])
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e4), (1e-6, 0), (1e6, -3e7)])
def test_units_of_reward_do_not_matter(scale, shift, options):
    case = Case.random(3)
    case.rows = replace(case.rows, weight=1.0 * (case.rows.state != 2))  # a dead end
    plain = case.solve(regularization=0.5, cloning_share=0.2, **options)
    case.rows = replace(case.rows, reward=scale * case.rows.reward + shift)
    moved = case.solve(regularization=0.5 * scale, cloning_share=0.2, **options)
    assert_allclose(moved.policy, plain.policy, atol=1e-6)
    assert_allclose((moved.value - shift / 0.1) / scale, plain.value, atol=1e-5)


def test_episodes_at_discount_1():
    # Action 0 ends at once with 1. Action 1 earns 0.6 twice.
    rows = from_tuples((0, 0, 1, 2, 30), (0, 1, 0.6, 1, 10), (1, 0, 0.6, 2, 10))

    def solve(strength, shift=0.0):
        shifted = replace(rows, reward=rows.reward + shift)
        options = {"terminal": np.arange(3) == 2, "cloning_share": 0}
        return solve_pro_rl(shifted, (3, 2), np.eye(3)[0], 1, regularization=strength, **options)

    assert_allclose(solve(0).value, [1.2, 0.6, 0], atol=1e-7)
    assert_allclose(solve(1e-3).policy[0], [0, 1], atol=1e-7)
    assert_allclose(solve(1e-3, shift=-0.5).policy[0], [1, 0], atol=1e-7)
    assert_allclose(solve(1e5).policy[0], [0.75, 0.25], atol=1e-4)  # and not a rush to end


def test_an_endless_reward_warns():
    rows = from_tuples((0, 0, 1, 0, 1), (0, 1, 0, 1, 1))
    with pytest.warns(FitWarning, match="loop"):
        solve_pro_rl(rows, (2, 2), np.eye(2)[0], 1, regularization=0, terminal=np.arange(2) == 1)


def test_a_loop_that_earns_nothing_is_left():
    rows = from_tuples((0, 0, 0, 0, 1), (0, 1, 1, 1, 1))
    options = {"terminal": np.arange(2) == 1, "cloning_share": 0}
    result = solve_pro_rl(rows, (2, 2), np.eye(2)[0], 1, regularization=0, **options)
    assert result.policy[0, 1] > 0.99


@pytest.mark.parametrize("strength", [0, 1e-3, 0.1])
def test_weights_of_very_different_sizes(strength):
    # An engine wears through 90 states, the last of which has a weight of 1e-11.
    keep = [(s, 0, -0.002 * s, min(s + up, 89), 0.8**s / 2) for s in range(90) for up in (0, 1)]
    rows = from_tuples(*keep, *((s, 1, -10, 0, 0.8**s / 100) for s in range(90)))
    assert solve_pro_rl(rows, (90, 2), np.ones(90), 0.9999, regularization=strength).gap < 1e-4


def test_luck_in_the_next_state_earns_nothing():
    # Action 0 is a coin toss between 0 and 1, and action 1 a sure 0.55. A ratio for each row
    # would keep the lucky tosses and prefer action 0.
    start = [(0, 0, 0, 1, 1), (0, 0, 0, 2, 1), (0, 1, 0, 3, 2)]
    rows = from_tuples(*start, (1, 0, 0, 4, 1), (2, 0, 1, 4, 1), (3, 0, 0.55, 4, 2))
    options = {"terminal": np.arange(5) == 4, "cloning_share": 0}
    result = solve_pro_rl(rows, (5, 2), np.eye(5)[0], 1, regularization=0.001, **options)
    assert_allclose(result.policy[0], [0, 1])


def test_unreached_states_get_their_own_value_and_the_logged_policy():
    rows = from_tuples((0, 0, 1, 0, 4), (1, 0, 0, 0, 3), (1, 1, 0.5, 0, 1))
    result = solve_pro_rl(rows, (2, 2), np.eye(2)[0], 0.9, regularization=0, cloning_share=0)
    assert_allclose(result.value, [10, 9.5], atol=1e-6)
    assert_allclose(result.policy[1], [0.75, 0.25])


def test_known_behaviour_weights_the_ratio():
    behaviour = np.random.default_rng(0).dirichlet(np.ones(A), S)
    result = Case.random(0).solve(regularization=5, behaviour=behaviour)
    weighted = result.ratio * behaviour
    assert_allclose(result.policy, weighted / weighted.sum(axis=1, keepdims=True))


def test_cloning_solves_its_own_min_max_on_held_out_rows():
    case = Case.random(4, steps=1000)
    result = case.solve(regularization=5, cloning_share=0.3, seed=7)
    fitting, held = case.rows.split(SHAPE, 0.3, seed=7)
    assert_allclose(fitting.weight + held.weight, 1)
    assert 250 < held.weight.sum() < 350
    assert_allclose(result.ratio, replace(case, rows=fitting).solve(regularization=5).ratio)
    # The objective is linear in the test function h, so its maximum is this gradient's 1-norm.
    gradient = np.zeros(SHAPE)
    weight = held.weight * result.ratio[held.state, held.action]
    error = result.policy[held.state] - np.eye(A)[held.action]
    np.add.at(gradient, held.state, weight[:, None] * error)
    assert abs(gradient).sum() < 1e-9


def test_the_split_keeps_every_logged_pair():
    rows = Case.random(0, steps=20).rows
    fitting, _ = rows.split(SHAPE, 0.9, seed=0)
    assert np.array_equal(fitting.counts(SHAPE) > 0, rows.counts(SHAPE) > 0)


def test_weights_act_as_repeated_rows():
    case = Case.random(0)
    times = np.arange(300) % 3
    repeated = Rows(*(np.repeat(column, times) for column in vars(case.rows).values()))
    expected = replace(case, rows=repeated).solve(regularization=1)
    case.rows = replace(case.rows, weight=times / 7)
    assert_allclose(
        case.solve(regularization=1, cloning_share=0.2).policy, expected.policy, atol=1e-7
    )
    ratio = expected.ratio[repeated.state, repeated.action]
    assert expected.coverage.largest_ratio == ratio.max()
    assert expected.coverage.effective_sample_size == pytest.approx(
        ratio.sum() ** 2 / (ratio @ ratio)
    )


def test_features_extend_the_ratio_only_where_the_log_settles_it():
    case = Case.random(0)
    case.rows = replace(case.rows, weight=1.0 * (case.rows.pairs(SHAPE) != 0))
    by_action = np.broadcast_to(np.eye(A), (S, A, A))
    ratio = case.solve(regularization=10, ratio_features=by_action).ratio
    assert ratio[0, 0] == pytest.approx(ratio[1, 0]) and ratio[0, 0] > 0.1
    one_hot = case.solve(regularization=1, ratio_features=np.eye(S * A).reshape(S, A, -1))
    assert_allclose(one_hot.ratio, case.solve(regularization=1).ratio, atol=1e-5)
