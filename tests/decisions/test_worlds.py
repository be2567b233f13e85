import numpy as np
import pytest
from scipy import sparse

import bayes_irl as birl
from bayes_irl.decisions.dynamics import DynamicsSampler
from bayes_irl.decisions.worlds import WorldSampler
from bayes_irl.engines.closed_form.tabular.model import Draws
from bayes_irl.engines.nuts.samples import Samples
from bayes_irl.engines.tabular_worlds import TabularRewards
from bayes_irl.spaces.tabular.stack import KnownDynamics


def long_run(mdp, initial, copies=3):
    stack = KnownDynamics(mdp).stack(copies)
    policy = np.broadcast_to(mdp.available, (copies, *mdp.available.shape)).astype(float)
    return stack.long_run(policy, np.asarray(initial, float))


@pytest.mark.parametrize(
    ("chain", "terminal", "expected"),
    [
        # A cycle, which has no limit but has an average.
        ([[0, 1, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]], None, [0, 0.5, 0.5, 0]),
        # Two places to settle, weighted by the chance of reaching each.
        ([[0.5, 0.1, 0, 0.4], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]], None, [0, 0.1, 0.1, 0.8]),
        # Episodes that end start anew.
        ([[0.75, 0.25, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]], [3], [0.8, 0.2, 0, 0]),
        # Sooner or later a new episode falls into the trap.
        ([[0, 0, 0.1, 0.9], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], [3], [0, 0, 1, 0]),
    ],
)
def test_long_run_rates(chain, terminal, expected):
    mdp = birl.MDP(np.array(chain, float)[:, None], 0.9, terminal=terminal)
    np.testing.assert_allclose(long_run(mdp, [1, 0, 0, 0]), [expected] * 3, atol=1e-6)


@pytest.mark.parametrize("terminal", [None, [2400]])
def test_long_run_rates_of_two_large_classes_that_mix_globally(terminal):
    rng, half = np.random.default_rng(0), 1200
    # Averages of permutations have a uniform stationary distribution.
    blocks = [
        sum(sparse.eye_array(half, format="csr")[rng.permutation(half)] for _ in range(4)) / 4
        for _ in range(2)
    ]
    moves = sparse.block_diag([*blocks, sparse.eye_array(1)], "csr")
    initial = np.zeros(2 * half + 1)
    initial[[5, half + 5]] = 0.3, 0.7
    rates = long_run(birl.MDP(moves, 0.9, terminal=terminal), initial, copies=1)
    np.testing.assert_allclose(half * rates[0, :-1], np.repeat([0.3, 0.7], half), rtol=0.01)


@pytest.fixture(scope="module")
def estimated():
    world = birl.datasets.gridworld(size=3, episodes=40)
    # A light prior makes rows so skewed that they cannot match a Gaussian error closely.
    mdp = birl.MDP.estimate(world.demos, 0.9, prior=3)
    return birl.fit(world.demos, mdp, world.features, residual=birl.Residual(0.3, 0.3), draws=200)


def test_drawn_dynamics_have_the_variance_that_the_fit_assumes(estimated):
    mdp, rng, size = birl.MDP.estimate(estimated.demos, 0.9), np.random.default_rng(0), 20_000
    assert mdp.uncertainty.elsewhere.any()
    moves = DynamicsSampler(mdp).draw(size, rng)
    np.testing.assert_allclose(moves.sum(axis=1), 1)
    potential = rng.normal(size=(mdp.n_states, 1))
    onward = (moves @ np.tile(potential[:, 0], size)).reshape(size, -1)
    expected = mdp.uncertainty.variance(mdp.transitions, potential).ravel()
    np.testing.assert_allclose(onward.std(axis=0), np.sqrt(expected), rtol=0.15)
    shift = onward.mean(axis=0) - mdp.transitions @ potential[:, 0]
    assert (np.abs(shift) < 0.3 * np.sqrt(expected)).all()


def test_drawn_dynamics_carry_the_error_of_their_draw(estimated):
    mdp = estimated.mdp
    (worlds,) = WorldSampler(estimated._fit.rewards(), 200, 200).posterior()
    assert worlds.dynamics.transitions.min() >= 0
    error = np.log(worlds.policy) + KnownDynamics(mdp).stack(200).shaping(worlds.potential)
    error -= worlds.reward
    # Dynamics drawn with no regard to the error would leave 1.4 times as much.
    assert worlds.slack.std() < 0.5 * error.std()
    policy, _ = worlds.dynamics.soft_optimum(worlds.reward + worlds.slack, 0 * worlds.potential)
    np.testing.assert_allclose(policy, worlds.policy, atol=1e-8)


def test_stored_draws_are_thinned_evenly(estimated):
    mixture = estimated._fit.result
    parts = zip(*(draws[:5] for _, draws in mixture.batches()), strict=True)
    stored = Draws(*(np.concatenate(part, axis=-1) for part in parts))
    rewards = TabularRewards(Samples(mixture, stored, 2, {}))
    batches = list(WorldSampler(rewards, 50, 16).posterior())
    assert [len(each.positions) for each in batches] == [16, 16, 16, 2]
    coefficients = np.concatenate([each.coefficients for each in batches])
    np.testing.assert_array_equal(coefficients, stored.coefficients.T[::4])
