import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_irl as birl
from benchmarks.scenarios import Scenario, scattered_moves, simulate
from tests.dense import random_mdp


def uniform_log(mdp, episodes):
    return mdp.simulate(np.full(mdp.available.shape, 1 / mdp.n_actions), episodes, 10, seed=0)


def test_the_first_three_moments_are_a_dirichlets():
    rng = np.random.default_rng(0)
    truth = random_mdp(rng, states=4, actions=2)
    demos = uniform_log(truth, 3)
    mdp = birl.MDP.estimate(demos, 0.9, prior=2.0, support=truth)
    shapes = demos.transition_counts(truth.states, truth.actions).toarray() + 0.5
    np.testing.assert_allclose(mdp.transitions.toarray(), shapes / shapes.sum(1, keepdims=True))
    values = rng.normal(size=(4, 1))
    drawn = np.array([rng.dirichlet(row, 40_000) @ values[:, 0] for row in shapes])
    variance = mdp.uncertainty.variance(mdp.transitions, values).ravel()
    np.testing.assert_allclose(variance, drawn.var(axis=1), 0.05)
    third = mdp.uncertainty.third_moment(mdp.transitions, values[:, 0]).ravel()
    np.testing.assert_allclose(third / variance**1.5, stats.skew(drawn, axis=1), atol=0.08)

    weights, step = rng.normal(size=(4, 2)), 1e-5 * rng.normal(size=(4, 1))
    up, down = (mdp.uncertainty.variance(mdp.transitions, values + each) for each in (step, -step))
    gradient = mdp.uncertainty.variance_gradient(mdp.transitions, values[:, 0], weights)
    assert gradient @ step[:, 0] == pytest.approx(np.vdot(weights, up - down) / 2)


def test_the_priors_weight_is_learnt():
    truth = birl.MDP(scattered_moves(500, 4, 4, np.random.default_rng(1)), 0.9)
    mdp = birl.MDP.estimate(uniform_log(truth, 2000), 0.9, support=truth)
    assert mdp.uncertainty.prior == pytest.approx(4, rel=0.15)


def test_an_untried_pair_borrows_its_actions_pattern():
    wear, moves = np.arange(40), np.zeros((40, 2, 40))
    moves[wear, 0, np.minimum(wear + 1, 39)] = moves[:, 1, 0] = 1
    truth = birl.MDP(moves, 0.9)
    policy = np.where(wear[:, None] < 10, [1, 0], [0.8, 0.2])
    mdp = birl.MDP.estimate(truth.simulate(policy, 100, 20), 0.9, states=truth.states)
    assert mdp.transitions[[5 * 2 + 1]].toarray()[0, 0] > 0.9


def test_local_moves_get_no_jumps_whatever_the_order_of_the_states():
    problem = simulate(Scenario("shuffled", 400, 20, 0.95, "complete"), 0)
    mdp = birl.MDP.estimate(problem.demos, 0.95, states=problem.mdp.states)
    possible = (mdp.transitions * (problem.mdp.transitions > 0)).sum(axis=1)
    assert np.quantile(possible, 0.05) > 0.99


def test_storage_stays_sparse_without_a_support():
    truth = birl.MDP(scattered_moves(3000, 3, 3, np.random.default_rng(2)), 0.9)
    mdp = birl.MDP.estimate(uniform_log(truth, 500), 0.9, states=truth.states)
    assert np.diff(mdp.transitions.indptr).max() <= 50


def test_a_move_to_anywhere_can_end_the_episode():
    mdp = simulate(Scenario("masked", 40, 30, 0.99, "prior", "estimated"), 1).mdp
    assert (mdp.transitions @ mdp.is_terminal)[mdp.available.ravel()].min() > 0


def test_a_pair_that_was_never_tried_is_uncertain():
    frame = pd.DataFrame({"state": [0, 1] * 50, "action": "go", "next_state": [1, 0] * 50})
    demos = birl.Demonstrations(frame, next_state="next_state")
    mdp = birl.MDP.estimate(demos, 0.9, actions=["go", "untried"])
    variance = mdp.uncertainty.variance(mdp.transitions, np.array([[0.0], [1.0]]))
    assert (variance[:, 1] > 0.1).all()
    assert (variance[:, 0] < 0.001).all()


@pytest.mark.parametrize("residual", [birl.Residual(), None])
def test_estimated_dynamics_widen_the_bands(residual):
    world = birl.datasets.gridworld(6, episodes=60)
    estimated = birl.MDP.estimate(world.demos, 0.95, support=world.mdp, prior=1)
    as_if_known = estimated.replace(transitions=estimated.transitions)
    wide, narrow = (
        birl.fit(world.demos, mdp, world.features, residual=residual).summary("coefficients")
        for mdp in (estimated, as_if_known)
    )
    assert (np.abs(wide["mean"] - world.coefficients) < 3 * wide["sd"]).all()
    if residual is None:
        assert (wide["sd"] > 1.1 * narrow["sd"]).all()
